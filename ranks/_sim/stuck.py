"""Tells `_deadlock` where a run's ranks are stuck."""

from collections import defaultdict

from ranks import _deadlock as deadlock
from ranks._sim.actor import Actor
from ranks._sim.machine import MOST_FUTILE_LOADS, Machine
from ranks._sim.operation import Change, Operation, Slot


class Standstill:
    """A run in which no rank can move."""

    def __init__(self, machine: Machine, slots: list[Slot]) -> None:
        self._actors = machine.actors
        self._senders: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
        for slot in slots:
            self._senders[slot.name, slot.rank] |= slot.senders
        unfinished = [actor for actor in self._actors if not actor.finished]
        self._stuck = deadlock.in_telling_order([self._record(actor) for actor in unfinished])

    @property
    def lines(self) -> frozenset[object]:
        """Deadlocks at the same lines, on the same signals, are one finding."""
        return frozenset(
            (each.site[:2], each.awaited[0].signal if each.awaited else each.window)
            for each in self._stuck
        )

    @property
    def depth_of_cause(self) -> int:
        """Higher if the report can name the update that is to blame."""
        return self._stuck[0].knows_why

    def message(self) -> str:
        return deadlock.describe(self._stuck, len(self._actors))

    def cast(self) -> list[Operation]:
        """The operations that tell how the first rank got stuck."""
        first = self._stuck[0]
        pending = list(self._actors[first.rank].pending)
        if not first.awaited:
            return pending[:1]
        index = first.most_telling.slot
        blocker, slot = next(
            (operation, location)
            for operation in pending
            for location in operation.locations
            if isinstance(location, Slot) and location.index == index
        )
        return [blocker, *(change.operation for change in list(slot.changes)[-3:])]

    def _record(self, actor: Actor) -> deadlock.Stuck:
        blocker = next(iter(actor.pending))
        where = deadlock.Stuck(actor.rank, blocker.verb, blocker.site)
        if not blocker.locations:
            return where
        if actor.futile_loads < MOST_FUTILE_LOADS:
            conditions = [condition for wait in actor.pending for condition in wait.conditions]
            return where._replace(awaited=[self._awaited(*each) for each in conditions])
        if isinstance(location := blocker.locations[0], Slot):
            return where._replace(verb="poll", awaited=[self._awaited(location)])
        return where._replace(verb="poll", window=location.name)

    def _awaited(self, slot: Slot, cmp: str | None = None, wanted: int = 0) -> deadlock.Awaited:
        looked = slot.seen_at if cmp is None else max(slot.seen_at, slot.polled_at)
        unseen = [change for change in slot.changes if change.operation.time > looked]
        history = deadlock.SlotHistory(
            [_told(change) for change in slot.changes],
            [_told(change) for change in unseen],
            self._senders[slot.name, slot.rank],
            complete=len(unseen) != slot.changes.maxlen,
        )
        return deadlock.Awaited(slot.name, slot.rank, slot.index, slot.value, history, cmp, wanted)


def describe_step_limit(machine: Machine) -> str:
    running = [actor for actor in machine.actors if not actor.finished and not actor.error]
    running.sort(key=lambda actor: -actor.operations)
    return "\n  ".join(
        [
            f"the program has not ended after {machine.max_steps:,} steps, the step limit",
            *(
                f"rank {each.rank} is at {each.last_site}"
                for each in running[: deadlock.MOST_RANKS]
            ),
            "fix: look for a loop that never ends; if the program is just long, raise max_steps",
        ]
    )


def _told(change: Change) -> deadlock.SlotChange:
    operation, before, after = change
    return deadlock.SlotChange(operation.rank, operation.verb, operation.site, before, after)
