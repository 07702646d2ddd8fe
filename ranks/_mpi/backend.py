"""One rank's end of a job: the nodes, collective allocation, and ordering."""

import mmap
from collections.abc import Callable

import numpy as np
from mpi4py import MPI

from ranks._backend import Allocation, Backend, Counters, Memory, require_agreement
from ranks._host import shared_memory
from ranks._mpi import clock
from ranks._mpi.counters import AtomicCounters
from ranks._mpi.journal import Journal, Recollection
from ranks._mpi.link import Link
from ranks._mpi.memory import SharedMemory, padded
from ranks._mpi.stuck import Wait, describe_deadlock
from ranks._site import caller


class MpiBackend(Backend):
    """All queues are one here, and a fence completes: stronger than the model, so within it."""

    def __init__(self, world: MPI.Intracomm, ranks_per_node: int | None) -> None:
        comm = world.Dup()
        machine = MPI.Intracomm(comm.Split_type(MPI.COMM_TYPE_SHARED, key=comm.rank))
        part = machine.rank // (ranks_per_node or machine.size)
        places = comm.allgather((machine.bcast(comm.rank), part))
        numbers = {place: number for number, place in enumerate(dict.fromkeys(places))}
        super().__init__(comm.rank, tuple(numbers[place] for place in places))
        self._node = MPI.Intracomm(machine.Split(part, key=comm.rank))
        self._neighbours = [r for r, place in enumerate(places) if place == places[self.rank]]
        self._ranks_here = machine.size
        machine.Free()

        self.link = Link(comm)
        self._journals: list[Journal] = []
        arrivals = Allocation("signal", "arrivals", (2,), np.dtype(np.int64), None)
        counters = AtomicCounters(self.link, arrivals, self._journal(arrivals))
        self._sync_gate = _Gate(self.link, counters, 0)
        self._allocation_gate = _Gate(self.link, counters, 1)
        self._free_at_start = shared_memory.free_bytes()
        self._reserved = self._ranks_here * shared_memory.SLACK_PER_RANK
        comm.Barrier()

    def window(self, request: Allocation) -> Memory:
        self._agree_on(request)
        memory = SharedMemory(self.link, request, self._node, self._neighbours)
        self.link.comm.Barrier()
        return memory

    def signal(self, request: Allocation) -> Counters:
        self._agree_on(request)
        counters = AtomicCounters(self.link, request, self._journal(request))
        self.link.comm.Barrier()
        return counters

    def fence(self, queue: int) -> None:
        self.link.complete()

    def quiet(self, queue: int | None) -> None:
        self.link.complete()

    def sync(self) -> None:
        self.link.wait(self._sync_gate.arrive(), lambda: Wait("sync", caller(self.phase)))

    def close(self) -> str | None:
        """Waits until all ranks have ended or are stuck, and describes the deadlock if any are."""
        self.link.close()
        deadlock = self._explain_deadlock()
        self._node.Free()
        self.link.comm.Free()
        return deadlock

    def _agree_on(self, request: Allocation) -> None:
        """Nothing can end MPI's blocking collectives, so all must be known to enter and succeed."""
        arrived = self._allocation_gate.arrive()
        self.link.wait(arrived, lambda: Wait("allocate", caller(self.phase)), may_leave=False)
        needed = self._ranks_here * (padded(request.nbytes) + mmap.PAGESIZE)
        asked = self.link.comm.allgather((request, self._shortage(request, needed)))
        require_agreement([theirs for theirs, _ in asked])
        for _, shortage in asked:
            if shortage:
                raise shortage
        self._reserved += needed

    def _shortage(self, request: Allocation, needed: int) -> Exception | None:
        free = shared_memory.free_bytes()
        if free is None or self._free_at_start is None:
            return None
        # Pages are committed on first use, so earlier windows may not show in `free` yet.
        free = min(free + self._reserved, self._free_at_start)
        if (total := self._reserved + needed) <= free:
            return None
        what = f"{request.kind} {request.name!r} on {self._ranks_here} ranks, with those before it,"
        return shared_memory.shortage(what, total, free, "use smaller windows or fewer ranks")

    def _journal(self, request: Allocation) -> Journal:
        self._journals.append(Journal(request.name, self.rank, lambda: self.phase))
        return self._journals[-1]

    def _explain_deadlock(self) -> str | None:
        waits: list[Wait | None] = self.link.comm.allgather(self.link.stuck_in)
        if not any(waits):
            return None
        addresses = {unmet.address for wait in waits if wait for unmet in wait.unmet}
        recollection, offset = Recollection([], {}, set()), clock.offset_seconds(self.link.comm)
        for journal in self._journals:
            journal.recall(addresses, offset, recollection)
        return describe_deadlock(waits, self.link.comm.allgather(recollection))


class _Gate:
    """A barrier made of a signal. Unlike `Ibarrier`'s messages, its updates can be flushed."""

    def __init__(self, link: Link, counters: AtomicCounters, slot: int) -> None:
        self._size = link.comm.size
        self._counters = counters
        self._slot, self._one = np.array([slot], np.intp), np.ones(1, np.int64)
        self._load = counters.loader(self._slot)
        self._expected = 0

    def arrive(self) -> Callable[[], bool]:
        """Returns a test of whether all ranks have arrived."""
        self._expected += self._size
        for peer in range(self._size):
            self._counters.send(peer, "add", self._slot, self._one)
        return lambda: bool(self._load()[0] >= self._expected)
