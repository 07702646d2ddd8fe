"""Windows with `atomic_bytes`. A whole put appears at once here, so no unit can be torn."""

from collections.abc import Callable

from ranks._backend import Allocation, Array, Update
from ranks._mpi.group import Group
from ranks._mpi.link import MpiLink
from ranks._mpi.memory import SharedMemory
from ranks._mpi.tickets import TicketLock
from ranks._process.polled import PolledMemory
from ranks._region import Payload, Region
from ranks._threads import Queue


class TicketedMemory(PolledMemory, SharedMemory):
    """Creation is collective, and a barrier must follow it."""

    _link: MpiLink

    def __init__(self, link: MpiLink, group: Group, request: Allocation) -> None:
        super().__init__(link, group, request)
        self.name = request.name
        self._lock = TicketLock(link, group)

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

    def _undisturbed(self, load: Callable[[], Array]) -> Array:
        return self._lock.read(load)
