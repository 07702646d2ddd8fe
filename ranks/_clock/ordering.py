"""A cheap stand-in for happens-before, which cores need in order to share a numbered queue.

The checker's exact order grows with the fourth power of the ranks. Here a core that passes a sync,
or observes a change, comes after all that its rank's cores had issued by then. That includes all
that truly happens before it, so no fence or quiet covers too little.

For `idle`, a copy is complete once the core has waited for the copy's own queue. One that flags
complete by way of other pipes only costs its loop some more turns, which take no time.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ranks._sim.listener import Listener, Ordering
from ranks._sim.operation import Operation
from ranks._threads import Flag, Queue


class _Mark(NamedTuple):
    actor: int
    step: int


class CoarseOrder(Listener, Ordering):
    def __init__(self) -> None:
        self._step = 0
        self._knows_up_to: defaultdict[int, int] = defaultdict(int)  # a step, by actor
        self._drained_up_to: dict[tuple[int, Queue | None], int] = {}  # None is every queue
        self._flags_set: dict[tuple[int, Flag], int] = {}

    def mark(self, operation: Operation) -> object:
        return _Mark(operation.actor, operation.called)

    def mark_landing(self, operation: Operation) -> object:
        return operation

    def knows(self, actor: int, mark: object) -> bool:
        if isinstance(mark, Operation):
            steps = (self._drained_up_to.get((actor, queue), 0) for queue in (mark.queue, None))
            return mark.called < max(steps)
        assert isinstance(mark, _Mark)
        return mark.actor == actor or mark.step <= self._knows_up_to[actor]

    def last_known(self, marks: Sequence[object]) -> set[object]:
        return set(marks)

    def issued(self, operation: Operation) -> None:
        self._step = operation.called

    def blocked(self, operations: list[Operation]) -> None:
        self._step = max(self._step, operations[-1].called)

    def gathered(self, operations: list[Operation]) -> None:
        self.handed_over((), [operation.actor for operation in operations])

    def handed_over(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        self._knows_up_to |= dict.fromkeys(targets, self._step)

    def happened(self, operation: Operation) -> None:
        self._step, actor = operation.time, operation.actor
        if flag := operation.flag:
            self._use_flag(operation, flag)
        elif operation.verb == "quiet":
            self._drained_up_to[actor, operation.queue] = operation.called
        if not operation.launch:
            return
        steps = [slot.last_updates[-1].time for slot in operation.observed if slot.last_updates]
        if operation.does.observes and operation.does.on == "window":
            steps.append(operation.time)
        self._knows_up_to[actor] = max([self._knows_up_to[actor], *steps])

    def _use_flag(self, operation: Operation, flag: Flag) -> None:
        actor = operation.actor
        if operation.verb == "set_flag":
            self._flags_set[actor, flag] = operation.called
            return
        set_at = operation.called if flag.id is None else self._flags_set.pop((actor, flag), 0)
        if flag.src and not flag.dst:
            self._drained_up_to[actor, flag.src] = set_at
