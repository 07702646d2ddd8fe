"""Which steps of a run depend on which. Steps that do not can swap places and change nothing.

This is finer than happens-before: it also orders two steps that merely conflict, such as a wait
and the add that landed just too late for it.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from ranks._search.conflicts import Steps, Touch, Users, touches
from ranks._sim.listener import Listener
from ranks._sim.operation import Batch, Operation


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
        self._cancelled: list[Step] = []
        self._parts: dict[Batch, Sequence[Batch]] = {}  # of a joined batch, until it is asked for
        self._of_actor: defaultdict[int, Steps] = defaultdict(int)
        self._of_batch: defaultdict[Batch, Steps] = defaultdict(int)  # as far as it has landed
        self._users: dict[Hashable, Users] = {}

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

    def joined(self, batch: Batch, parts: Sequence[Batch]) -> None:
        if not self.closed:
            self._parts[batch] = parts

    def handed_over(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        steps = reduce(or_, (self._of_actor[actor] for actor in sources))
        self._of_actor |= dict.fromkeys(targets, steps)

    def cancelled(self, operations: list[Operation]) -> None:
        if not self.closed:
            self._cancelled += [self._as_if_now(each) for each in operations]
            for operation in operations:
                if operation.does.blocks_until != "gathered":  # others may yet count its arrival
                    del self.waiting[operation]

    def happened(self, operation: Operation) -> None:
        if self.closed or not operation.does.is_step:
            return
        needs, own = self.waiting.pop(operation), 1 << len(self.steps)
        for batch in operation.behind:
            needs |= self._landed(batch)
        if operation.verb == "timeout":  # it fires only when all else has happened
            needs = own - 1
        touched = touches(operation)
        conflicts, past = self._conflicts(touched, needs), needs | own
        for position in conflicts:
            past |= self.steps[position].past
        self.steps.append(Step(operation, needs, conflicts, past))
        for touch in touched:
            if touch.place not in self._users:
                self._users[touch.place] = Users(touch.place)
            self._users[touch.place].add(touch, own)
        if operation.does.lands_later:
            self._of_batch[operation.batch] |= past
        else:
            self._of_actor[operation.actor] |= past

    def position_of(self, operation: Operation) -> int:
        return next(
            p for p in reversed(range(len(self.steps))) if self.steps[p].operation is operation
        )

    def completes(self, load: Operation, reads: list[Operation]) -> bool:
        """Whether the load's actor has waited for it, and has made these reads in no race."""
        is_known = self._of_actor[load.actor] >> self.position_of(load) & 1
        return bool(is_known) and not any(self.steps[self.position_of(r)].conflicts for r in reads)

    def never_taken(self, is_a_wait: Callable[[Operation], bool]) -> list[Step]:
        """The waits that did not end, as steps at the end of the run or at their cancellation."""
        pending = [self._as_if_now(each) for each in self.waiting if is_a_wait(each)]
        return [*(step for step in self._cancelled if is_a_wait(step.operation)), *pending]

    def _as_if_now(self, wait: Operation) -> Step:
        needs = self.waiting[wait]
        for batch in wait.behind:
            needs |= self._landed(batch) if not batch.obstacles else 0
        return Step(wait, needs, self._conflicts(touches(wait), needs), 0)

    def _conflicts(self, touched: list[Touch], needs: Steps) -> list[int]:
        found = 0
        for touch in touched:
            if touch.place in self._users:
                found |= self._users[touch.place].in_conflict_with(touch)
        return list(members(found & ~needs))

    def _landed(self, batch: Batch) -> Steps:
        """All that a batch depends on. Joined batches form chains too long for recursion."""
        stack = [batch] if batch in self._parts else []
        while stack:
            parts = self._parts.get(stack[-1], ())
            if unknown := [part for part in parts if part in self._parts]:
                stack += unknown
                continue
            joined = stack.pop()
            self._parts.pop(joined, None)
            for part in parts:
                self._of_batch[joined] |= self._of_batch[part]
        return self._of_batch[batch]
