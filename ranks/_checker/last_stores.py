"""For a window that can be polled: the last store to each element, and all that precedes it."""

from collections.abc import Callable

import numpy as np

from ranks._checker.event import Event
from ranks._checker.pasts import Past
from ranks._region import Region
from ranks._sim.operation import Buffer


class LastStores:
    def __init__(self, buffer: Buffer) -> None:
        self._times = np.zeros(buffer.shape, np.int64)  # of each element's last store, or 0
        self._stores: dict[int, tuple[Event, Past]] = {}

    def record(self, store: Event, past: Past) -> None:
        operation = store.operation
        self._times[operation.region.rows] = operation.time
        self._stores[operation.time] = store, past

    def of(self, region: Region) -> list[tuple[Event, Past]]:
        return [self._stores[time] for time in np.unique(self._times[region.rows]).tolist() if time]

    def pasts(self) -> list[Past]:
        return [past for _, past in self.of(Region.whole(self._times.shape))]

    def rewrite(self, rewritten: Callable[[Past], Past]) -> None:
        """This also forgets the stores that have been overwritten."""
        last = self.of(Region.whole(self._times.shape))
        self._stores = {store.operation.time: (store, rewritten(past)) for store, past in last}
