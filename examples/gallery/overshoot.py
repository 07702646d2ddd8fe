"""A flag goes from 1 to 2 before the rank that waits for exactly 1 has looked."""

import ranks


def broken(rank: ranks.Rank) -> None:
    flag = rank.signal("flag", 1)
    if rank.id > 1:
        return
    for n in (1, 2):
        flag.set(1 - rank.id, 0, n)
        rank.fence()
        flag.wait(0, "==", n)


def fixed(rank: ranks.Rank) -> None:
    flag = rank.signal("flag", 1)
    if rank.id > 1:
        return
    for n in (1, 2):
        flag.set(1 - rank.id, 0, n)
        rank.fence()
        flag.wait(0, ">=", n)  # the peer may be a round ahead
