"""Calls on windows and signals, with their costs.

A put arrives as a whole, so it is one operation here even where its window has `atomic_bytes`.
"""

import numpy as np

from ranks._backend import Area, Array, Formula, Loan, Slots, Update, Values
from ranks._clock.packing import PackedBuffer, Packing
from ranks._clock.process import TimedProcess
from ranks._region import Payload, Region
from ranks._sim.memory import SimCounters, SimMemory, bind
from ranks._sim.operation import Buffer, Operation
from ranks._sim.verbs import Verb
from ranks._threads import Queue


class TimedMemory(SimMemory):
    _process: TimedProcess

    def __init__(self, process: TimedProcess, buffers: dict[int, Buffer]) -> None:
        super().__init__(process, buffers)
        own = self._own
        self._packing: Packing | None = own.packing if isinstance(own, PackedBuffer) else None
        self._dtype = own.request.dtype

    def fetch(self, peer: int, region: Region) -> Array:
        process, (buffer, part) = self._process, self.part(peer, region)
        site, data = process.enter(), np.empty(part.block, self._dtype)
        call = process.call(f"get {buffer.name}", site, peer, self.size_of(region))
        process.ask(call)
        load = self._access("load", site, buffer, part, data)
        load.call = "read" if peer == load.rank else "get"
        process.perform(load)
        process.await_answer(call)
        return self._packing.unpack(data, region) if self._packing else data

    def load(self, peer: int, region: Region, out: Array) -> None:
        out[...] = self.fetch(peer, region)

    def view(self, region: Region) -> Array | None:
        if not self._packing or self._packing.per_row:
            return None
        return np.broadcast_to(np.zeros(region.block[1:], self._dtype), region.block)

    def lend(self, region: Region, rows: Array) -> Loan:
        return Loan()  # there is no checker to tell how long the read lasts

    def store(self, region: Region, payload: Payload) -> None:
        process = self._process
        site, data = process.enter(), self._kept(payload, region)
        store = self._access("store", site, *self.part(process.rank, region), data)
        store.call = "write"
        process.perform(store)

    def put(
        self, peer: int, region: Region, payload: Payload, queue: Queue, then: Update | None
    ) -> None:
        site, data = self._process.enter(), self._kept(payload, region)
        put = self._access("put", site, *self.part(peer, region), data)
        self._send(put, "put_signal" if then else "put", peer, self.size_of(region), queue, then)

    def copy(
        self, call: str, peer: int, region: Region, data: Formula, queue: Queue, then: Update | None
    ) -> None:
        site, (buffer, part) = self._process.enter(), self.part(peer, region)
        sources = bind(data, buffer)
        copy = self._access("copy_signal" if sources.slots else "copy", site, buffer, part, None)
        copy.sources = sources
        copy.selection = self._packing.selection(region) if self._packing else None
        copy.is_private &= sources.are_private
        size = self.size_of(region)
        if afar := next((each for each in data.sources if each.peer != copy.rank), None):
            peer, size = afar.peer, 0  # a signal has no bytes
            if isinstance(afar, Area):
                assert isinstance(afar.memory, TimedMemory)
                size = afar.memory.size_of(afar.region)
        self._send(copy, call, peer, size, queue, then)

    def part(self, peer: int, region: Region) -> tuple[Buffer, Region]:
        return self._buffers[peer], self._packing.part(region) if self._packing else region

    def contents(self, buffer: Buffer, part: Region, region: Region) -> Array:
        if not self._packing:
            return super().contents(buffer, part, region)
        return self._packing.unpack(buffer.array[part.rows], region).reshape(region.shape)

    def size_of(self, region: Region) -> int:
        return region.size * self._dtype.itemsize

    def _kept(self, payload: Payload, region: Region) -> Array:
        if not self._packing:
            return payload.snapshot()
        if not self._packing.per_row:
            return np.empty(0, self._dtype)
        data = payload.data if payload.take is None else payload.data[payload.take]
        return data.reshape(len(data), -1)[:, self._packing.columns(region)].reshape(-1)

    def _send(
        self, store: Operation, name: str, peer: int, size: int, queue: Queue, then: Update | None
    ) -> None:
        process = self._process
        call = process.call(f"{name} {store.buffer.name}", store.site, peer, size)
        process.transfer(store, queue, call, fetches=peer != store.peer)
        self._issue([store], name, queue, then)


class TimedCounters(SimCounters):
    _process: TimedProcess

    def _in_turn(
        self, verb: Verb, peer: int, slots: Slots, values: Values, expected: Values | None = None
    ) -> Array:
        """A call on a peer's slots is one round trip, however many they are."""
        process = self._process
        if peer == process.rank:
            return super()._in_turn(verb, peer, slots, values, expected)
        call = process.call(f"{verb} {self._request.name}", process.enter(), peer)
        process.machine.calls -= 1  # it is entered once more below
        process.ask(call)
        seen = super()._in_turn(verb, peer, slots, values, expected)
        process.await_answer(call)
        return seen
