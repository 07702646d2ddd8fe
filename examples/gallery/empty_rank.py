"""A rank with no tokens returns early, while its peers wait to be told its count."""

import numpy as np

import ranks


def broken(rank: ranks.Rank) -> None:
    counts = rank.window("counts", rank.size, np.int32)
    told = rank.signal("told", rank.size)
    tokens = 0 if rank.id == 1 else 8
    if not tokens:
        return
    for peer in range(rank.size):
        counts.put_signal(peer, rank.id, tokens, told, rank.id)
    told.wait(slice(None), "==", 1)
    counts.read(slice(None))


def fixed(rank: ranks.Rank) -> None:
    counts = rank.window("counts", rank.size, np.int32)
    told = rank.signal("told", rank.size)
    tokens = 0 if rank.id == 1 else 8
    for peer in range(rank.size):  # a count of zero is news too
        counts.put_signal(peer, rank.id, tokens, told, rank.id)
    told.wait(slice(None), "==", 1)
    counts.read(slice(None))
