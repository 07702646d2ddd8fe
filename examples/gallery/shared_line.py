"""Each rank sets a slot of its own, but a set writes back the whole cache line around it."""

import numpy as np

import ranks


def broken(rank: ranks.Rank) -> None:
    board = rank.signal("board", rank.size, line_bytes=64)
    board.set(0, rank.id, 1000 + rank.id)
    if rank.id == 0:
        board.wait(slice(None), "!=", 0)


def fixed(rank: ranks.Rank) -> None:
    slots = 16 * np.arange(rank.size)  # 16 counters of 4 bytes fill a line
    board = rank.signal("board", 16 * rank.size, line_bytes=64)
    board.set(0, slots[rank.id], 1000 + rank.id)
    if rank.id == 0:
        assert board.wait(slots, "!=", 0).tolist() == list(range(1000, 1000 + rank.size))
