"""Which steps of a run depend on which. Steps that do not can swap places and change nothing.

This is finer than happens-before: it also orders two steps that merely conflict, such as a wait
and the add that landed just too late for it.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import NamedTuple

from ranks._search.conflicts import Steps, Users, uses
from ranks._sim.state import Listener, Operation, Place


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


@dataclass
class _Batch:
    """Operations that must all land before some others, which share the work of `landed`."""

    operations: list[Operation]
    landed: Steps | None = None


class Causality(Listener):
    """Builds the dependencies of a run, step by step, until it is `closed`."""

    def __init__(self, size: int) -> None:
        self.steps: list[Step] = []
        self.waiting: dict[Operation, Steps] = {}  # each unfinished operation, and what it needs
        self.closed = False
        self._of_rank = [0] * size
        self._of_step: dict[Operation, Steps] = {}
        self._users: dict[Place, Users] = {}
        self._issued: defaultdict[tuple[int, int | None], list[Operation]] = defaultdict(list)
        self._fenced: dict[tuple[int, int | None], dict[int, _Batch]] = defaultdict(dict)
        self._lands_after: dict[Operation, _Batch | None] = {}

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
            ahead = self._fenced[queue].get(operation.peer)
            self._lands_after[operation] = (
                _Batch([operation.carrier]) if operation.carrier else ahead
            )
            self._issued[queue].append(operation)

    def happened(self, operation: Operation) -> None:
        if self.closed:
            return
        if operation.verb == "fence":
            self._fence((operation.rank, operation.queue))
            return
        needs = self.waiting.pop(operation)
        needs |= self._of_batch(
            self._lands_after.pop(operation, None) or self._completed_by(operation)
        )
        conflicts, own = self.conflicts(operation, needs), 1 << len(self.steps)
        past = needs | own
        for position in conflicts:
            past |= self.steps[position].past
        self.steps.append(Step(operation, needs, conflicts, past))
        self._of_step[operation] = past
        for place, use in uses(operation).items():
            if place not in self._users:
                self._users[place] = Users(place)
            self._users[place].add(operation, use, own)
        if not operation.lands_later:
            self._of_rank[operation.rank] |= past

    def conflicts(self, operation: Operation, needs: Steps) -> list[int]:
        found = 0
        for place, use in uses(operation).items():
            if place in self._users:
                found |= self._users[place].in_conflict_with(operation, use)
        return list(members(found & ~needs))

    def _of_batch(self, batch: _Batch) -> Steps:
        """All that a batch depends on, once it has landed."""
        if batch.landed is None:
            batch.landed = reduce(or_, (self._of_step[each] for each in batch.operations), 0)
        return batch.landed

    def _fence(self, queue: tuple[int, int | None]) -> None:
        """The latest batch for each peer stands for those before it, which it lands after."""
        batches: defaultdict[int, _Batch] = defaultdict(lambda: _Batch([]))
        for operation in self._issued.pop(queue, []):
            batches[operation.peer].operations.append(operation)
        self._fenced[queue] |= batches

    def _completed_by(self, operation: Operation) -> _Batch:
        if operation.verb not in ("quiet", "stall"):
            return _Batch([])
        every_queue = operation.verb == "stall" or operation.queue is None
        landings = []
        for queue in {*self._issued, *self._fenced}:
            if queue[0] == operation.rank and (every_queue or queue[1] == operation.queue):
                landings += self._issued.pop(queue, [])
                for batch in self._fenced.pop(queue, {}).values():
                    landings += batch.operations
        return _Batch(landings)
