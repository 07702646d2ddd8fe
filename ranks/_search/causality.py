"""Which steps of a run depend on which. Steps that do not can swap places and change nothing.

This is finer than happens-before: it also orders two steps that merely conflict, such as a wait
and the add that landed just too late for it.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from ranks._sim.effects import exact_result
from ranks._sim.state import Copy, Listener, Operation, Place

Steps = int  # a set of steps, as a bit for each position in the run
Use = Literal["load", "add", "subtract", "store"]


def uses(operation: Operation) -> dict[Place, Use]:
    """How a step touches each place, if it has just happened or is about to."""
    touched: dict[Place, Use] = {place: "load" for place, _ in operation.awaited_news}
    verb = operation.verb
    if verb in ("put", "store"):
        touched[operation.copy] = "store"
    elif verb == "add":
        # Adds of opposite sign are kept apart, because their order decides an overflow.
        if operation.value:
            touched[operation.slot] = "add" if operation.value > 0 else "subtract"
    elif verb in ("set", "write", "fetch_add", "compare_swap"):
        held = operation.before if operation.time >= 0 else operation.slot.value
        touched[operation.slot] = "load" if exact_result(operation, held) is None else "store"
    else:
        touched |= dict.fromkeys(operation.places, "load")
    return touched


def conflict(first: Operation, second: Operation) -> bool:
    ours, theirs = uses(first), uses(second)
    return any(
        (ours[place] != theirs[place] or ours[place] == "store") and _meet(first, second, place)
        for place in ours.keys() & theirs.keys()
    )


def _meet(first: Operation, second: Operation, place: Place) -> bool:
    if not isinstance(place, Copy) or first.awaited_news or second.awaited_news:
        return True
    left, right = first.region, second.region
    masks = zip(left.column_masks(), right.column_masks(), strict=True)
    return all(a & b for a, b in masks) and bool(
        np.isin(left.row_numbers(), right.row_numbers()).any()
    )


def members(steps: Steps) -> Iterator[int]:
    """Positions, latest first."""
    while steps:
        position = steps.bit_length() - 1
        steps ^= 1 << position
        yield position


class Step(NamedTuple):
    operation: Operation
    needs: Steps  # what must come first in any run: program order, fences, quiet and sync
    conflicts: list[int]  # earlier steps outside `needs` that it conflicts with, latest first
    past: Steps  # both, with all that they depend on, and itself


class Causality(Listener):
    """Builds the dependencies of a run, step by step, until it is `closed`."""

    def __init__(self, size: int) -> None:
        self.steps: list[Step] = []
        self.waiting: dict[Operation, Steps] = {}  # each unfinished operation, and what it needs
        self.closed = False
        self._of_rank = [0] * size
        self._of_step: dict[Operation, Steps] = {}
        self._at_place: defaultdict[Place, Steps] = defaultdict(int)
        self._issued: defaultdict[tuple[int, int | None], list[Operation]] = defaultdict(list)
        self._fenced: dict[tuple[int, int | None], dict[int, list[Operation]]] = defaultdict(dict)
        self._lands_after: dict[Operation, list[Operation]] = {}

    def blocked(self, operations: list[Operation]) -> None:
        if not self.closed:
            self.waiting |= dict.fromkeys(operations, self._of_rank[operations[0].rank])

    def gathered(self, operations: list[Operation]) -> None:
        if not self.closed:
            arrivals = 0
            for operation in operations:
                arrivals |= self.waiting[operation]
            self.waiting |= dict.fromkeys(operations, arrivals)

    def issued(self, operation: Operation) -> None:
        if not self.closed:
            queue = operation.rank, operation.queue
            self.waiting[operation] = self._of_rank[operation.rank]
            ahead = self._fenced[queue].get(operation.peer, [])
            self._lands_after[operation] = [operation.carrier] if operation.carrier else ahead
            self._issued[queue].append(operation)

    def happened(self, operation: Operation) -> None:
        if self.closed:
            return
        if operation.verb == "fence":
            self._fence((operation.rank, operation.queue))
            return
        needs = self.waiting.pop(operation)
        for landing in self._lands_after.pop(operation, None) or self._completed_by(operation):
            needs |= self._of_step[landing]
        conflicts, own = self.conflicts(operation, needs), 1 << len(self.steps)
        past = needs | own
        for position in conflicts:
            past |= self.steps[position].past
        self.steps.append(Step(operation, needs, conflicts, past))
        self._of_step[operation] = past
        for place in uses(operation):
            self._at_place[place] |= own
        if not operation.lands_later:
            self._of_rank[operation.rank] |= past

    def conflicts(self, operation: Operation, needs: Steps) -> list[int]:
        nearby = 0
        for place in uses(operation):
            nearby |= self._at_place[place]
        return [p for p in members(nearby & ~needs) if conflict(self.steps[p].operation, operation)]

    def _fence(self, queue: tuple[int, int | None]) -> None:
        """The latest batch for each peer stands for those before it, which it lands after."""
        batches: defaultdict[int, list[Operation]] = defaultdict(list)
        for operation in self._issued.pop(queue, []):
            batches[operation.peer].append(operation)
        self._fenced[queue] |= batches

    def _completed_by(self, operation: Operation) -> list[Operation]:
        if operation.verb not in ("quiet", "stall"):
            return []
        every_queue = operation.verb == "stall" or operation.queue is None
        landings = []
        for queue in {*self._issued, *self._fenced}:
            if queue[0] == operation.rank and (every_queue or queue[1] == operation.queue):
                landings += self._issued.pop(queue, [])
                landings += (op for batch in self._fenced.pop(queue, {}).values() for op in batch)
        return landings
