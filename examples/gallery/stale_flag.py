"""A flag that is still up from round 1 releases round 2's wait."""

import numpy as np

import ranks


def broken(rank: ranks.Rank) -> None:
    inbox = rank.window("inbox", (1, 4), np.float32, fill=0)
    ready = rank.signal("ready", 1)
    for n in (1, 2):
        with rank.phase(f"round {n}"):
            if rank.id == 0:
                inbox.put(1, 0, n)
                rank.fence()
                ready.set(1, 0, 1)
            elif rank.id == 1:
                ready.wait(0, ">=", 1)
                inbox.read(0)


def fixed(rank: ranks.Rank) -> None:
    inbox = rank.window("inbox", (1, 4), np.float32, fill=0)
    ready = rank.signal("ready", 1)
    taken = rank.signal("taken", 1)
    for n in (1, 2):
        with rank.phase(f"round {n}"):
            if rank.id == 0:
                taken.wait(0, ">=", n - 1)  # the last row has been read
                inbox.put(1, 0, n)
                rank.fence()
                ready.set(1, 0, n)  # each round has a value of its own
            elif rank.id == 1:
                ready.wait(0, ">=", n)
                inbox.read(0)
                taken.add(0, 0, 1)
