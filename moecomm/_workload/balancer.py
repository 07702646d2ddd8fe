"""Places experts by their load: copy the hottest, then pack. Pure functions."""

import heapq
import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from moecomm._arrays import Array, Ints
from moecomm._errors import InputError

Placement = tuple[tuple[int, ...], ...]


def balanced_placement(loads: Ints, *, ranks: int, spare: int = 0) -> Placement:
    """The experts of each rank, given each expert's load.

    All ranks get the same number of slots, and no rank holds an expert twice.
    """
    require_equal_slots(len(loads), ranks=ranks, spare=spare)
    copies = _copy_hottest(loads, spare, ranks)
    holds = _pack(loads / copies, copies, ranks)
    return tuple(tuple(np.flatnonzero(experts).tolist()) for experts in holds)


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
            "give -n one number, since no --spare suits them all"
            if len({*sweep}) > 1
            else "leave --spare out"
        )
    elif spare > fitting[-1]:
        fix = f"use --spare {fitting[-1]}, which is the most"
    else:
        above = bisect_left(fitting, spare)
        nearest = " or ".join(map(str, fitting[max(above - 1, 0) : above + 1]))
        fix = f"use --spare {nearest}"
        if above + 1 < len(fitting):
            fix += f", or more in steps of {step}"
    raise InputError(f"{problem}: {fix}")


def _copy_hottest(loads: Ints, spare: int, ranks: int) -> Ints:
    """Each spare slot goes to the expert with the most load per copy."""
    copies = np.ones(len(loads), np.int64)
    hottest = sorted((-float(load), 1, expert) for expert, load in enumerate(loads))
    for _ in range(spare):
        _, count, expert = heapq.heappop(hottest)
        copies[expert] = count = count + 1
        if count < ranks:
            heapq.heappush(hottest, (-float(loads[expert]) / count, count, expert))
    return copies


def _pack(shares: Array, copies: Ints, ranks: int) -> Array:
    """[ranks, experts], true where held. The heaviest copies go first, to the lightest ranks."""
    holds = np.zeros((ranks, len(shares)), bool)
    carried, free_slots = np.zeros(ranks), np.full(ranks, copies.sum() // ranks)

    def move(expert: int, to: int | Array, change: int) -> None:
        holds[to, expert] = change > 0
        carried[to] += change * shares[expert]
        free_slots[to] -= change

    def lightest(among: Array, count: int) -> Array:
        candidates = np.flatnonzero(among)
        return candidates[np.argsort(carried[candidates], kind="stable")[:count]]

    for expert in np.argsort(-shares, kind="stable").tolist():
        chosen = lightest(free_slots > 0, copies[expert])
        move(expert, chosen, +1)
        # All ranks with a free slot hold this expert now, so a full one hands them another.
        for full in lightest(~holds[:, expert], copies[expert] - len(chosen)):
            (receiver,) = lightest(free_slots > 0, 1)
            other = int(np.where(holds[full] & ~holds[receiver], shares, np.inf).argmin())
            move(other, full, -1)
            move(other, receiver, +1)
            move(expert, full, +1)
    return holds
