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
from ranks._backend import Allocation, Array, Backend, Slots, Update
from ranks._comparisons import COMPARISONS

_Many = slice | range | list[int] | NDArray[np.integer[Any]]


class Signal:
    """Integer counters that exist on every rank. `Rank.signal` makes them.

    A `slot` argument is an int, a slice or an integer array. A method that returns values returns
    an int for an int, and an array otherwise. A call on several slots makes one operation for
    each, and its values are broadcast to the slots. A `cmp` argument is one of "==", "!=", "<",
    "<=", ">" and ">=", with the counter on the left.

    To observe a slot is to learn of the updates that made its value. Whatever was ordered before
    those updates is then ordered before this rank's next step.

    Attributes:
        name: The name that it was allocated with.
        slots: The number of counters on each rank.
        dtype: The integer type of the counters.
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
        """Issues an atomic add to the peer's counter, which lands later.

        A slot that is named several times is added to each time.
        """
        self._issue(peer, self._update("add", slot, value), queue)

    def set(self, peer: int, slot: Positions, value: ArrayLike, *, queue: int = 0) -> None:
        """Issues an atomic store to the peer's counter, which lands later."""
        self._issue(peer, self._update("set", slot, value), queue)

    @overload
    def fetch_add(self, peer: int, slot: int, value: ArrayLike) -> int: ...
    @overload
    def fetch_add(self, peer: int, slot: _Many, value: ArrayLike) -> Array: ...
    def fetch_add(self, peer: int, slot: Positions, value: ArrayLike) -> int | Array:
        """Adds to the peer's counter at once, observes it, and returns its old value.

        A fence does not order this call after an earlier put. Call `quiet` for that.
        """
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
        """Stores `value` in the peer's counter at once, if that holds `expected`.

        Either way, it observes the counter and returns its old value.
        """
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
        """Loads this rank's own counter atomically, observes it, and returns its value."""
        slots, shape = self._slots(slot)
        if not slots.size:
            return np.empty(shape, self.dtype)
        return _shaped(self._counters.read(slots), shape)

    def write(self, slot: Positions, value: ArrayLike) -> None:
        """Stores to this rank's own counter at once, usually to clear it.

        The store is not atomic, so it can erase an update that is still on its way.
        """
        update = self._update("set", slot, value)
        if update:
            self._counters.write(update.slots, update.values)

    @overload
    def wait(self, slot: int, cmp: str, value: ArrayLike) -> int: ...
    @overload
    def wait(self, slot: _Many, cmp: str, value: ArrayLike) -> Array: ...
    def wait(self, slot: Positions, cmp: str, value: ArrayLike) -> int | Array:
        """Blocks until each of these slots on this rank has compared true with `value`.

        Each slot is awaited on its own, so they need not all compare true at the same moment.
        It observes the slots, and returns the value that satisfied each.
        """
        slots, shape = self._slots(slot)
        values = signal_values(value, shape, self._label)
        _require_comparison(cmp)
        if not slots.size:
            return np.empty(shape, self.dtype)
        return _shaped(self._counters.wait(slots, cmp, values), shape)

    def wait_any(self, slots: Positions, cmp: str, value: ArrayLike) -> NDArray[np.intp]:
        """Blocks until at least one of these slots on this rank compares true with `value`.

        It returns the numbers of those that do, in ascending order, and observes only those.
        """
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
