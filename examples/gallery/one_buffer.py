"""A quick rank's combine overwrites a row that its peer has yet to read from dispatch."""

import numpy as np

import ranks


def broken(rank: ranks.Rank) -> None:
    buffer = rank.window("buffer", (1, 4), np.float32, fill=0)
    arrived = rank.signal("arrived", 2)
    if rank.id > 1:
        return
    peer = 1 - rank.id
    with rank.phase("dispatch"):
        buffer.put_signal(peer, 0, 7.0, arrived, 0)
        arrived.wait(0, ">=", 1)
        token = buffer.read(0)
    with rank.phase("combine"):
        buffer.put_signal(peer, 0, 2 * token, arrived, 1)
        arrived.wait(1, ">=", 1)
        buffer.read(0)


def fixed(rank: ranks.Rank) -> None:
    buffer = rank.window("buffer", (2, 4), np.float32, fill=0)  # a row for each phase
    arrived = rank.signal("arrived", 2)
    if rank.id > 1:
        return
    peer = 1 - rank.id
    with rank.phase("dispatch"):
        buffer.put_signal(peer, 0, 7.0, arrived, 0)
        arrived.wait(0, ">=", 1)
        token = buffer.read(0)
    with rank.phase("combine"):
        buffer.put_signal(peer, 1, 2 * token, arrived, 1)
        arrived.wait(1, ">=", 1)
        buffer.read(1)
