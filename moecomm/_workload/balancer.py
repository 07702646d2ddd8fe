"""Places experts by their load: copy the hottest, then pack. Pure functions."""

import heapq
import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from moecomm._arrays import Array, Ints
from moecomm._errors import InputError

Placement = tuple[tuple[int, ...], ...]
MOST_SLOTS = 1 << 20


def balanced_placement(loads: Array, *, ranks: int, spare: int = 0) -> Placement:
    """The experts of each rank, given each expert's load.

    All ranks get the same number of slots, and no rank holds an expert twice.
    """
    require_equal_slots(len(loads), ranks=ranks, spare=spare)
    copies = _copy_hottest(loads, spare, ranks)
    held = _pack((loads / copies).tolist(), copies.tolist(), ranks)
    return tuple(tuple(sorted(experts)) for experts in held)


def node_placement(loads: Array, *, ranks: int, spare: int, groups: int, nodes: int) -> Placement:
    """The same, but a group of experts and all its copies stay on one node.

    The nodes must have equally many ranks and groups, and room for their part of `spare`.
    """
    members = np.arange(len(loads)).reshape(groups, -1)
    packed = _pack(loads[members].sum(axis=1).tolist(), [1] * groups, nodes)
    placement: list[tuple[int, ...]] = []
    for held in sorted(map(sorted, packed)):
        experts = members[held].ravel()
        within = balanced_placement(loads[experts], ranks=ranks // nodes, spare=spare // nodes)
        placement += map(tuple, experts[np.array(within)].tolist())
    return tuple(placement)


def require_equal_slots(
    num_experts: int,
    *,
    ranks: int,
    spare: int,
    sweep: Sequence[int] = (),
    least: int = 0,
    shared_ranks: int = 0,
) -> None:
    """The advice is `least` or more, and also suits the other numbers of ranks in a `sweep`."""
    which = " besides the shared ones" if shared_ranks else ""
    if spare > (most := num_experts * (ranks - 1)):
        problem = (
            f"--spare is {spare}, but with {most} every rank{which} already holds all "
            f"{num_experts} experts"
        )
    elif (num_experts + spare) % ranks:
        problem = (
            f"{num_experts} experts and {spare} spare do not divide over {ranks} ranks{which}, "
            "which must have equal slots"
        )
    else:
        return
    step, most = math.lcm(ranks, *sweep), num_experts * (min([ranks, *sweep]) - 1)
    fitting = range(least + (-num_experts - least) % step, most + 1, step)
    if not fitting:
        fix = (
            "use --spare auto, since no one number suits every -n"
            if len({*sweep}) > 1
            else "use --spare auto"
        )
    elif spare > fitting[-1]:
        fix = f"use --spare {fitting[-1]}, which is the most"
    else:
        above = bisect_left(fitting, spare)
        nearest = " or ".join(map(str, fitting[max(above - 1, 0) : above + 1]))
        fix = f"use --spare {nearest}"
        if above + 1 < len(fitting):
            fix += f", or more in steps of {step}"
        fix += "; --spare auto finds the fewest"
    raise InputError(f"{problem}: {fix}")


def _copy_hottest(loads: Array, spare: int, ranks: int) -> Ints:
    """Each spare slot goes to the expert with the most load per copy."""
    copies = np.ones(len(loads), np.int64)
    hottest = sorted((-float(load), 1, expert) for expert, load in enumerate(loads))
    for _ in range(spare):
        _, count, expert = heapq.heappop(hottest)
        copies[expert] = count = count + 1
        if count < ranks:
            heapq.heappush(hottest, (-float(loads[expert]) / count, count, expert))
    return copies


def _pack(shares: list[float], copies: list[int], ranks: int) -> list[set[int]]:
    """The experts of each rank. The heaviest copies go first, to the lightest ranks."""
    held: list[set[int]] = [set() for _ in range(ranks)]
    carried, slots = [0.0] * ranks, sum(copies) // ranks
    with_room = [(0.0, rank) for rank in range(ranks)]  # a heap, the lightest first

    def add(expert: int, rank: int) -> None:
        held[rank].add(expert)
        carried[rank] += shares[expert]

    def put_back(rank: int) -> None:
        if len(held[rank]) < slots:
            heapq.heappush(with_room, (carried[rank], rank))

    for expert in sorted(range(len(shares)), key=lambda expert: -shares[expert]):
        chosen = [heapq.heappop(with_room)[1] for _ in range(min(copies[expert], len(with_room)))]
        for rank in chosen:
            add(expert, rank)
            put_back(rank)
        if not (left := copies[expert] - len(chosen)):
            continue
        # All ranks with a free slot hold this expert now, so a full one hands them another.
        without = (rank for rank in range(ranks) if expert not in held[rank])
        for full in sorted(without, key=carried.__getitem__)[:left]:
            _, receiver = heapq.heappop(with_room)
            other = min(sorted(held[full] - held[receiver]), key=shares.__getitem__)
            held[full].remove(other)
            carried[full] -= shares[other]
            add(other, receiver)
            put_back(receiver)
            add(expert, full)
    return held
