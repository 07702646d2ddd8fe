"""Integers on every member of a team: one `Win.Allocate`, touched only by MPI atomics.

Atomics exclude each other only within one window, so on-node peers get no short cut.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

from ranks._backend import Allocation, Array, Slots
from ranks._host.launcher import OPEN_MPI
from ranks._mpi.group import Group
from ranks._mpi.link import MpiLink
from ranks._mpi.segments import as_array, padded

# A compare-and-swap may meet an add on one slot. The standard's `accumulate_ops` has no value that
# allows that: its loosest is "same_op_no_op", and Open MPI refuses any other. So each library is
# told in its own words: MPICH, which operations must exclude each other; Open MPI, that it may not
# leave each one to the network's atomics alone.
_HINTS = {
    "accumulate_ops": "same_op_no_op",
    "which_accumulate_ops": "sum,replace,no_op,cswap",
    "acc_single_intrinsic": "false",
}

# By size in bytes. A sum that wraps has the same bits with or without a sign, and MPICH leaks 128
# bytes in each Accumulate of a signed type to another rank of the node: only signed types go
# through its `typerep_op_unpack`, which does not free its `yaksa_info_t`.
_UNSIGNED = {1: MPI.UINT8_T, 2: MPI.UINT16_T, 4: MPI.UINT32_T, 8: MPI.UINT64_T}


class MpiAtomics:
    """Creation is collective, and a barrier must follow it."""

    def __init__(self, link: MpiLink, group: Group, request: Allocation) -> None:
        self._link = link
        self._targets = group.positions
        self._own = group.comm.rank
        self._dtype = request.dtype
        self._datatype = _UNSIGNED[request.dtype.itemsize]
        # Open MPI's vector code, used from 16 bytes up, saturates 8- and 16-bit sums.
        saturates = self._dtype.itemsize <= 2 and MPI.get_vendor()[0] == OPEN_MPI
        self._most_per_add = 15 // self._dtype.itemsize if saturates else request.shape[0]
        hints = MPI.Info.Create(_HINTS)
        window = MPI.Win.Allocate(padded(request.nbytes), self._dtype.itemsize, hints, group.comm)
        hints.Free()
        self._window = link.open(window, data=False)
        as_array(window.tomemory(), request)[:] = 0 if request.fill is None else request.fill
        window.Sync()

    @classmethod
    def zeros(cls, link: MpiLink, group: Group, slots: int) -> "MpiAtomics":
        """Counters of int64 for the backend's own use."""
        return cls(link, group, Allocation("signal", "", (slots,), np.dtype(np.int64), None))

    def send(self, peer: int, op: str, slots: Slots, values: Array) -> None:
        self._link.release()
        target = self._targets[peer]
        if len(slots) > 1 and not (slots[1:] > slots[:-1]).all():
            slots, values = _merged(slots, values)
        if op == "set":
            self._accumulate(target, slots, values, MPI.REPLACE)
            return
        # Adding zero reads and writes back, which could undo the owner's store.
        if np.count_nonzero(values) < len(values):
            slots, values = slots[values != 0], values[values != 0]
        if len(slots) > self._most_per_add:
            for start in range(0, len(slots), self._most_per_add):
                part = slice(start, start + self._most_per_add)
                self._accumulate(target, slots[part], values[part], MPI.SUM)
        elif len(slots):
            self._accumulate(target, slots, values, MPI.SUM)

    def store(self, slots: Slots, values: Array) -> None:
        self.send(self._link.rank, "set", slots, values)
        self._window.Flush(self._own)

    def fetch_add(self, peer: int, slots: Slots, values: Array) -> Array:
        target, old = self._targets[peer], np.empty(len(slots), self._dtype)
        for i, slot in enumerate(slots.tolist()):
            op = MPI.SUM if values[i] else MPI.NO_OP
            self._window.Fetch_and_op(self._one(values, i), self._one(old, i), target, slot, op)
        self._window.Flush(target)
        return old

    def fetch_add_one(self, peer: int, slot: int, value: int) -> int:
        return int(self.fetch_add(peer, np.array([slot]), np.array([value], self._dtype))[0])

    def compare_swap(self, peer: int, slots: Slots, wanted: Array, values: Array) -> Array:
        target, old = self._targets[peer], np.empty(len(slots), self._dtype)
        for i, slot in enumerate(slots.tolist()):
            self._window.Compare_and_swap(
                self._one(values, i), self._one(wanted, i), self._one(old, i), target, slot
            )
        self._window.Flush(target)
        return old

    def loader(self, peer: int, slots: Slots) -> Callable[[], Array]:
        """A function that loads slots atomically. It reads their whole span in one call."""
        single = len(slots) == 1
        first = int(slots[0] if single else slots.min())
        span = np.empty(1 if single else int(slots.max()) - first + 1, self._dtype)
        offsets = None if single else slots - first
        window, target = self._window, self._targets[peer]
        nothing, result = (None, 0, self._datatype), (span, self._datatype)
        layout = (first, len(span), self._datatype)

        def load() -> Array:
            window.Get_accumulate(nothing, result, target, layout, MPI.NO_OP)
            window.Flush(target)
            return span if offsets is None else span[offsets]

        return load

    def _accumulate(self, target: int, slots: Slots, values: Array, op: MPI.Op) -> None:
        """Touches the named slots only, which must be ascending."""
        first, origin = int(slots[0]), (values, self._datatype)
        if int(slots[-1]) - first + 1 == len(slots):
            self._window.Accumulate(origin, target, (first, len(slots), self._datatype), op)
        else:
            scattered = self._datatype.Create_indexed_block(1, slots.tolist()).Commit()
            self._window.Accumulate(origin, target, (0, 1, scattered), op)
            scattered.Free()
        self._link.issued(self._window, values, values.nbytes)

    def _one(self, values: Array, index: int) -> tuple[Any, MPI.Datatype]:
        return values[index : index + 1], self._datatype


def _merged(slots: Slots, values: Array) -> tuple[Slots, Array]:
    """Sorts the slots and sums the values of repeats, which one MPI call may not name."""
    order = slots.argsort()
    slots, is_first = slots[order], np.ones(len(slots), bool)
    np.not_equal(slots[1:], slots[:-1], out=is_first[1:])
    (firsts,) = is_first.nonzero()
    return slots[firsts], np.add.reduceat(values[order], firsts, dtype=values.dtype)
