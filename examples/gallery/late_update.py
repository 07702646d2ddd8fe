"""An add is still in flight after `sync`, and can land on either side of the clear."""

import ranks


def broken(rank: ranks.Rank) -> None:
    count = rank.signal("count", 1)
    if rank.id == 1:
        count.add(0, 0, 1)
    rank.sync()
    if rank.id == 0:
        count.write(0, 0)


def fixed(rank: ranks.Rank) -> None:
    count = rank.signal("count", 1)
    if rank.id == 1:
        count.add(0, 0, 1)
    rank.barrier()  # completes the add, which sync does not
    if rank.id == 0:
        count.write(0, 0)
