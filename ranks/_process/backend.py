"""The calls that involve no other rank, and what a rank remembers in case it gets stuck."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ranks._backend import Allocation, Backend, Counters, Memory, Team
from ranks._process import idling
from ranks._process.atomics import Atomics
from ranks._process.cores import Launch
from ranks._process.counters import AtomicCounters
from ranks._process.journal import Journal, SignalName
from ranks._process.link import Link
from ranks._process.plain import PlainMemory
from ranks._process.stuck import Wait, Waiter
from ranks._site import caller
from ranks._threads import Flag, Queue


class ProcessBackend(Backend):
    """All queues and pipes are one here, and a fence or a flag completes them.

    That is stronger than the model, and so within it.
    """

    link: Link

    def __init__(self, rank: int, nodes: tuple[int, ...]) -> None:
        super().__init__(rank, nodes)
        self._launch: Launch | None = None
        self._journals: list[Journal] = []
        self._stuck: list[Waiter] = []

    def fence(self, queue: Queue) -> None:
        self.link.complete()

    def quiet(self, queue: Queue | None) -> None:
        self.link.complete()
        if queue is None:
            self.link.sightings.completed_all()
        else:
            self.link.sightings.passed_on(queue, None)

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

    def _counters(self, team: Team, request: Allocation, atomics: Atomics) -> Counters:
        journal = Journal(SignalName(team, request.name), self.rank, lambda: self.running.phase)
        self._journals.append(journal)
        return AtomicCounters(self.link, atomics, request, journal)

    def _note_stuck(self, wait: Wait) -> None:
        thread, cores = self.running, self._launch.count if self._launch else 0
        self._stuck.append(Waiter(self.rank, thread.core, cores, caller(thread.phase), wait))
