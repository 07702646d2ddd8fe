"""Windows with `atomic_bytes`. A whole put appears at once here, so no unit can be torn."""

from collections.abc import Callable

import numpy as np

from ranks._backend import Allocation, Array, Slots, Update
from ranks._comparisons import COMPARISONS
from ranks._deadlock import wanted_elements
from ranks._mpi.group import Group
from ranks._mpi.link import Link
from ranks._mpi.memory import SharedMemory
from ranks._mpi.stuck import Wait
from ranks._mpi.tickets import TicketLock
from ranks._region import Payload, Region
from ranks._threads import Queue


class PolledMemory(SharedMemory):
    """Creation is collective, and a barrier must follow it."""

    def __init__(self, link: Link, group: Group, request: Allocation) -> None:
        super().__init__(link, group, request)
        self.name = request.name
        self._lock = TicketLock(link, group)
        # As raw bytes, since a copy of records may leave out their padding.
        self._elements = self._own.reshape(-1).view(f"V{self._own.itemsize}")

    def put(
        self, peer: int, region: Region, payload: Payload, queue: Queue, then: Update | None
    ) -> None:
        self._link.require_running()
        with self._lock.held(peer):
            super().put(peer, region, payload, queue, None)
            if peer not in self._views:
                self._remote.Flush(self._targets[peer])
        if then is not None:
            then.counters.update(peer, then, queue)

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
        return lambda: self._lock.read(lambda: self._elements[positions]).view(self._own.dtype)

    def _positions(self, region: Region) -> Slots:
        """The region's elements, counted in C order from the window's first."""
        positions = region.row_numbers()
        for part, extent in zip(region.columns, self._own.shape[1:], strict=True):
            columns = np.arange(part.start, part.stop, part.step)
            positions = np.add.outer(positions * extent, columns).reshape(-1)
        return positions
