"""One rank's end of a job. It hands each call to the part that does it."""

from mpi4py import MPI

from ranks._backend import Allocation, Counters, Memory, Team
from ranks._mpi import clock
from ranks._mpi.atomics import MpiAtomics
from ranks._mpi.group import placements_of
from ranks._mpi.link import MpiLink
from ranks._mpi.memory import SharedMemory
from ranks._mpi.polled import TicketedMemory
from ranks._mpi.teams import Teams
from ranks._process.backend import ProcessBackend
from ranks._process.journal import Recollection
from ranks._process.stuck import Waiter, describe_deadlock


class MpiBackend(ProcessBackend):
    link: MpiLink

    def __init__(self, world: MPI.Intracomm, ranks_per_node: int | None) -> None:
        comm = world.Dup()
        placements = placements_of(comm, ranks_per_node)
        numbers = {place: number for number, place in enumerate(dict.fromkeys(placements))}
        super().__init__(comm.rank, tuple(numbers[place] for place in placements))
        self.link = MpiLink(comm, self._note_stuck)
        self._teams = Teams(self.link, placements)

    def team(self, members: tuple[int, ...]) -> Team:
        return self._teams.make(members)

    def window(self, team: Team, request: Allocation) -> Memory:
        group = self._teams.agree_on(team, request)
        kind = TicketedMemory if request.unit_bytes else SharedMemory
        memory = kind(self.link, group, request)
        group.comm.Barrier()
        return memory

    def signal(self, team: Team, request: Allocation) -> Counters:
        group = self._teams.agree_on(team, request)
        counters = self._counters(team, request, MpiAtomics(self.link, group, request))
        group.comm.Barrier()
        return counters

    def sync(self, team: Team) -> None:
        self._teams.sync(team, self.running)

    def close(self) -> str | None:
        """Waits until all ranks have ended or are stuck, and describes the deadlock if any are."""
        self.link.close()
        deadlock = self._explain_deadlock()
        self._teams.free()
        self.link.comm.Free()
        return deadlock

    def _explain_deadlock(self) -> str | None:
        comm = self.link.comm
        waiters: list[Waiter] = [each for theirs in comm.allgather(self._stuck) for each in theirs]
        if not waiters:
            return None
        addresses = {unmet.address for waiter in waiters for unmet in waiter.wait.unmet}
        recollection, offset = Recollection([], {}, set()), clock.offset_seconds(comm)
        for journal in self._journals:
            journal.recall(addresses, offset, recollection)
        return describe_deadlock(waiters, comm.allgather(recollection))
