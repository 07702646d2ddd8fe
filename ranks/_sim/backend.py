"""Turns a rank's calls into the simulator's operations."""

import time
from collections.abc import Iterator

import numpy as np

from ranks._backend import (
    Allocation,
    Array,
    Backend,
    Counters,
    Loan,
    Memory,
    Slots,
    Update,
    Values,
    require_agreement,
)
from ranks._findings import SetupError
from ranks._region import Payload, Region
from ranks._sim.actor import Actor
from ranks._sim.loans import SimLoan
from ranks._sim.machine import Machine
from ranks._sim.operation import Batch, Buffer, Condition, Operation, Slot
from ranks._sim.verbs import Verb
from ranks._site import Site, caller


class Heap:
    """The windows and signals of all ranks. Slots come into being when first named."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.requests: list[dict[int, Allocation]] = []  # for each allocation, by rank
        self.agreed: set[int] = set()
        self.buffers: dict[str, list[Buffer]] = {}
        self.slots: dict[tuple[str, int, int], Slot] = {}

    def release(self) -> None:
        """Frees the windows now, though findings and reference cycles still reach their buffers."""
        for buffers in self.buffers.values():
            for buffer in buffers:
                del buffer.array

    def forget_changes(self) -> None:
        """Only a deadlock's report needs them, and they form cycles that are slow to collect."""
        for slot in self.slots.values():
            slot.changes.clear()

    def make_buffers(self, request: Allocation) -> list[Buffer]:
        if request.name not in self.buffers:
            try:
                arrays = [np.zeros(request.shape, request.dtype) for _ in range(self.size)]
            except (MemoryError, ValueError):
                raise SetupError(
                    f"window {request.name!r} needs {request.nbytes * self.size:,} bytes on "
                    f"{self.size} ranks, more than this machine can give: make it smaller"
                ) from None
            if request.fill is not None and any(request.fill.tobytes()):
                for array in arrays:
                    array[...] = request.fill
            self.buffers[request.name] = [Buffer(request, *each) for each in enumerate(arrays)]
        return self.buffers[request.name]


