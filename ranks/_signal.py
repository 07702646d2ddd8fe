"""Atomic counters that every rank can update."""

from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ranks._arguments import (
    Positions,
    flat_positions,
    one_value,
    require_comparison,
    require_distinct,
    seconds,
    signal_values,
)
from ranks._backend import Allocation, Array, Cells, Counters, Slots, Update
from ranks._findings import Timeout
from ranks._place import Place, signal_formula
from ranks._scope import Scope
from ranks._threads import Pipe
from ranks._wording import numbered

_Many = slice | range | list[int] | NDArray[np.integer[Any]]


class Signal:
    """Integer counters that exist on every rank. `Rank.signal` makes them.

    A `slot` argument is an int, a slice or an integer array. A method that returns values returns
    an int for an int, and an array otherwise. A call on several slots makes one operation for
    each, and its values are broadcast to the slots. A `cmp` argument is one of "==", "!=", "<",
    "<=", ">" and ">=", with the counter on the left. The `value` of an `add` or a `set` may be a
    `Place` on this rank, which is then read when the update lands.

    To observe a slot is to learn of the updates that made its value. Whatever was ordered before
    those updates is then ordered before this rank's next step.

    Attributes:
        name: The name that it was allocated with.
        slots: The number of counters on each rank.
        dtype: The integer type of the counters.
    """

    def __init__(self, scope: Scope, request: Allocation, counters: Counters) -> None:
        self.name = request.name
        self.slots = request.shape[0]
        self.dtype = request.dtype
        self._label = f"signal {self.name!r}"
        self._scope = scope
        self._counters = counters

    def __repr__(self) -> str:
        return f"Signal({self.name!r}, {self.slots}, {self.dtype})"

    def at(self, slot: Positions, *, peer: int | None = None) -> Place:
        """Names slots on a rank, by default this one, as a source for `Rank.copy`.

        The copy loads them atomically when it lands, and only what follows that observes them.
        """
        cells = Cells(self._counters, self._rank_of(peer), *self._slots(slot))
        return Place(self._scope.backend, self._label, self.dtype, cells)

    def add(
        self, peer: int, slot: Positions, value: ArrayLike | Place = 1, *, queue: int | Pipe = 0
    ) -> None:
        """Issues an atomic add to the peer's counter, which lands later.

        A slot that is named several times is added to each time.
        """
        self._issue(peer, self._update("add", slot, value), queue)

    def set(
        self, peer: int, slot: Positions, value: ArrayLike | Place, *, queue: int | Pipe = 0
    ) -> None:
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
        peer = self._scope.peer(peer)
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
        peer = self._scope.peer(peer)
        slots, shape = self._slots(slot)
        wanted = signal_values(expected, shape, self._label)
        values = signal_values(value, shape, self._label)
        if not slots.size:
            return np.empty(shape, self.dtype)
        return _shaped(self._counters.compare_swap(peer, slots, wanted, values), shape)

    @overload
    def read(self, slot: int, *, peer: int | None = None) -> int: ...
    @overload
    def read(self, slot: _Many, *, peer: int | None = None) -> Array: ...
    def read(self, slot: Positions, *, peer: int | None = None) -> int | Array:
        """Loads a counter atomically and at once, observes it, and returns its value.

        It is this rank's own counter, unless `peer` is given.
        """
        owner = self._rank_of(peer)
        slots, shape = self._slots(slot)
        if not slots.size:
            return np.empty(shape, self.dtype)
        return _shaped(self._counters.read(owner, slots), shape)

    def write(self, slot: Positions, value: ArrayLike) -> None:
        """Stores to this rank's own counter at once, usually to clear it.

        The store is not atomic, so it can erase an update that is still on its way.
        """
        slots, shape = self._slots(slot)
        require_distinct(slots, "slot", self._label)
        values = signal_values(value, shape, self._label)
        if slots.size:
            self._counters.write(slots, values)

    @overload
    def wait(self, slot: int, cmp: str, value: ArrayLike, timeout: float | None = None) -> int: ...
    @overload
    def wait(
        self, slot: _Many, cmp: str, value: ArrayLike, timeout: float | None = None
    ) -> Array: ...
    def wait(
        self, slot: Positions, cmp: str, value: ArrayLike, timeout: float | None = None
    ) -> int | Array:
        """Blocks until each of these slots on this rank has compared true with `value`.

        Each slot is awaited on its own, so they need not all compare true at the same moment.
        It observes the slots, and returns the value that satisfied each.

        Raises:
            Timeout: `timeout` seconds have passed. It has observed only the slots that it had met.
        """
        slots, shape = self._slots(slot)
        values, limit = signal_values(value, shape, self._label), seconds(timeout)
        require_comparison(cmp)
        if not slots.size:
            return np.empty(shape, self.dtype)
        if (seen := self._counters.wait(slots, cmp, values, limit)) is None:
            raise self._timed_out(slots, limit)
        return _shaped(seen, shape)

    def wait_any(
        self, slots: Positions, cmp: str, value: ArrayLike, timeout: float | None = None
    ) -> NDArray[np.intp]:
        """Blocks until at least one of these slots on this rank compares true with `value`.

        It returns the numbers of those that do, in ascending order, and observes only those.

        Raises:
            Timeout: `timeout` seconds have passed.
        """
        numbers, shape = self._slots(slots)
        values, limit = signal_values(value, shape, self._label), seconds(timeout)
        require_comparison(cmp)
        if not numbers.size:
            return numbers
        if (met := self._counters.wait_any(numbers, cmp, values, limit)) is None:
            raise self._timed_out(numbers, limit)
        return met

    def _timed_out(self, slots: Slots, timeout: float | None) -> Timeout:
        awaited = numbered("slot", slots.tolist())
        return Timeout(f"the wait for {awaited} of {self._label} timed out after {timeout:g} s")

    def _rank_of(self, peer: int | None) -> int:
        return self._scope.backend.rank if peer is None else self._scope.peer(peer)

    def _slots(self, slot: Positions) -> tuple[Slots, tuple[int, ...]]:
        if type(slot) is int and 0 <= slot < self.slots:
            return one_value(slot), ()
        return flat_positions(slot, self.slots, "slot", self._label)

    def _update(
        self, op: Literal["add", "set"], slot: Positions, value: ArrayLike | Place
    ) -> Update | None:
        if (
            type(slot) is int
            and type(value) is int
            and 0 <= slot < self.slots
            and abs(value) < 2**63
        ):
            return Update(self._counters, op, one_value(slot), one_value(value))  # needs no checks
        slots, shape = self._slots(slot)
        if op == "set":
            require_distinct(slots, "slot", self._label)
        values = (
            signal_formula(self._scope.backend, value, shape, self._label)
            if isinstance(value, Place)
            else signal_values(value, shape, self._label)
        )
        return Update(self._counters, op, slots, values) if slots.size else None

    def _issue(self, peer: int, update: Update | None, queue: int | Pipe) -> None:
        peer, queue = self._scope.peer(peer), self._scope.queue(queue)
        if update:
            self._counters.update(peer, update, queue)


def _shaped(values: Array, shape: tuple[int, ...]) -> int | Array:
    return values.reshape(shape) if shape else int(values[0])
