"""A lock is released while the put that it guards is still on its way."""

import numpy as np

import ranks


def broken(rank: ranks.Rank) -> None:
    total = rank.window("total", 1, np.int32, fill=0)
    lock = rank.signal("lock", 1)
    while lock.compare_swap(0, 0, 0, 1):
        rank.idle()
    total.put(0, 0, total.get(0, 0) + 1)
    lock.compare_swap(0, 0, 1, 0)


def fixed(rank: ranks.Rank) -> None:
    total = rank.window("total", 1, np.int32, fill=0)
    lock = rank.signal("lock", 1)
    while lock.compare_swap(0, 0, 0, 1):
        rank.idle()
    total.put(0, 0, total.get(0, 0) + 1)
    rank.quiet()  # a fence would not do, because compare_swap acts at once
    lock.compare_swap(0, 0, 1, 0)
    rank.barrier()
    assert total.get(0, 0) == rank.size
