"""Memory that only this process has, which is a core's scratch. Windows build on it."""

import numpy as np

from ranks._backend import Array, Formula, Memory, Update
from ranks._process import formulas
from ranks._process.link import Link
from ranks._region import Payload, Region
from ranks._threads import Queue


class PlainMemory(Memory):
    def __init__(self, link: Link, own: Array, fill: Array | None) -> None:
        self._link = link
        self._rank = link.rank
        self._own = own
        if fill is not None:
            own[...] = fill

    def load(self, peer: int, region: Region, out: Array) -> None:
        if peer == self._rank:
            self._link.poll_seldom()
        else:
            self._link.poll()
        self._read(peer, region, out)

    def snapshot(self, peer: int, region: Region) -> Array:
        out = np.empty(region.block, self._own.dtype)
        self._read(peer, region, out)
        return out

    def view(self, region: Region) -> Array | None:
        self._link.poll_seldom()
        return self._own[region.key] if isinstance(region.rows, slice) else None

    def store(self, region: Region, payload: Payload) -> None:
        self.put(self._rank, region, payload, 0, None)

    def put(
        self, peer: int, region: Region, payload: Payload, queue: Queue, then: Update | None
    ) -> None:
        assert then is None, "scratch has no peer to signal"
        self._link.require_running()
        payload.copy_to(self._own, region)

    def copy(
        self, call: str, peer: int, region: Region, data: Formula, queue: Queue, then: Update | None
    ) -> None:
        self.put(
            peer, region, Payload(formulas.evaluate_for_copy(self._link, data, queue)), queue, then
        )

    def poll(self, region: Region) -> Array:
        raise AssertionError("only a window with atomic_bytes is polled")

    def wait(self, region: Region, cmp: str, values: Array, timeout: float | None) -> Array | None:
        raise AssertionError("only a window with atomic_bytes is polled")

    def _read(self, peer: int, region: Region, out: Array) -> None:
        region.copy_from(self._own, out)
