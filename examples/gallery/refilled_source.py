"""The flush covers the posted writes, but the page left by a non-posted one, and is refilled."""

import numpy as np

import ranks

POSTED, NON_POSTED = 0, 1


def broken(rank: ranks.Rank) -> None:
    page = rank.window("page", (1, 4), np.float32)
    inbox = rank.window("inbox", (2, 4), np.float32)
    if rank.id == 0:
        for n in range(2):
            page.write(0, n)
            inbox.put(1, n, page.at(0), queue=NON_POSTED)  # a place is read when the put lands
            rank.quiet(queue=POSTED)
    rank.barrier()
    if rank.id == 1:
        inbox.read(slice(None))


def fixed(rank: ranks.Rank) -> None:
    page = rank.window("page", (1, 4), np.float32)
    inbox = rank.window("inbox", (2, 4), np.float32)
    if rank.id == 0:
        for n in range(2):
            page.write(0, n)
            inbox.put(1, n, page.at(0), queue=NON_POSTED)
            rank.quiet(queue=NON_POSTED)  # the queue that the put is on
    rank.barrier()
    if rank.id == 1:
        assert inbox.read((slice(None), 0)).tolist() == [0, 1]
