"""Applies the memory model's rules to each event of a run."""

from collections.abc import Hashable
from typing import NamedTuple

from ranks._checker.causes import Cause, cause_of_race, cause_of_signal_race
from ranks._checker.event import Context, Event, Past
from ranks._checker.observations import Observations
from ranks._checker.order import Order
from ranks._checker.signals import SlotShadow
from ranks._checker.windows import Shadow
from ranks._findings import Kind
from ranks._sim.effects import exact_result
from ranks._sim.listener import Listener
from ranks._sim.operation import Buffer, Operation, Slot


class Violation(NamedTuple):
    """A broken rule, before it is put into words."""

    kind: Kind
    operations: tuple[Operation, ...]
    time: int
    cause: Cause | None = None
    rows: tuple[int, ...] = ()

    @property
    def depth_of_cause(self) -> int:
        return self.cause.depth_of_cause if self.cause else 0


class Checker(Listener):
    """A put is checked when it is issued, since nothing can come to precede it after that."""

    def __init__(self, size: int) -> None:
        self.violations: dict[Hashable, Violation] = {}
        self._order = Order()
        self._observations = Observations(size)
        self._in_flight: dict[Operation, Event] = {}
        self._windows: dict[Buffer, Shadow] = {}
        self._slots: dict[Slot, SlotShadow] = {}

    def issued(self, operation: Operation) -> None:
        self._in_flight[operation] = event = self._event(operation)
        past = self._order.issue(event)
        if operation.does.on == "window":
            self._access_window(event, past)

    def gathered(self, operations: list[Operation]) -> None:
        if operations[0].verb == "sync":
            self._order.gather(operations)

    def still_reading(self, load: Operation) -> None:
        self.happened(load)

    def happened(self, operation: Operation) -> None:
        order, does = self._order, operation.does
        for slot in operation.observed:
            order.observe(operation.actor, slot)
            self._observations.observe(operation, slot)
        if does.lands_later:
            self._landed(self._in_flight.pop(operation))
        elif does.on == "window":
            event = self._event(operation)
            self._access_window(event, order.act(event))
        elif does.writes:  # a rank's own loads of a slot are in order with its own stores
            event = self._event(operation)
            self._access_slot(event, order.act(event))
        elif operation.verb == "quiet":
            order.quiet(operation)
        elif operation.verb == "sync":
            order.leave_sync(operation)
            self._observations.sync(operation.actor)

    def _event(self, operation: Operation) -> Event:
        if not self._order.free_bits:
            self._reclaim_bits()
        context = self._observations.contexts[operation.actor]
        if operation.does.on == "signal":  # or each update would keep all before it alive
            context = Context(None, {}, context.syncs)
        return Event(operation, context)

    def _landed(self, event: Event) -> None:
        operation, past = event.operation, self._order.land(event)
        if operation.does.on == "window":
            self._shadow(operation.buffer).mark_written(operation.region)
        else:
            self._access_slot(event, past)

    def _access_window(self, event: Event, past: Past) -> None:
        operation, writes = event.operation, bool(event.operation.does.writes)
        shadow, now = self._shadow(operation.buffer), max(operation.called, operation.time)
        rivals = shadow.access(event, operation.region, writes, past)
        for rival in rivals:
            relay = self._observations.relay(rival.operation, operation.actor, past)
            cause: Cause | None = cause_of_race(rival, event, relay)
            self._report(Violation("race", (rival.operation, operation), now, cause))
        if not writes and (rows := shadow.unwritten_rows(operation.region)):
            late = next((each.operation for each in rivals if each.operation.time < 0), None)
            cause = Cause("in flight", late, operation) if late else None
            self._report(Violation("uninitialized", (operation,), now, cause, tuple(rows)))
        elif writes and not operation.does.lands_later:
            shadow.mark_written(operation.region)

    def _access_slot(self, event: Event, past: Past) -> None:
        operation = event.operation
        slot, now = operation.slot, operation.time
        if slot not in self._slots:
            self._slots[slot] = SlotShadow()
        for rival in self._slots[slot].access(event, past):
            cause = cause_of_signal_race(rival, event)
            self._report(Violation("signal-race", (rival.operation, operation), now, cause))
        if operation.changed:
            self._order.publish(event, past)
            self._observations.publish(event)
            if exact_result(operation, operation.before) != slot.value:
                self._report(Violation("overflow", (operation,), now))

    def _report(self, violation: Violation) -> None:
        """Keeps one violation for each kind, location and set of source lines: the most telling."""
        lines = frozenset(each.site[:2] for each in violation.operations)
        key = violation.kind, violation.operations[0].locations[0].name, lines
        if (
            key not in self.violations
            or violation.depth_of_cause > self.violations[key].depth_of_cause
        ):
            self.violations[key] = violation

    def _shadow(self, buffer: Buffer) -> Shadow:
        return self._windows.get(buffer) or self._windows.setdefault(buffer, Shadow(buffer))

    def _reclaim_bits(self) -> None:
        shadows: list[Shadow | SlotShadow] = [*self._windows.values(), *self._slots.values()]
        effort = len(self._slots) + sum(shadow.size for shadow in self._windows.values()) // 64
        remembered = [event for shadow in shadows for event in shadow.remembered()]
        self._order.keep_only([*remembered, *self._observations.remembered()], effort)
