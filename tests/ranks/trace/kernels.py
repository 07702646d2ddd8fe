"""Programs that use the inside of a rank, for its traces."""

import contextlib

import numpy as np

import ranks

ALL = slice(None)
BURST = 40


def relay(rank):
    """Each of two cores sends a row to the right, and polls for the one from the left."""
    x = rank.window("x", (2, 4), np.int32, fill=1)
    inbox, arrived = rank.window("inbox", (2, 4), np.int32), rank.signal("arrived", 2)
    right = (rank.id + 1) % rank.size

    def kernel(core):
        load, store, i = core.pipe("MTE2"), core.pipe("MTE3"), core.index
        row, count = core.scratch("row", 4, np.int32), core.scratch("count", 1, np.int32)
        with rank.phase(f"send {i}"):
            rank.copy(row.at(ALL), x.at(i), queue=load)
            core.set_flag(load, store, 3)
            core.wait_flag(load, store, 3)
            rank.copy(inbox.at(i, peer=right), row.at(ALL), queue=store)
            core.order(store, store)
            arrived.add(right, i, row.at(0), queue=store)
        core.sync()
        with rank.phase("receive"):
            while True:
                rank.copy(count.at(0), arrived.at(i), queue=load)
                core.order(load, core.scalar)
                if count.read(0):
                    return inbox.read(i).tolist()
                rank.idle()

    with rank.phase("layer"):
        return rank.launch(kernel, 2)


def burst(rank):
    """Copies on one pipe, which may land in any order."""

    def kernel(core):
        rows = core.scratch("rows", BURST, np.int8)
        for i in range(BURST):
            rank.copy(rows.at(i), i, queue=core.pipe("V"))

    rank.launch(kernel, 1)


def chain(rank):
    """A long chain of flags waits behind one copy, and starts at the core itself."""

    def kernel(core):
        first, second = core.pipe("A"), core.pipe("B")
        core.order(core.scalar, first)
        rank.copy(core.scratch("cell", 1, np.int8).at(0), 1, queue=first)
        for _ in range(50):
            core.order(first, second)
            core.order(second, first)
        core.order(first, core.scalar)
        core.order(core.scalar, core.scalar)

    rank.launch(kernel, 1)


def spin(rank):
    """A set of the flag in one turn is awaited in the next."""
    flag = rank.signal("flag", 1)

    def kernel(core):
        load, vector = core.pipe("MTE2"), core.pipe("V")
        count = core.scratch("count", 1, np.int32)
        core.set_flag(vector, load)
        for _ in range(30):
            core.wait_flag(vector, load)
            rank.copy(count.at(0), flag.at(0), queue=load)
            core.order(load, core.scalar)
            count.read(0)
            core.set_flag(vector, load)
        core.wait_flag(vector, load)

    rank.launch(kernel, 1)


def polled(rank):
    """Once rank 0 has timed out, rank 1 sends two rows, and a third that nobody looks at."""
    box = rank.window("box", (3, 4), np.int16, fill=0, atomic_bytes=4)
    go = rank.signal("go", 1)
    if rank.id == 1:
        go.wait(0, "==", 1)
        box.put(0, 2, 5)
        box.put(0, 1, 6)
        rank.fence()
        box.put(0, 0, 7)
        return
    box.write(0, 0)
    with contextlib.suppress(ranks.Timeout):
        box.wait(0, "==", 7, timeout=0.01)
    box.poll(0)
    go.add(1, 0)
    box.wait(0, "==", 7)
    for _ in range(20):
        box.poll((1, slice(0, 2)))


def two_teams(rank):
    """Each team's `ready` gets an update of the same value, and they are awaited the other way."""
    teams = [rank, rank.team([1, 0]), rank.team([1, 0])]
    signals = [team.signal("ready", 1) for team in teams]
    for number in (0, 1, 2) if rank.id else (2, 1, 0):
        with rank.phase(str(number)):
            if rank.id:
                signals[number].set(1 - teams[number].id, 0, 1)
            else:
                signals[number].wait(0, "==", 1)
    teams[1].sync()


def abandoned_then_stuck(rank):
    never = rank.signal("never", 1)

    def kernel(core, fails):
        core.sync()
        with rank.phase("work"):
            if fails and core.index:
                for _ in range(200):  # so that the other core gets to its wait
                    never.read(0)
                raise KeyError("no such expert")
            never.wait(0, "==", 1)

    with contextlib.suppress(KeyError):
        rank.launch(kernel, 2, args=(True,))
    rank.launch(kernel, 2, args=(False,))


CLEAN = [relay, chain, spin, polled, two_teams]
