"""Polls and waits on a window with `atomic_bytes`."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from ranks._backend import Array, Slots
from ranks._comparisons import COMPARISONS
from ranks._deadlock import wanted_elements
from ranks._process.plain import PlainMemory
from ranks._process.stuck import Wait
from ranks._region import Region


class PolledMemory(PlainMemory):
    """A backend mixes this into its window, and makes each whole put appear at once."""

    name: str

    def scatter(self, peers: Slots, rows: Slots, data: Array) -> bool:
        return False

    def poll(self, region: Region) -> Array:
        self._link.poll()
        positions = self._positions(region)
        seen = self.loader(self._rank, positions)()
        self._link.sightings.note(self, self._rank, positions, seen)
        return seen.reshape(region.block)

    def wait(self, region: Region, cmp: str, values: Array, timeout: float | None) -> Array | None:
        positions = self._positions(region)
        load, compare = self.loader(self._rank, positions), COMPARISONS[cmp]
        seen = values

        def ready() -> bool:
            nonlocal seen
            seen = load().reshape(region.block)
            return bool(compare(seen, values).all())

        def describe() -> Wait:
            elements = wanted_elements(region.row_numbers().tolist(), cmp, values)
            return Wait("wait", window=self.name, elements=elements)

        if not self._link.wait(ready, describe, timeout):
            return None
        self._link.sightings.note(self, self._rank, positions, seen)
        return seen

    def loader(self, peer: int, positions: Slots) -> Callable[[], Array]:
        """A function that loads these of this rank's own elements, all at one moment."""
        # As raw bytes, since a copy of records may leave out their padding.
        elements = self._own.reshape(-1).view(f"V{self._own.itemsize}")
        return lambda: self._undisturbed(lambda: elements[positions]).view(self._own.dtype)

    @abstractmethod
    def _undisturbed(self, load: Callable[[], Array]) -> Array:
        """Loads from this rank's own copy while nobody stores to it."""

    def _positions(self, region: Region) -> Slots:
        """The region's elements, counted in C order from the window's first."""
        positions = region.row_numbers()
        for part, extent in zip(region.columns, self._own.shape[1:], strict=True):
            columns = np.arange(part.start, part.stop, part.step)
            positions = np.add.outer(positions * extent, columns).reshape(-1)
        return positions
