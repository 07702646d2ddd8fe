"""Which steps of a run depend on which. Steps that do not can swap places and change nothing.

This is finer than happens-before: it also orders two steps that merely conflict, such as a wait
and the add that landed just too late for it.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ranks._search.conflicts import Steps, Users, uses
from ranks._sim.listener import Listener
from ranks._sim.operation import Batch, Location, Operation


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

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.waiting: dict[Operation, Steps] = {}  # each unfinished operation, and what it needs
        self.closed = False
        self._of_actor: defaultdict[int, Steps] = defaultdict(int)
        self._of_batch: defaultdict[Batch, Steps] = defaultdict(int)  # as far as it has landed
        self._users: dict[Location, Users] = {}

    def blocked(self, operations: list[Operation]) -> None:
        if not self.closed:
            self.waiting |= dict.fromkeys(operations, self._of_actor[operations[0].actor])

    def gathered(self, operations: list[Operation]) -> None:
        if not self.closed:
            arrivals = 0
            for operation in operations:
                arrivals |= self.waiting[operation]
            self.waiting |= dict.fromkeys(operations, arrivals)

    def issued(self, operation: Operation) -> None:
        if not self.closed:
            self.waiting[operation] = self._of_actor[operation.actor]

    def happened(self, operation: Operation) -> None:
        if self.closed or operation not in self.waiting:  # a fence is no step
            return
        needs = self.waiting.pop(operation)
        for batch in operation.behind:
            needs |= self._of_batch[batch]
        conflicts, own = self.conflicts(operation, needs), 1 << len(self.steps)
        past = needs | own
        for position in conflicts:
            past |= self.steps[position].past
        self.steps.append(Step(operation, needs, conflicts, past))
        for location, use in uses(operation).items():
            if location not in self._users:
                self._users[location] = Users(location)
            self._users[location].add(operation, use, own)
        if operation.does.lands_later:
            self._of_batch[operation.batch] |= past
        else:
            self._of_actor[operation.actor] |= past

    def conflicts(self, operation: Operation, needs: Steps) -> list[int]:
        found = 0
        for location, use in uses(operation).items():
            if location in self._users:
                found |= self._users[location].in_conflict_with(operation, use)
        return list(members(found & ~needs))