class SimBackend(Backend):
    def __init__(self, machine: Machine, actor: Actor, heap: Heap) -> None:
        per_node = machine.job.ranks_per_node or heap.size
        super().__init__(actor.rank, tuple(rank // per_node for rank in range(heap.size)))
        self.machine = machine
        self.actor = actor
        self.heap = heap
        self._allocations = 0

    def clock(self) -> float:
        return self.actor.seconds + time.perf_counter() - self.actor.resumed_at

    def window(self, request: Allocation) -> Memory:
        self._agree_on(request)
        return _SimMemory(self, self.heap.make_buffers(request))

    def signal(self, request: Allocation) -> Counters:
        self._agree_on(request)
        return _SimCounters(self, request)

    def fence(self, queue: int) -> None:
        operation = self.operation("fence", self.enter())
        self.actor.queues[queue].fence()
        self.machine.announce(operation)

    def quiet(self, queue: int | None) -> None:
        operation, queues = self.operation("quiet", self.enter()), self.actor.queues
        drained = [queues.pop(each) for each in list(queues) if queue in (each, None)]
        operation.behind = [batch for each in drained for batch in each.everything()]
        self.perform(operation)

    def sync(self) -> None:
        self.perform(self.operation("sync", self.enter()))

    def enter(self) -> Site:
        """Begins a call."""
        site = caller(self.phase, ours=3)  # this, a backend's method, and the public one
        self.machine.count_call(self.actor, site)
        return site

    def operation(self, verb: Verb, site: Site) -> Operation:
        return self.machine.operation(self.actor, verb, site)

    def issue(
        self, operation: Operation, queue: int, after: Batch | None = None, own: Batch | None = None
    ) -> None:
        """A `put_signal`'s put has a batch of its `own`, which its signal lands `after`."""
        line = self.actor.queues[queue]
        operation.queue = queue
        operation.behind = (after,) if after else line.ahead_of(operation.peer)
        self.machine.issue(self.actor, operation, own or line.batch_for(operation.peer))

    def perform(self, *operations: Operation) -> None:
        self.machine.perform(self.actor, list(operations))

    def _agree_on(self, request: Allocation) -> None:
        number, heap = self._allocations, self.heap
        self._allocations += 1
        if number == len(heap.requests):
            heap.requests.append({})
        heap.requests[number][self.rank] = request
        self.perform(self.operation("allocate", self.enter()))
        if number not in heap.agreed:
            require_agreement([heap.requests[number][rank] for rank in range(heap.size)])
            heap.agreed.add(number)


class _SimMemory(Memory):
    def __init__(self, backend: SimBackend, buffers: list[Buffer]) -> None:
        self._backend = backend
        self._buffers = buffers

    def load(self, peer: int, region: Region, out: Array) -> None:
        load = self._access("load", peer, region, out)
        load.call = "read" if peer == load.rank else "get"
        self._backend.perform(load)

    def lend(self, region: Region, rows: Array) -> Loan:
        backend = self._backend
        return SimLoan(backend.machine, backend.actor, self._buffers[backend.rank], region, rows)

    def store(self, region: Region, payload: Payload) -> None:
        store = self._access("store", self._backend.rank, region, payload.snapshot())
        store.call = "write"
        self._backend.perform(store)

    def put(
        self, peer: int, region: Region, payload: Payload, queue: int, then: Update | None
    ) -> None:
        put = self._access("put", peer, region, payload.snapshot())
        put.call = "put_signal" if then else "put"
        data = Batch() if then else None
        self._backend.issue(put, queue, own=data)
        if then:
            assert isinstance(then.counters, _SimCounters)
            then.counters.issue(put.site, peer, then, queue, data)

    def _access(self, verb: Verb, peer: int, region: Region, data: Array) -> Operation:
        operation = self._backend.operation(verb, self._backend.enter())
        operation.peer = peer
        operation.buffer = self._buffers[peer]
        operation.region = region
        operation.data = data
        return operation


class _SimCounters(Counters):
    def __init__(self, backend: SimBackend, request: Allocation) -> None:
        assert request.fill is not None
        self._backend = backend
        self._request = request
        self._initial = np.broadcast_to(request.fill, request.shape)

    def update(self, peer: int, update: Update, queue: int) -> None:
        self.issue(self._backend.enter(), peer, update, queue, None)

    def issue(self, site: Site, peer: int, update: Update, queue: int, data: Batch | None) -> None:
        for operation in self._operations(update.op, site, peer, update.slots, update.values):
            if data:
                operation.call = "put_signal"
            self._backend.issue(operation, queue, after=data)

    def fetch_add(self, peer: int, slots: Slots, values: Values) -> Array:
        return self._in_turn("fetch_add", peer, slots, values)

    def compare_swap(self, peer: int, slots: Slots, expected: Values, values: Values) -> Array:
        return self._in_turn("compare_swap", peer, slots, values, expected)

    def read(self, slots: Slots) -> Array:
        return self._in_turn("read", self._backend.rank, slots, np.zeros_like(slots))

    def write(self, slots: Slots, values: Values) -> None:
        self._in_turn("write", self._backend.rank, slots, values)

    def wait(self, slots: Slots, cmp: str, values: Values) -> Array:
        site = self._backend.enter()
        waits = list(self._operations("wait", site, self._backend.rank, slots, values))
        for wait in waits:
            wait.conditions = (Condition(wait.slot, cmp, wait.value),)
        self._backend.perform(*waits)
        return np.array([wait.before for wait in waits], self._request.dtype)

    def wait_any(self, slots: Slots, cmp: str, values: Values) -> Slots:
        wait = self._backend.operation("wait_any", self._backend.enter())
        wait.conditions = tuple(
            Condition(self._slot(wait.rank, index), cmp, value)
            for index, value in zip(slots.tolist(), values.tolist(), strict=True)
        )
        self._backend.perform(wait)
        return np.array(sorted(slot.index for slot in wait.observed), np.intp)

    def _in_turn(
        self, verb: Verb, peer: int, slots: Slots, values: Values, expected: Values | None = None
    ) -> Array:
        seen: list[int] = []
        for operation in self._operations(verb, self._backend.enter(), peer, slots, values):
            if expected is not None:
                operation.expected = int(expected[len(seen)])
            operation.slots_in_call = len(slots)
            self._backend.perform(operation)
            seen.append(operation.before)
        return np.array(seen, self._request.dtype)

    def _operations(
        self, verb: Verb, site: Site, peer: int, slots: Slots, values: Values
    ) -> Iterator[Operation]:
        for index, value in zip(slots.tolist(), values.tolist()):  # noqa: B905  (strict is slow)
            operation = self._backend.operation(verb, site)
            operation.peer = peer
            operation.slot = self._slot(peer, index)
            operation.value = value
            yield operation

    def _slot(self, rank: int, index: int) -> Slot:
        slots, address = self._backend.heap.slots, (self._request.name, rank, index)
        if not (slot := slots.get(address)):
            slot = slots[address] = Slot(self._request, rank, index, int(self._initial[index]))
        return slot
