"""Applies the memory model's rules to each event of a run."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from weakref import WeakSet

from ranks._checker.causes import Cause, cause_of_race, cause_of_signal_race
from ranks._checker.event import Context, Event, Handover
from ranks._checker.observations import Observations
from ranks._checker.order import Order
from ranks._checker.pasts import Past
from ranks._checker.signals import LineShadow, SlotShadow, role_of
from ranks._checker.violation import Violation
from ranks._checker.windows import Shadow, Shadows
from ranks._region import Region
from ranks._sim.listener import Listener, Ordering
from ranks._sim.operation import Batch, Buffer, Operation, Slot
from ranks._threads import Flag


class Checker(Listener, Ordering):
    """Checks what lands later when it is issued, since nothing can come to precede it after that.

    The exception is a copy from a signal, which observes when it lands. It and all that is behind
    it are *postponed*, and checked at their landings.
    """

    def __init__(self, size: int) -> None:
        self.violations: dict[Hashable, Violation] = {}
        self._order = Order()
        self._observations = Observations(size)
        self._contexts = self._observations.contexts
        self._in_flight = self._order.in_flight
        self._postponed: dict[Event, Context] = {}
        self._postponed_bits = 0
        self._marks: WeakSet[Event] = WeakSet()
        self._flags: defaultdict[int, dict[Flag, Operation]] = defaultdict(dict)  # those set
        self._windows = Shadows()
        self._freed: set[Buffer] = set()  # scratch that still has a shadow
        self._slots: defaultdict[Slot, SlotShadow] = defaultdict(SlotShadow)
        self._lines: defaultdict[Hashable, LineShadow] = defaultdict(LineShadow)

    def mark(self, operation: Operation) -> Event:
        event = self._event(operation)
        self._order.act(event)
        self._marks.add(event)
        return event

    def mark_landing(self, operation: Operation) -> Event:
        self._marks.add(self._in_flight[operation])
        return self._in_flight[operation]

    def knows(self, actor: int, mark: object) -> bool:
        assert isinstance(mark, Event)
        return self._order.knows(actor, mark)

    def last_known(self, marks: Sequence[object]) -> set[object]:
        events = [mark for mark in dict.fromkeys(marks) if isinstance(mark, Event)]
        return {events[count - 1] for count in self._order.counts_known(events) if count}

    def issued(self, operation: Operation) -> None:
        event = self._event(operation)
        past, sources = self._order.issue(event), operation.sources
        if sources or operation.does.on == "window":
            context = self._contexts[operation.actor]
            is_behind_one = self._postponed_bits and int(past) & self._postponed_bits
            if is_behind_one or (sources and sources.slots):
                self._postponed[event] = context
                self._postponed_bits |= 1 << event.bit
            elif sources:
                self._access_windows(event, context, past)
            else:
                self._access(event, context, operation.buffer, operation.region, True, past)

    def joined(self, batch: Batch, parts: Sequence[Batch]) -> None:
        self._order.join(batch, parts)

    def gathered(self, operations: list[Operation]) -> None:
        if operations[0].verb == "sync":
            self._order.gather(operations)
            if not operations[0].team:
                cores = [operation.actor for operation in operations]
                self._observations.hand_over(cores, cores)

    def handed_over(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        self._order.hand_over(sources, targets)
        self._observations.hand_over(sources, targets)
        for actor in sources:  # the flags of abandoned cores are not checked
            self._flags.pop(actor, None)

    def still_reading(self, load: Operation) -> None:
        self.happened(load)

    def happened(self, operation: Operation) -> None:
        does = operation.does
        if does.lands_later:
            event = self._in_flight[operation]
            if operation.sources or self._postponed:
                past = self._land_and_read(event)
            else:
                past = self._order.land(event)
            if does.on == "window":
                self._stored(event, past)
            else:
                self._update_slot(event, past)
        elif does.on == "signal":
            self._reach_signal(operation)
        elif does.on == "window":
            self._reach_window(operation)
        else:
            self._synchronise(operation)

    def _event(self, operation: Operation) -> Event:
        order = self._order
        if not (order.free_bits or order.add_bits()):
            self._reclaim_bits()
        return Event(operation, self._contexts[operation.actor].syncs, order.free_bits.pop())

    def _land_and_read(self, event: Event) -> Past:
        """Checks what a landing loads, and all of it if it was postponed. Gives its past."""
        operation, order = event.operation, self._order
        if operation.observed:
            order.observe_at_landing(event)
        past = order.land(event)
        if self._postponed and (context := self._postponed.pop(event, None)):
            self._postponed_bits ^= 1 << event.bit
            self._access_windows(event, context, past)
        if operation.sources:
            for buffer, region in operation.sources.parts:
                self._require_written(operation, buffer, region)
            for slot in operation.observed:
                self._observations.observe(operation, slot)
                self._load_slot(event, slot, past)
        return past

    def _reach_signal(self, operation: Operation) -> None:
        for slot in operation.observed:
            self._order.observe(operation.actor, slot)
            self._observations.observe(operation, slot)
        if operation.does.writes:
            event = self._event(operation)
            self._update_slot(event, self._order.act(event))
        elif operation.launch or operation.observed[0].rank != operation.rank:
            # Outside a launch, a rank's own loads are in order with its own writes.
            event = self._event(operation)
            past = self._order.act(event)
            for slot in operation.observed:
                self._load_slot(event, slot, past)

    def _reach_window(self, operation: Operation) -> None:
        if operation.does.observes:  # a poll races with nothing
            self._observations.observe_stores(operation, self._order.observe_stores(operation))
            return
        event, writes = self._event(operation), bool(operation.does.writes)
        context, past = self._contexts[operation.actor], self._order.act(event)
        rivals = self._access(event, context, operation.buffer, operation.region, writes, past)
        if writes:
            self._stored(event, past)
        else:
            self._require_written(operation, operation.buffer, operation.region, rivals)

    def _synchronise(self, operation: Operation) -> None:
        if operation.flag:
            self._use_flag(operation, operation.flag)
        if operation.verb == "quiet":
            self._order.quiet(operation)
        elif operation.verb == "sync":
            self._order.leave_sync(operation)
            if operation.team:
                self._observations.sync(operation.actor)
        elif operation.verb == "return":
            for left in self._flags.pop(operation.actor, {}).values():
                self._report(Violation("flag", None, (left,), operation.time))

    def _use_flag(self, operation: Operation, flag: Flag) -> None:
        flags = self._flags[operation.actor]
        earlier = operation if flag.id is None else flags.pop(flag, None)
        if operation.verb == "set_flag":
            flags[flag] = operation
            if earlier:
                self._report(Violation("flag", None, (earlier, operation), operation.time))
        elif earlier:
            self._observations.wait_flag(operation.actor, Handover(earlier, operation))
        else:
            self._report(Violation("flag", None, (operation,), operation.time))

    def _access_windows(self, event: Event, context: Context, past: Past) -> None:
        """All that an operation reads and writes when it lands."""
        operation = event.operation
        for buffer, region in operation.sources.parts if operation.sources else ():
            self._access(event, context, buffer, region, False, past)
        if operation.does.on == "window":
            self._access(event, context, operation.buffer, operation.region, True, past)

    def _access(
        self,
        event: Event,
        context: Context,
        buffer: Buffer,
        region: Region,
        writes: bool,
        past: Past,
    ) -> Collection[Event]:
        access, rivals = self._windows[buffer].access(event, context, region, writes, past)
        if not rivals:
            return ()
        operation = event.operation
        for rival in rivals.values():
            relay = self._observations.relay(rival.event.operation, operation.actor, past)
            cause = cause_of_race(buffer, rival, access, past, relay)
            pair, now = (rival.event.operation, operation), max(operation.called, operation.time)
            self._report(Violation("race", buffer, pair, now, cause))
        return rivals

    def _stored(self, event: Event, past: Past) -> None:
        operation = event.operation
        if operation.buffer.is_flat:
            self._order.publish_store(event, past)
        elif operation.verb == "free":
            self._freed.add(operation.buffer)
        else:
            self._windows[operation.buffer].mark_written(operation.region)

    def _require_written(
        self, read: Operation, buffer: Buffer, region: Region, rivals: Collection[Event] = ()
    ) -> None:
        if rows := self._windows[buffer].unwritten_rows(region):
            late = next((each.operation for each in rivals if each.operation.time < 0), None)
            cause = Cause("in flight", late, read) if late else None
            if not late and (late := self._copy_on_its_way(read, buffer, rows)):
                cause = Cause("in flight", late, read, did_harm=True)
            self._report(Violation("uninitialized", buffer, (read,), read.time, cause, tuple(rows)))

    def _copy_on_its_way(
        self, read: Operation, buffer: Buffer, rows: list[int]
    ) -> Operation | None:
        """A race with a copy may be found at another time than the read that comes too early."""
        for store in self._in_flight:
            is_to_it = store.does.on == "window" and store.buffer is buffer
            if (
                is_to_it
                and (store.sources or read.sources)
                and rows[0] in store.region.row_numbers()
            ):
                return store
        return None

    def _update_slot(self, event: Event, past: Past) -> None:
        operation = event.operation
        slot, now = operation.slot, operation.time
        if rivals := self._slots[slot].access(event, role_of(operation), past):
            self._report_signal_races(slot, rivals, event)
        if not operation.changed:
            return
        self._order.publish(event, past)
        self._observations.publish(event)
        if slot.has_wrapped:
            self._report(Violation("overflow", slot, (operation,), now))
        if not slot.line:
            return
        for rival in self._lines[slot.line].update(event, past):
            cause = Cause("shared line", rival.operation, operation)
            self._report(Violation("signal-race", slot, (rival.operation, operation), now, cause))

    def _load_slot(self, event: Event, slot: Slot, past: Past) -> None:
        self._report_signal_races(slot, self._slots[slot].access(event, "load", past), event)

    def _report_signal_races(self, slot: Slot, rivals: list[Event], event: Event) -> None:
        operation = event.operation
        for rival in rivals:
            pair, cause = (rival.operation, operation), cause_of_signal_race(slot, rival, event)
            self._report(Violation("signal-race", slot, pair, operation.time, cause))

    def _report(self, violation: Violation) -> None:
        """Keeps one violation for each kind, name and set of source lines: the most telling."""
        lines = frozenset(each.site[:2] for each in violation.operations)
        key = violation.kind, violation.location and violation.location.name, lines
        known = self.violations.get(key)
        if not known or violation.depth_of_cause > known.depth_of_cause:
            self.violations[key] = violation

    def _forget_freed_scratch(self) -> None:
        in_use = {op.buffer for op in self._in_flight if op.does.on == "window"}
        in_use |= {part for op in self._in_flight if op.sources for part, _ in op.sources.parts}
        for buffer in self._freed - in_use:
            del self._windows[buffer]
        self._freed &= in_use

    def _reclaim_bits(self) -> None:
        if self._freed:
            self._forget_freed_scratch()
        shadows: list[Shadow | SlotShadow | LineShadow] = [
            *self._windows.values(),
            *self._slots.values(),
            *self._lines.values(),
        ]
        effort = len(self._slots) + sum(shadow.size for shadow in self._windows.values()) // 64
        remembered = [event for shadow in shadows for event in shadow.remembered()]
        self._order.keep_only([*remembered, *self._observations.remembered(), *self._marks], effort)
