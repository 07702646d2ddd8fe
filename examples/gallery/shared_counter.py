"""Two chunks share a counter, so a count of 1 does not say which has come."""

import numpy as np

import ranks


def broken(rank: ranks.Rank) -> None:
    chunks = rank.window("chunks", (2, 4), np.float32, fill=0)
    arrived = rank.signal("arrived", 1)
    if rank.id == 0:
        chunks.put_signal(1, 0, 7.0, arrived, 0)
        chunks.put_signal(1, 1, 8.0, arrived, 0)
    elif rank.id == 1:
        arrived.wait(0, ">=", 1)
        chunks.read(0)


def fixed(rank: ranks.Rank) -> None:
    chunks = rank.window("chunks", (2, 4), np.float32, fill=0)
    arrived = rank.signal("arrived", 2)  # a counter for each chunk
    if rank.id == 0:
        chunks.put_signal(1, 0, 7.0, arrived, 0)
        chunks.put_signal(1, 1, 8.0, arrived, 1)
    elif rank.id == 1:
        arrived.wait(0, ">=", 1)
        chunks.read(0)
