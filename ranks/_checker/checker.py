"""Applies the memory model's rules to each event of a run."""

from collections.abc import Hashable
from typing import NamedTuple

from ranks._checker.causes import Cause, cause_of_race, cause_of_signal_race
from ranks._checker.hearsay import Hearsay
from ranks._checker.order import Order, Past
from ranks._checker.signals import SlotShadow
from ranks._checker.windows import Shadow
from ranks._findings import Kind
from ranks._sim.effects import exact_result
from ranks._sim.state import Copy, Listener, Operation, Slot


class Violation(NamedTuple):
    """A broken rule, before it is put into words."""

    kind: Kind
    operations: tuple[Operation, ...]
    time: int
    cause: Cause | None = None
    rows: tuple[int, ...] = ()

    @property
    def insight(self) -> int:
        return self.cause.insight if self.cause else 0


class Checker(Listener):
    """A put is checked when it is issued, since nothing can come to precede it after that."""

    def __init__(self, size: int) -> None:
        self.violations: dict[Hashable, Violation] = {}
        self._order = Order(size)
        self._hearsay = Hearsay(size)
        self._windows: dict[Copy, Shadow] = {}
        self._slots: dict[Slot, SlotShadow] = {}

    def issued(self, operation: Operation) -> None:
        if not self._order.free_bits:
            self._make_room()
        operation.syncs = self._hearsay.contexts[operation.rank].syncs
        past = self._order.issue(operation)
        if operation.verb == "put":
            self._access_window(operation, past)

    def gathered(self, operations: list[Operation]) -> None:
        if operations[0].verb == "sync":
            self._order.gather(operations)

    def still_reading(self, load: Operation) -> None:
        self.happened(load)

    def happened(self, operation: Operation) -> None:
        if not self._order.free_bits:
            self._make_room()
        order, verb = self._order, operation.verb
        if not operation.lands_later:
            operation.syncs = self._hearsay.contexts[operation.rank].syncs
        for slot in operation.observed:
            order.observe(operation.rank, slot)
            self._hearsay.observe(operation, slot)
        if verb == "put":
            order.land(operation)
            self._shadow(operation.copy).mark_written(operation.region)
        elif verb in ("add", "set"):
            self._access_slot(operation, order.land(operation))
        elif verb in ("write", "fetch_add", "compare_swap"):
            self._access_slot(operation, order.act(operation))
        elif verb in ("load", "store"):
            self._access_window(operation, order.act(operation))
        elif verb == "fence":
            order.fence(operation)
        elif verb == "quiet":
            order.quiet(operation)
        elif verb == "sync":
            order.leave_sync(operation)
            self._hearsay.sync(operation.rank)

    def _access_window(self, operation: Operation, past: Past) -> None:
        operation.context = self._hearsay.contexts[operation.rank]
        shadow, now = self._shadow(operation.copy), max(operation.called, operation.time)
        rivals = shadow.access(operation, past)
        for rival in rivals:
            relay = self._hearsay.relay(rival, operation.rank, past)
            cause: Cause | None = cause_of_race(rival, operation, relay)
            self._report(Violation("race", (rival, operation), now, cause))
        if operation.verb == "store":
            shadow.mark_written(operation.region)
        elif operation.verb == "load" and (rows := shadow.unwritten_rows(operation.region)):
            late = next((rival for rival in rivals if rival.time < 0), None)
            cause = Cause("in flight", late, operation) if late else None
            self._report(Violation("uninitialized", (operation,), now, cause, tuple(rows)))

    def _access_slot(self, operation: Operation, past: Past) -> None:
        slot, now = operation.slot, operation.time
        if slot not in self._slots:
            self._slots[slot] = SlotShadow()
        for rival in self._slots[slot].access(operation, past):
            cause = cause_of_signal_race(rival, operation)
            self._report(Violation("signal-race", (rival, operation), now, cause))
        if operation.changed:
            self._order.publish(operation, past)
            self._hearsay.publish(operation)
            if exact_result(operation, operation.before) != slot.value:
                self._report(Violation("overflow", (operation,), now))

    def _report(self, violation: Violation) -> None:
        """Keeps one violation for each kind, place and set of source lines: the most telling."""
        lines = frozenset(each.site[:2] for each in violation.operations)
        key = violation.kind, violation.operations[0].places[0].name, lines
        if key not in self.violations or violation.insight > self.violations[key].insight:
            self.violations[key] = violation

    def _shadow(self, copy: Copy) -> Shadow:
        return self._windows.get(copy) or self._windows.setdefault(copy, Shadow(copy))

    def _make_room(self) -> None:
        shadows: list[Shadow | SlotShadow] = [*self._windows.values(), *self._slots.values()]
        effort = len(self._slots) + sum(shadow.size for shadow in self._windows.values()) // 64
        remembered = [op for shadow in shadows for op in shadow.remembered()]
        self._order.keep_only([*remembered, *self._hearsay.remembered()], effort)
