"""Random programs with one thread on each rank."""

import random

from tests.ranks.checker.tiny.language import COMPARE

CELLS = ("left", "right", "both")


def random_code(seed):
    """For each rank a list of instructions. Half are built from idioms, so that many are clean."""
    rng = random.Random(seed)
    size = rng.choice([2, 2, 3])
    code = [[] for _ in range(size)]
    for _ in range(rng.randint(1, 3) if seed % 2 else 0):
        sender, receiver, cells = rng.randrange(size), rng.randrange(size), rng.choice(CELLS)
        slot, order = rng.randrange(2), rng.choice(["fence", "fence", "quiet"])
        code[sender] += [("put", receiver, cells, 1, 0), (order, 0), ("add", receiver, slot, 1, 0)]
        code[receiver] += [("wait", slot, ">=", rng.choice([1, 1, 1, 2])), ("get", receiver, cells)]
    for _ in range(rng.randint(0, 2) if seed % 2 else rng.randint(4, 8)):
        instruction = _random_instruction(rng, size)
        for own in code if instruction[0] in ("sync", "barrier") else [rng.choice(code)]:
            own.insert(rng.randint(0, len(own)), instruction)
    return code, rng.random() < 0.7


def crowded_code(seed):
    """Three ranks that all work on rank 0's counters: many orders, and few that matter."""
    rng = random.Random(seed)
    code = [[], [], []]
    for _ in range(rng.randint(6, 10)):
        rank, slot, value = rng.randrange(3), rng.randrange(4) // 3, rng.randint(1, 3)
        wait = ("wait", slot, rng.choice(["==", ">=", ">=", "!="]), value)
        updates = [("add", 0, slot, rng.randint(1, 2), 0)] * 4 + [("add", 1, 0, 1, 0), ("fence", 0)]
        updates += [("set", 0, slot, value, 0), ("fetch_add", 0, slot, value % 2), ("quiet", 0)]
        updates += [("compare_swap", 0, slot, value - 1, value), ("skip_if_zero",)]
        own = [wait, wait, ("wait_any", ">=", value), ("read", slot), ("add", 1, 0, 1, 0)]
        choices = (own, [*updates, ("wait", 0, ">=", 1)], updates)
        code[rank].append(rng.choice(choices[rank]))
    return code, True


def _random_instruction(rng, size):
    peer, slot, queue = rng.randrange(size) // 2, rng.randrange(3) // 2, rng.randrange(5) // 4
    cells, value = rng.choice(CELLS), rng.choice([1, 1, 2, 0])
    cmp = rng.choice(list(COMPARE))
    return rng.choice(
        [
            ("put", peer, cells, value, queue),
            ("put_signal", peer, cells, slot, queue),
            ("get", peer, cells),
            ("store", cells, value),
            ("add", peer, slot, rng.choice([1, 1, 1, 2, 0, -1]), queue),
            ("add", peer, slot, 1, queue),
            ("set", peer, slot, value, queue),
            ("fetch_add", peer, slot, value),
            ("compare_swap", peer, slot, rng.randrange(2), value),
            ("read", slot),
            ("write", slot, 0),
            ("wait", slot, cmp, value),
            ("wait_any", cmp, value),
            ("wait_all", cmp, value),
            ("skip_if_zero",),
            (rng.choice(["fence", "quiet"]), queue),
            (rng.choice(["sync", "barrier"]),),
        ]
    )
