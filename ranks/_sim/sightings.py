"""What an actor has loaded atomically since its last `idle`, and so what would be news to it."""

from typing import NamedTuple

import numpy as np

from ranks._backend import Array
from ranks._region import Region
from ranks._sim.listener import Ordering
from ranks._sim.operation import Batch, Buffer, Location, Operation, Slot
from ranks._sim.pages import untouched

_MOST_COPIES = 20_000  # no run that a proof follows has more


class _Elements(NamedTuple):
    loaded: Array  # a mask over a flat window
    values: Array


class Sightings:
    def __init__(self) -> None:
        self.is_outdated = False  # whether it has seen two values in one place
        # Its copies from signals: the checker's mark of each landing, and the copy's own batch.
        self.copies: dict[Operation, tuple[object, Batch]] = {}
        self._copies_kept = 0  # when the complete ones were last forgotten
        self._slots: dict[Slot, int] = {}
        self._windows: dict[Buffer, _Elements] = {}

    def __bool__(self) -> bool:
        return bool(self._slots or self._windows or self.copies)

    def forget_complete_copies(self, actor: int, ordering: Ordering) -> None:
        copies = self.copies.items()
        self.copies = {op: (mark, b) for op, (mark, b) in copies if not ordering.knows(actor, mark)}

    def forget_copies_now_and_then(self, actor: int, ordering: Ordering) -> None:
        if len(self.copies) > 2 * self._copies_kept:
            self.forget_complete_copies(actor, ordering)
            if len(self.copies) > _MOST_COPIES:
                self._forget_overtaken_copies()
            self._copies_kept = len(self.copies)

    def saw_slot(self, slot: Slot, value: int) -> None:
        if self._slots.setdefault(slot, value) != value:
            self.is_outdated = True

    def saw_elements(self, buffer: Buffer, region: Region) -> None:
        if buffer not in self._windows:
            loaded = untouched(buffer.shape, bool)
            self._windows[buffer] = _Elements(loaded, untouched(buffer.shape, buffer.array.dtype))
        loaded, values = self._windows[buffer]
        again = region.row_numbers()[loaded[region.rows]]
        self.is_outdated |= values[again].tobytes() != buffer.array[again].tobytes()
        loaded[region.rows], values[region.rows] = True, buffer.array[region.rows]

    def watched(self) -> tuple[tuple[Location, Region | None], ...]:
        regions = {b: Region.of(np.flatnonzero(each.loaded)) for b, each in self._windows.items()}
        return (*((slot, None) for slot in self._slots), *regions.items())

    def has_news(self) -> bool:
        return any(slot.value != seen for slot, seen in self._slots.items()) or any(
            buffer.array[loaded].tobytes() != values[loaded].tobytes()
            for buffer, (loaded, values) in self._windows.items()
        )

    def _forget_overtaken_copies(self) -> None:
        """A flag or a quiet that completes a copy completes those before it on its route too."""
        last = {(op.queue, op.peer, op.locations): op for op in self.copies}
        self.copies = {
            op: each
            for op, each in self.copies.items()
            if op.time < 0 or op is last[op.queue, op.peer, op.locations]
        }
