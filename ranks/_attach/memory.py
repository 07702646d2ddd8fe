"""Windows: every member maps every member's copy, so a put is one NumPy copy."""

from collections.abc import Callable, Sequence

from ranks._attach.link import FileLink
from ranks._backend import Array, Update
from ranks._process.plain import PlainMemory
from ranks._process.polled import PolledMemory
from ranks._region import Payload, Region
from ranks._threads import Queue


class MappedMemory(PlainMemory):
    _link: FileLink

    def __init__(self, link: FileLink, members: Sequence[int], copies: Array, name: str) -> None:
        """`copies` has each member's, in their order, already filled."""
        self.name = name
        self._copies = dict(zip(members, copies, strict=True))
        super().__init__(link, self._copies[link.rank], None)

    def put(
        self, peer: int, region: Region, payload: Payload, queue: Queue, then: Update | None
    ) -> None:
        self._link.require_running()
        self._write(peer, region, payload)
        if then is not None:
            then.counters.update(peer, then, queue)

    def _write(self, peer: int, region: Region, payload: Payload) -> None:
        payload.copy_to(self._copies[peer], region)

    def _read(self, peer: int, region: Region, out: Array) -> None:
        region.copy_from(self._copies[peer], out)


class LockedMemory(PolledMemory, MappedMemory):
    """A window with `atomic_bytes`. Each put is an update, and appears whole."""

    _link: FileLink

    def _write(self, peer: int, region: Region, payload: Payload) -> None:
        with self._link.lock:
            self._link.roster.count_update()
            super()._write(peer, region, payload)

    def _undisturbed(self, load: Callable[[], Array]) -> Array:
        with self._link.lock:
            return load()
