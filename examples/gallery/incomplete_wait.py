"""The receiver waits for all senders but one, and reads the rows of all."""

import numpy as np

import ranks


def broken(rank: ranks.Rank) -> None:
    senders = rank.size - 1
    inbox = rank.window("inbox", (senders, 4), np.float32, fill=0)
    arrived = rank.signal("arrived", 1)
    if rank.id > 0:
        inbox.put_signal(0, rank.id - 1, 7.0, arrived, 0)
    else:
        arrived.wait(0, ">=", senders - 1)
        inbox.read(slice(None))


def fixed(rank: ranks.Rank) -> None:
    senders = rank.size - 1
    inbox = rank.window("inbox", (senders, 4), np.float32, fill=0)
    arrived = rank.signal("arrived", 1)
    if rank.id > 0:
        inbox.put_signal(0, rank.id - 1, 7.0, arrived, 0)
    else:
        arrived.wait(0, ">=", senders)  # all of them
        inbox.read(slice(None))
