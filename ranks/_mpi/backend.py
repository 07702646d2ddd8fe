"""One rank's end of a job. It hands each call to the part that does it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

from ranks._backend import Allocation, Backend, Counters, Memory, Team
from ranks._mpi import clock, idling
from ranks._mpi.cores import Launch
from ranks._mpi.counters import AtomicCounters
from ranks._mpi.group import placements_of
from ranks._mpi.journal import Journal, Recollection, SignalName
from ranks._mpi.link import Link
from ranks._mpi.memory import SharedMemory
from ranks._mpi.plain import PlainMemory
from ranks._mpi.polled import PolledMemory
from ranks._mpi.stuck import Wait, Waiter, describe_deadlock
from ranks._mpi.teams import Teams
from ranks._site import caller
from ranks._threads import Flag, Queue


class MpiBackend(Backend):
    """All queues and pipes are one here, and a fence or a flag completes them.

    That is stronger than the model, and so within it.
    """

    def __init__(self, world: MPI.Intracomm, ranks_per_node: int | None) -> None:
        comm = world.Dup()
        placements = placements_of(comm, ranks_per_node)
        numbers = {place: number for number, place in enumerate(dict.fromkeys(placements))}
        super().__init__(comm.rank, tuple(numbers[place] for place in placements))
        self.link = Link(comm, self._note_stuck)
        self._teams = Teams(self.link, placements)
        self._launch: Launch | None = None
        self._journals: list[Journal] = []
        self._stuck: list[Waiter] = []

    def team(self, members: tuple[int, ...]) -> Team:
        return self._teams.make(members)

    def window(self, team: Team, request: Allocation) -> Memory:
        group = self._teams.agree_on(team, request)
        memory = (PolledMemory if request.unit_bytes else SharedMemory)(self.link, group, request)
        group.comm.Barrier()
        return memory

    def signal(self, team: Team, request: Allocation) -> Counters:
        group = self._teams.agree_on(team, request)
        journal = Journal(SignalName(team, request.name), self.rank, lambda: self.running.phase)
        self._journals.append(journal)
        counters = AtomicCounters(self.link, group, request, journal)
        group.comm.Barrier()
        return counters

    def fence(self, queue: Queue) -> None:
        self.link.complete()

    def quiet(self, queue: Queue | None) -> None:
        self.link.complete()
        if queue is None:
            self.link.sightings.completed_all()
        else:
            self.link.sightings.passed_on(queue, None)

    def sync(self, team: Team) -> None:
        self._teams.sync(team, self.running)

    def idle(self) -> None:
        idling.idle(self.link)

    def launch(self, kernel: Callable[[], Any], cores: int) -> list[Any]:
        self._launch = Launch(self, self.link, kernel, cores)
        try:
            return self._launch.run()
        finally:
            self._launch = None

    def scratch(self, request: Allocation) -> Memory:
        return PlainMemory(self.link, np.zeros(request.shape, request.dtype), request.fill)

    def set_flag(self, flag: Flag) -> None:
        self.link.require_running()
        if flag.src:
            self.link.sightings.passed_on(flag.src, flag)

    def wait_flag(self, flag: Flag) -> None:
        self.link.complete()
        self.link.sightings.passed_on(flag, flag.dst)

    def order(self, flag: Flag) -> None:
        self.link.complete()
        if flag.src:
            self.link.sightings.passed_on(flag.src, flag.dst)

    def sync_cores(self) -> None:
        assert self._launch
        self._launch.sync()

    def close(self) -> str | None:
        """Waits until all ranks have ended or are stuck, and describes the deadlock if any are."""
        self.link.close()
        deadlock = self._explain_deadlock()
        self._teams.free()
        self.link.comm.Free()
        return deadlock

    def _note_stuck(self, wait: Wait) -> None:
        thread, cores = self.running, self._launch.count if self._launch else 0
        self._stuck.append(Waiter(self.rank, thread.core, cores, caller(thread.phase), wait))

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
