"""A signal overtakes the row that it announces."""

import numpy as np

import ranks


def broken(rank: ranks.Rank) -> None:
    inbox = rank.window("inbox", (1, 4), np.float32, fill=0)
    ready = rank.signal("ready", 1)
    if rank.id == 0:
        inbox.put(1, 0, 7.0)
        ready.add(1, 0, 1)
    elif rank.id == 1:
        ready.wait(0, ">=", 1)
        inbox.read(0)


def fixed(rank: ranks.Rank) -> None:
    inbox = rank.window("inbox", (1, 4), np.float32, fill=0)
    ready = rank.signal("ready", 1)
    if rank.id == 0:
        inbox.put(1, 0, 7.0)
        rank.fence()  # the row lands first
        ready.add(1, 0, 1)
    elif rank.id == 1:
        ready.wait(0, ">=", 1)
        inbox.read(0)
