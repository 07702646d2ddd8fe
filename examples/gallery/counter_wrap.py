"""A counter that is never reset runs out of bits, late in a long job."""

import numpy as np

import ranks


def broken(rank: ranks.Rank) -> None:
    sent = rank.signal("sent", 1, np.int32, initial=2**31 - 1024)
    if rank.id == 0:
        sent.add(1, 0, 1024)


def fixed(rank: ranks.Rank) -> None:
    sent = rank.signal("sent", 1, np.int64, initial=2**31 - 1024)  # wide enough for any job
    if rank.id == 0:
        sent.add(1, 0, 1024)
