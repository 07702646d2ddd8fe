"""Atomic counters that every rank can update."""

from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ranks._arguments import (
    Positions,
    flat_positions,
    peer_number,
    require_distinct,
    signal_values,
    whole_number,
)
from ranks._backend import COMPARISONS, Allocation, Array, Backend, Slots, Update

_Many = slice | range | list[int] | NDArray[np.integer[Any]]


class Signal:
    """Integer counters on every rank. Made by `Rank.signal`.

    A `slot` is an int, a slice or an integer array; an int gives an int back, the others an
    array. A call on several slots is one operation for each. Values broadcast.
    """

    def __init__(self, backend: Backend, request: Allocation) -> None:
        self.name = request.name
        self.slots = request.shape[0]
        self.dtype = request.dtype
        self._label = f"signal {self.name!r}"
        self._size = len(backend.nodes)
        self._counters = backend.signal(request)

    def __repr__(self) -> str:
        return f"Signal({self.name!r}, {self.slots}, {self.dtype})"

    def add(self, peer: int, slot: Positions, value: ArrayLike = 1, *, queue: int = 0) -> None:
        """Issues an atomic add, which lands later. A repeated slot adds each time."""
        self._issue(peer, self._update("add", slot, value), queue)

    def set(self, peer: int, slot: Positions, value: ArrayLike, *, queue: int = 0) -> None:
        """Issues an atomic store, which lands later."""
        self._issue(peer, self._update("set", slot, value), queue)

    @overload
    def fetch_add(self, peer: int, slot: int, value: ArrayLike) -> int: ...
    @overload
    def fetch_add(self, peer: int, slot: _Many, value: ArrayLike) -> Array: ...
    def fetch_add(self, peer: int, slot: Positions, value: ArrayLike) -> int | Array:
        """Adds at once and returns the old value. No fence orders it after a put; `quiet` does."""
        peer = peer_number(peer, self._size)
        slots, shape = self._slots(slot)
        values = signal_values(value, shape, self._label)
        if not slots.size:
            return np.empty(shape, self.dtype)
        return _shaped(self._counters.fetch_add(peer, slots, values), shape)

    @overload
    def compare_swap(self, peer: int, slot: int, expected: ArrayLike, value: ArrayLike) -> int: ...
    @overload
    def compare_swap(
        self, peer: int, slot: _Many, expected: ArrayLike, value: ArrayLike
    ) -> Array: ...
    def compare_swap(
        self, peer: int, slot: Positions, expected: ArrayLike, value: ArrayLike
    ) -> int | Array:
        """Stores `value` if the counter holds `expected`, at once. Returns the old value."""
        peer = peer_number(peer, self._size)
        slots, shape = self._slots(slot)
        wanted = signal_values(expected, shape, self._label)
        values = signal_values(value, shape, self._label)
        if not slots.size:
            return np.empty(shape, self.dtype)
        return _shaped(self._counters.compare_swap(peer, slots, wanted, values), shape)

    @overload
    def read(self, slot: int) -> int: ...
    @overload
    def read(self, slot: _Many) -> Array: ...
    def read(self, slot: Positions) -> int | Array:
        """An atomic load of this rank's own counter, for polling."""
        slots, shape = self._slots(slot)
        if not slots.size:
            return np.empty(shape, self.dtype)
        return _shaped(self._counters.read(slots), shape)

    def write(self, slot: Positions, value: ArrayLike) -> None:
        """A plain store to this rank's own counter, for clearing. It can erase a late update."""
        update = self._update("set", slot, value)
        if update:
            self._counters.write(update.slots, update.values)

    @overload
    def wait(self, slot: int, cmp: str, value: ArrayLike) -> int: ...
    @overload
    def wait(self, slot: _Many, cmp: str, value: ArrayLike) -> Array: ...
    def wait(self, slot: Positions, cmp: str, value: ArrayLike) -> int | Array:
        """Blocks until each of this rank's slots has compared true, and returns what it saw."""
        slots, shape = self._slots(slot)
        values = signal_values(value, shape, self._label)
        _require_comparison(cmp)
        if not slots.size:
            return np.empty(shape, self.dtype)
        return _shaped(self._counters.wait(slots, cmp, values), shape)

    def wait_any(self, slots: Positions, cmp: str, value: ArrayLike) -> NDArray[np.intp]:
        """Blocks until a slot compares true. Returns those that do, and observes only those."""
        numbers, shape = self._slots(slots)
        values = signal_values(value, shape, self._label)
        _require_comparison(cmp)
        return self._counters.wait_any(numbers, cmp, values) if numbers.size else numbers

    def _slots(self, slot: Positions) -> tuple[Slots, tuple[int, ...]]:
        if type(slot) is int and 0 <= slot < self.slots:
            return np.array((slot,), np.intp), ()
        return flat_positions(slot, self.slots, "slot", self._label)

    def _update(
        self, op: Literal["add", "set"], slot: Positions, value: ArrayLike
    ) -> Update | None:
        slots, shape = self._slots(slot)
        if op == "set":
            require_distinct(slots, "slot", self._label)
        values = signal_values(value, shape, self._label)
        return Update(self._counters, op, slots, values) if slots.size else None

    def _issue(self, peer: int, update: Update | None, queue: int) -> None:
        peer, queue = peer_number(peer, self._size), whole_number("queue", queue)
        if update:
            self._counters.update(peer, update, queue)


def _shaped(values: Array, shape: tuple[int, ...]) -> int | Array:
    return values.reshape(shape) if shape else int(values[0])


def _require_comparison(cmp: str) -> None:
    if not isinstance(cmp, str) or cmp not in COMPARISONS:
        raise ValueError(f"cmp is {cmp!r}, but it must be one of {', '.join(COMPARISONS)}")
