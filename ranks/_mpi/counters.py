"""Signals: one `Win.Allocate` over all ranks, touched only by MPI atomics.

Atomics exclude each other only within one window, so on-node peers get no short cut.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

from ranks._backend import Allocation, Array, Counters, Slots, Update, Values
from ranks._comparisons import COMPARISONS
from ranks._host.launcher import OPEN_MPI
from ranks._mpi.journal import Address, Journal
from ranks._mpi.link import Link
from ranks._mpi.memory import as_array, padded
from ranks._mpi.stuck import Unmet, Wait

# MPICH 5.0 leaks 128 bytes in each Accumulate to another rank, and none in Fetch_and_op. A call
# for each slot costs little for a few, and more slots come with rows that dwarf the leak.
_MOST_SINGLY = 16

# A compare-and-swap may meet an add on one slot. The standard's `accumulate_ops` has no value that
# allows that: its loosest is "same_op_no_op", and Open MPI refuses any other. So each library is
# told in its own words: MPICH, which operations must exclude each other; Open MPI, that it may not
# leave each one to the network's atomics alone.
_HINTS = {
    "accumulate_ops": "same_op_no_op",
    "which_accumulate_ops": "sum,replace,no_op,cswap",
    "acc_single_intrinsic": "false",
}

_DATATYPES = {
    "int8": MPI.INT8_T,
    "int16": MPI.INT16_T,
    "int32": MPI.INT32_T,
    "int64": MPI.INT64_T,
    "uint8": MPI.UINT8_T,
    "uint16": MPI.UINT16_T,
    "uint32": MPI.UINT32_T,
    "uint64": MPI.UINT64_T,
}


class AtomicCounters(Counters):
    """Creation is collective, and a barrier must follow it."""

    def __init__(self, link: Link, request: Allocation, journal: Journal) -> None:
        self._link = link
        self._journal = journal
        self._name = request.name
        self._rank = link.comm.rank
        self._dtype = request.dtype
        self._datatype = _DATATYPES[request.dtype.name]
        # Open MPI's vector code, used from 16 bytes up, saturates 8- and 16-bit sums.
        saturates = self._dtype.itemsize <= 2 and MPI.get_vendor()[0] == OPEN_MPI
        self._most_per_add = 15 // self._dtype.itemsize if saturates else request.shape[0]
        hints = MPI.Info.Create(_HINTS)
        window = MPI.Win.Allocate(padded(request.nbytes), self._dtype.itemsize, hints, link.comm)
        hints.Free()
        self._window = link.open(window, data=False)
        own = as_array(window.tomemory(), request)
        self._initial = np.broadcast_to(0 if request.fill is None else request.fill, request.shape)
        own[:] = self._initial
        window.Sync()

    def update(self, peer: int, update: Update, queue: int) -> None:
        values = self._wrapped(update.values)
        self._journal.note(update.op, peer, update.slots, values)
        self.send(peer, update.op, update.slots, values)

    def send(self, peer: int, op: str, slots: Slots, values: Array) -> None:
        """Issues an "add" or a "set" of values in the signal's dtype, which must not change."""
        self._link.release()
        if len(slots) > 1 and not (slots[1:] > slots[:-1]).all():
            slots, values = _merged(slots, values)
        if op == "set":
            self._accumulate(peer, slots, values, MPI.REPLACE)
            return
        # Adding zero reads and writes back, which could undo the owner's store.
        if np.count_nonzero(values) < len(values):
            slots, values = slots[values != 0], values[values != 0]
        if len(slots) > self._most_per_add:
            for start in range(0, len(slots), self._most_per_add):
                part = slice(start, start + self._most_per_add)
                self._accumulate(peer, slots[part], values[part], MPI.SUM)
        elif len(slots):
            self._accumulate(peer, slots, values, MPI.SUM)

    def fetch_add(self, peer: int, slots: Slots, values: Values) -> Array:
        self._link.poll()
        values, old = self._wrapped(values), np.empty(len(slots), self._dtype)
        if np.count_nonzero(values):
            self._journal.note("fetch_add", peer, slots, values)
        for i, slot in enumerate(slots.tolist()):
            op = MPI.SUM if values[i] else MPI.NO_OP
            self._window.Fetch_and_op(self._one(values, i), self._one(old, i), peer, slot, op)
        self._window.Flush(peer)
        self._link.acquire()
        return old

    def compare_swap(self, peer: int, slots: Slots, expected: Values, values: Values) -> Array:
        self._link.poll()
        wanted, values = self._wrapped(expected), self._wrapped(values)
        # No counter holds a value outside its dtype, so such a swap must change nothing.
        values = np.where(wanted == expected, values, wanted)
        old = np.empty(len(slots), self._dtype)
        for i, slot in enumerate(slots.tolist()):
            self._window.Compare_and_swap(
                self._one(values, i), self._one(wanted, i), self._one(old, i), peer, slot
            )
        self._window.Flush(peer)
        if np.count_nonzero(swapped := (old == wanted) & (old != values)):
            steps = values[swapped].astype(object) - old[swapped].astype(object)
            self._journal.note("compare_swap", peer, slots[swapped], steps)
        self._link.acquire()
        return old

    def read(self, slots: Slots) -> Array:
        self._link.poll()
        held = self.loader(slots)()
        self._link.acquire()
        return held

    def write(self, slots: Slots, values: Values) -> None:
        values = self._wrapped(values)
        self._journal.note("write", self._rank, slots, values)
        self.send(self._rank, "set", slots, values)
        self._window.Flush(self._rank)

    def wait(self, slots: Slots, cmp: str, values: Values) -> Array:
        load, compare = self.loader(slots), COMPARISONS[cmp]
        seen = np.empty(len(slots), self._dtype)
        unmet = np.ones(len(slots), bool)

        def ready() -> bool:
            np.copyto(seen, load(), where=unmet)  # a slot keeps the value that satisfied it
            np.logical_not(compare(seen, values), out=unmet)
            return not np.count_nonzero(unmet)

        def describe() -> Wait:
            return self._describe("wait", slots[unmet], cmp, values[unmet], seen[unmet])

        self._link.wait(ready, describe)
        self._journal.note_wait(slots)
        return seen

    def wait_any(self, slots: Slots, cmp: str, values: Values) -> Slots:
        load, compare = self.loader(slots), COMPARISONS[cmp]
        met = np.zeros(len(slots), bool)

        def ready() -> bool:
            met[:] = compare(load(), values)
            return bool(np.count_nonzero(met))

        self._link.wait(ready, lambda: self._describe("wait_any", slots, cmp, values, load()))
        observed = np.unique(slots[met])
        self._journal.note_wait(observed)
        return observed

    def loader(self, slots: Slots) -> Callable[[], Array]:
        """A function that loads own slots atomically. It reads their whole span in one call."""
        single = len(slots) == 1
        first = int(slots[0] if single else slots.min())
        span = np.empty(1 if single else int(slots.max()) - first + 1, self._dtype)
        offsets = None if single else slots - first
        window, rank = self._window, self._rank
        nothing, result = (None, 0, self._datatype), (span, self._datatype)
        target = (first, len(span), self._datatype)

        def load() -> Array:
            window.Get_accumulate(nothing, result, rank, target, MPI.NO_OP)
            window.Flush(rank)
            return span if offsets is None else span[offsets]

        return load

    def _accumulate(self, peer: int, slots: Slots, values: Array, op: MPI.Op) -> None:
        """Touches the named slots only, which must be ascending."""
        first, origin = int(slots[0]), (values, self._datatype)
        unused = None
        if peer != self._rank and len(slots) <= _MOST_SINGLY:
            unused = np.empty_like(values)
            for i, slot in enumerate(slots.tolist()):
                self._window.Fetch_and_op(
                    self._one(values, i), self._one(unused, i), peer, slot, op
                )
        elif int(slots[-1]) - first + 1 == len(slots):
            self._window.Accumulate(origin, peer, (first, len(slots), self._datatype), op)
        else:
            scattered = self._datatype.Create_indexed_block(1, slots.tolist()).Commit()
            self._window.Accumulate(origin, peer, (0, 1, scattered), op)
            scattered.Free()
        self._link.issued(self._window, (values, unused), values.nbytes)

    def _wrapped(self, values: Values) -> Array:
        """A copy in the signal's dtype."""
        if values.dtype.hasobject:
            values = (values % (1 << 64)).astype(np.uint64)
        return values.astype(self._dtype, order="C")

    def _one(self, values: Array, index: int) -> tuple[Any, MPI.Datatype]:
        return values[index : index + 1], self._datatype

    def _describe(self, verb: str, slots: Slots, cmp: str, wanted: Values, held: Array) -> Wait:
        rows = np.stack([slots, wanted, held, self._initial[slots]], axis=1, dtype=object).tolist()
        unmet = (Unmet(Address(self._name, self._rank, slot), cmp, *rest) for slot, *rest in rows)
        return Wait(verb, self._journal.site(), tuple(unmet))


def _merged(slots: Slots, values: Array) -> tuple[Slots, Array]:
    """Sorts the slots and sums the values of repeats, which one MPI call may not name."""
    order = slots.argsort()
    slots, is_first = slots[order], np.ones(len(slots), bool)
    np.not_equal(slots[1:], slots[:-1], out=is_first[1:])
    (firsts,) = is_first.nonzero()
    return slots[firsts], np.add.reduceat(values[order], firsts, dtype=values.dtype)
