"""Turns calls on windows and signals into the simulator's operations."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from ranks._backend import (
    Allocation,
    Area,
    Array,
    Cells,
    Counters,
    Formula,
    Loan,
    Memory,
    Slots,
    Team,
    Update,
    Values,
)
from ranks._region import Payload, Region
from ranks._sim.effects import compares_true
from ranks._sim.loans import SimLoan
from ranks._sim.operation import Batch, Buffer, Condition, Operation, Slot, Sources
from ranks._sim.process import Process
from ranks._sim.verbs import Verb
from ranks._site import Site
from ranks._threads import Queue


class SimMemory(Memory):
    def __init__(self, process: Process, buffers: dict[int, Buffer]) -> None:
        self._process = process
        self._buffers = buffers
        self._own = buffers[process.rank]

    def load(self, peer: int, region: Region, out: Array) -> None:
        data = np.empty(region.size, out.dtype) if self._own.is_flat else out
        load = self._access("load", self._process.enter(), *self.part(peer, region), data)
        load.call = "read" if peer == load.rank else "get"
        self._process.perform(load)
        if data is not out:
            out[...] = data.reshape(out.shape)

    def lend(self, region: Region, rows: Array) -> Loan:
        process = self._process
        return SimLoan(process.machine, process.actor, *self.part(process.rank, region), rows)

    def store(self, region: Region, payload: Payload) -> None:
        site, (buffer, part) = self._process.enter(), self.part(self._process.rank, region)
        store = self._access("store", site, buffer, part, payload.snapshot().reshape(part.block))
        store.call = "write"
        self._process.perform(store)

    def put(
        self, peer: int, region: Region, payload: Payload, queue: Queue, then: Update | None
    ) -> None:
        site = self._process.enter(ours=4)  # a put comes through a helper of the window's
        data, buffer = payload.snapshot(), self._buffers[peer]
        if buffer.is_flat:
            puts = self._puts_of_units(site, buffer, region, data.reshape(-1))
        else:
            puts = [self._access("put", site, buffer, region, data)]
        self._issue(puts, "put_signal" if then else "put", queue, then)

    def copy(
        self, call: str, peer: int, region: Region, data: Formula, queue: Queue, then: Update | None
    ) -> None:
        site, buffer = self._process.enter(), self._buffers[peer]
        sources, copies = bind(data, buffer), []
        verb: Verb = "copy_signal" if sources.slots else "copy"
        for part, selection in self._units(region) if buffer.is_flat else [(region, None)]:
            copy = self._access(verb, site, buffer, part, None)
            copy.sources, copy.selection = sources, selection
            copy.is_private &= sources.are_private
            copies.append(copy)
        self._issue(copies, call, queue, then)

    def poll(self, region: Region) -> Array:
        seen = np.empty(region.size, self._own.request.dtype)
        site = self._process.enter()
        self._process.perform(self._access("poll", site, *self.part(self._own.rank, region), seen))
        return seen.reshape(region.block)

    def wait(self, region: Region, cmp: str, values: Array, timeout: float | None) -> Array | None:
        process, seen = self._process, np.empty(region.size, self._own.request.dtype)
        site, (buffer, part) = process.enter(), self.part(process.rank, region)
        wait = self._access("wait_data", site, buffer, part, seen)
        wait.call, wait.cmp, wait.wanted = "wait", cmp, values.flatten()
        wait.watched = ((buffer, part),)
        wait.is_ready = lambda: compares_true(wait, buffer.array[part.rows], wait.wanted)
        in_time = process.machine.perform_within(process.actor, [wait], timeout)
        return seen.reshape(region.block) if in_time else None

    def part(self, peer: int, region: Region) -> tuple[Buffer, Region]:
        """A rank's buffer, and the region in its terms."""
        if self._own.is_flat:
            region = Region.of(self._elements[region.key].reshape(-1))
        return self._buffers[peer], region

    def contents(self, buffer: Buffer, part: Region, region: Region) -> Array:
        """A copy of a region as it is now. `buffer` and `part` are what `part` gave for it."""
        return np.array(buffer.array[part.key]).reshape(region.shape)

    @cached_property
    def _elements(self) -> Slots:
        shape = self._own.request.shape
        return np.arange(math.prod(shape)).reshape(shape)

    def _units(self, region: Region) -> list[tuple[Region, Slots]]:
        """What a store touches of each unit of a flat window, and where that is in its data."""
        request, elements = self._own.request, self._elements[region.key].reshape(-1)
        assert request.unit_bytes
        order = elements.argsort()
        per_unit = min(request.unit_bytes // request.dtype.itemsize, self._elements.size)
        units = elements[order] // per_unit
        return [
            (Region.of(elements[own]), own)
            for own in np.split(order, np.flatnonzero(np.diff(units)) + 1)
        ]

    def _puts_of_units(
        self, site: Site, buffer: Buffer, region: Region, data: Array
    ) -> list[Operation]:
        units = self._units(region)
        return [self._access("put", site, buffer, unit, data[own]) for unit, own in units]

    def _issue(self, stores: list[Operation], call: str, queue: Queue, then: Update | None) -> None:
        data, first = Batch() if then else None, stores[0]
        for store in stores:
            store.call, store.call_id = call, first.called
            self._process.issue(store, queue, None, data)
        if then:
            counters = then.counters
            assert isinstance(counters, SimCounters)
            counters.issue(first.site, first.peer, then, queue, data)

    def _access(
        self, verb: Verb, site: Site, buffer: Buffer, region: Region, data: Array | None
    ) -> Operation:
        process = self._process
        operation = process.machine.operation(process.actor, verb, site)
        operation.peer = buffer.rank
        operation.buffer = buffer
        operation.region = region
        operation.data = data
        if buffer.is_scratch:
            operation.is_private = True
        return operation


class SimCounters(Counters):
    def __init__(
        self, process: Process, request: Allocation, team: Team, slots: dict[tuple[int, int], Slot]
    ) -> None:
        assert request.fill is not None
        self._process = process
        self._request = request
        self._team = team
        self._slots = slots
        self._initial = request.fill  # one value for all slots, or one for each

    def update(self, peer: int, update: Update, queue: Queue) -> None:
        self.issue(self._process.enter(), peer, update, queue, None)

    def issue(
        self, site: Site, peer: int, update: Update, queue: Queue, data: Batch | None
    ) -> None:
        (_, verb, slots, values), sources = update, None
        if isinstance(values, Formula):
            sources, values = bind(values, None), np.zeros_like(slots)
        elif len(slots) == 1:  # the common case, made quick
            operation = self._operation(verb, site, peer, slots.item(), values.item())
            if data:
                operation.call = "put_signal"
            self._process.issue(operation, queue, data)
            return
        operations = self._operations(verb, site, peer, slots, values)
        for position, operation in enumerate(operations):
            if data:
                operation.call = "put_signal"
            if sources:
                operation.sources, operation.selection = sources, position
            self._process.issue(operation, queue, after=data)

    def fetch_add(self, peer: int, slots: Slots, values: Values) -> Array:
        return self._in_turn("fetch_add", peer, slots, values)

    def compare_swap(self, peer: int, slots: Slots, expected: Values, values: Values) -> Array:
        return self._in_turn("compare_swap", peer, slots, values, expected)

    def read(self, peer: int, slots: Slots) -> Array:
        return self._in_turn("read", peer, slots, np.zeros_like(slots))

    def write(self, slots: Slots, values: Values) -> None:
        self._in_turn("write", self._process.rank, slots, values)

    def wait(self, slots: Slots, cmp: str, values: Values, timeout: float | None) -> Array | None:
        process, site = self._process, self._process.enter()
        if len(slots) == 1:  # the common case, made quick
            waits = [self._operation("wait", site, process.rank, slots.item(), values.item())]
        else:
            waits = list(self._operations("wait", site, process.rank, slots, values))
        for wait in waits:
            wait.conditions = (Condition(wait.slot, cmp, wait.value),)
        if not process.machine.perform_within(process.actor, waits, timeout):
            return None
        return np.array([wait.before for wait in waits], self._request.dtype)

    def wait_any(
        self, slots: Slots, cmp: str, values: Values, timeout: float | None
    ) -> Slots | None:
        process = self._process
        wait = process.operation("wait_any", process.enter())
        wait.conditions = tuple(
            Condition(self.slot(wait.rank, index), cmp, value)
            for index, value in zip(slots.tolist(), values.tolist(), strict=True)
        )
        if not process.machine.perform_within(process.actor, [wait], timeout):
            return None
        return np.array(sorted(slot.index for slot in wait.observed), np.intp)

    def slot(self, rank: int, index: int) -> Slot:
        if not (slot := self._slots.get((rank, index))):
            request, initial = self._request, self._initial.item(index % self._initial.size)
            slot = self._slots[rank, index] = Slot(request, rank, index, initial)
            if request.unit_bytes:
                line = index * request.dtype.itemsize // request.unit_bytes
                slot.line = self._team, request.name, rank, line
        return slot

    def _in_turn(
        self, verb: Verb, peer: int, slots: Slots, values: Values, expected: Values | None = None
    ) -> Array:
        seen: list[int] = []
        for operation in self._operations(verb, self._process.enter(), peer, slots, values):
            if expected is not None:
                operation.expected = int(expected[len(seen)])
            operation.slots_in_call = len(slots)
            self._process.perform(operation)
            seen.append(operation.before)
        return np.array(seen, self._request.dtype)

    def _operations(
        self, verb: Verb, site: Site, peer: int, slots: Slots, values: Values
    ) -> Iterator[Operation]:
        call_id = self._process.machine.now + 1
        for index, value in zip(slots.tolist(), values.tolist()):  # noqa: B905  (strict is slow)
            operation = self._operation(verb, site, peer, index, value)
            operation.call_id = call_id
            yield operation

    def _operation(self, verb: Verb, site: Site, peer: int, index: int, value: int) -> Operation:
        process = self._process
        operation = process.machine.operation(process.actor, verb, site)
        operation.call_id = operation.called
        operation.peer = peer
        operation.slot = self._slots.get((peer, index)) or self.slot(peer, index)
        operation.value = value
        return operation


def bind(formula: Formula, target: Buffer | None) -> Sources:
    """A formula in terms of the simulator's memory. The landings of one call share the result."""
    parts: list[tuple[Buffer, Region]] = []
    slots: list[Slot] = []
    loads = [_loader(source, parts, slots) for source in formula.sources]
    # The target is left out, so that one unit of a copy in place does not feed the next.
    others = [buffer for buffer, _ in parts if buffer is not target]
    results: dict[tuple[int, ...], Array] = {}

    def evaluate() -> Array:
        state = (*(buffer.value for buffer in others), *(slot.value for slot in slots))
        if state not in results:
            results.clear()
            results[state] = formula.evaluate([load() for load in loads])
        return results[state]

    return Sources(tuple(parts), tuple(dict.fromkeys(slots)), evaluate)


def _loader(
    source: Area | Cells, parts: list[tuple[Buffer, Region]], slots: list[Slot]
) -> Callable[[], Array]:
    """A function that reads a source. What it touches is added to `parts` or `slots`."""
    if isinstance(source, Cells):
        assert isinstance(source.counters, SimCounters)
        own = [source.counters.slot(source.peer, index) for index in source.slots.tolist()]
        slots += own
        return lambda: np.array([slot.value for slot in own], own[0].dtype).reshape(source.shape)
    assert isinstance(source.memory, SimMemory)
    buffer, part = source.memory.part(source.peer, source.region)
    parts.append((buffer, part))
    return partial(source.memory.contents, buffer, part, source.region)
