"""A rank clears its flag on starting, and erases the signal of a quicker peer."""

import ranks


def broken(rank: ranks.Rank) -> None:
    flag = rank.signal("flag", 1)
    if rank.id == 1:
        flag.write(0, 0)
    if rank.id == 0:
        flag.set(1, 0, 1)
    elif rank.id == 1:
        flag.wait(0, "==", 1)


def fixed(rank: ranks.Rank) -> None:
    flag = rank.signal("flag", 1)
    if rank.id == 1:
        flag.write(0, 0)
    rank.barrier()  # nobody signals until the clear is done
    if rank.id == 0:
        flag.set(1, 0, 1)
    elif rank.id == 1:
        flag.wait(0, "==", 1)
