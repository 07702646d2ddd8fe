"""The window in which a fused matmul's slices arrive, and the signals that announce them."""

from itertools import groupby

import numpy as np
from numpy.typing import DTypeLike

import quant
import ranks
from moecomm._arrays import Array
from moecomm._errors import InputError, shown
from moecomm._fused.tiling import shifted

# Calls take turns on two halves, and need no acknowledgement. A rank can begin call c + 2 only with
# every peer's slices of call c + 1, which a peer sends after it has read all of call c.
_HALVES = 2


class Inbox:
    """Holds the same number of rows from each rank. The first call allocates it."""

    def __init__(self, rank: ranks.Rank, name: str) -> None:
        if not isinstance(name, str):
            raise InputError(f"name is {shown(name)}, but it must be a string")
        try:
            rank.signal(name, 0)  # holds nothing, but shows at once if the name is taken
        except ValueError as error:
            raise InputError(error) from None
        self._rank, self._name = rank, name
        self._form: str | None = None
        self._attempts = 0
        self.calls = 0

    def begin_call(
        self, form: str, schedule: quant.MatmulPlan, width: int, dtype: DTypeLike
    ) -> None:
        """`form` tells in words what the rows are. It must be the same on all ranks and calls."""
        if self._form is None:
            self._slices = [part.rows for part in schedule.slices]
            self._require_agreement(form)
            self._allocate(width, dtype)
            self._form = form
        elif form != self._form:
            raise InputError(
                f"{form}, but the window of {self._name!r} was made when {self._form}: "
                "make another operator, with another name"
            )
        self._turn, self._half = divmod(self.calls, _HALVES)
        self.calls += 1

    def send(self, peer: int, number: int, rows: Array | ranks.Place, pipe: ranks.Pipe) -> None:
        """Issues this rank's slice `number`, with a signal that follows it."""
        me = self._rank.id
        where, slot = self._where(me, self._slices[number]), self._slot(me, number)
        self._window.put_signal(peer, where, rows, self._arrived, slot, queue=pipe)

    def keep(self, rows: Array) -> None:
        """Stores this rank's own rows, which need no signal."""
        self._window.write(self._where(self._rank.id, slice(0, self._rows)), rows)

    def wait(self, source: int, number: int) -> None:
        self._arrived.wait(self._slot(source, number), ">", self._turn)

    def read(self, rows: slice) -> Array:
        """`rows` counts through all ranks' rows, in rank order."""
        return self._window.read(self._where(0, rows))

    def _where(self, source: int, rows: slice) -> slice:
        return shifted(rows, (self._half * self._rank.size + source) * self._rows)

    def _slot(self, source: int, number: int) -> int:
        return (self._half * self._rank.size + source) * len(self._slices) + number

    def _allocate(self, width: int, dtype: DTypeLike) -> None:
        rank, blocks = self._rank, _HALVES * self._rank.size
        self._rows = self._slices[-1].stop
        self._window = rank.window(f"{self._name}.inbox", (blocks * self._rows, width), dtype)
        self._arrived = rank.signal(f"{self._name}.arrived", blocks * len(self._slices), np.int64)

    def _require_agreement(self, form: str) -> None:
        """Collective, by an allocation that holds nothing and whose name says everything."""
        heights = (rows.stop - rows.start for rows in self._slices)
        slices = " + ".join(f"{len(list(alike))} x {height}" for height, alike in groupby(heights))
        self._attempts += 1  # a name is used up even if the ranks disagree
        label = f"{self._name}.attempt{self._attempts}: "
        try:
            self._rank.signal(f"{label}{form}, in slices of {slices} rows", 0)
        except ranks.MismatchError as mismatch:
            first, *_ = told = [name.removeprefix(label) for name in mismatch.names]
            other = next((rank for rank, each in enumerate(told) if each != first), None)
            if other is None or not all(name.startswith(label) for name in mismatch.names):
                raise  # some rank is not calling this operator at all
            raise InputError(
                f"on rank 0 {first}, but on rank {other} {told[other]}: make them the same"
            ) from None


def peers_in_turn(rank: ranks.Rank) -> list[int]:
    """Each rank starts with its right neighbour, so that all do not send to one at once."""
    return [(rank.id + distance) % rank.size for distance in range(1, rank.size)]
