"""A rank's backend in a timed run."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from ranks._backend import Allocation, Counters, Memory, Team, Work
from ranks._clock.events import Event
from ranks._clock.links import Links, duration_of
from ranks._clock.memory import TimedCounters, TimedMemory
from ranks._clock.ports import Port
from ranks._clock.process import TimedProcess
from ranks._clock.scheduler import Clock
from ranks._sim.actor import Actor
from ranks._sim.backend import SimBackend
from ranks._sim.heap import Heap
from ranks._sim.machine import Machine
from ranks._sim.operation import Buffer
from ranks._threads import Pipe, Thread
from ranks._wording import thread_name

_SECONDS_A_US = 1e-6
# A stall would cost a latency that the rules do not have, so it only guards this machine's memory.
_MOST_OPERATIONS_IN_FLIGHT = 1 << 20


class Stay(NamedTuple):
    """A thread was in a phase."""

    core: int | None
    phase: str
    start: float
    end: float


class TimedBackend(SimBackend):
    """Also keeps the rank's account of its phases.

    Attributes:
        spent: The time in each phase, by core and phase.
        allocated_bytes: Of its windows and signals.
        stays: Each time that a phase was left, if that is wanted for a trace.
        units: What computes for each pipe, by core and the pipe's name.
    """

    _process: TimedProcess

    def __init__(
        self, machine: Machine, rank: int, heap: Heap, clock: Clock, links: Links, *, logged: bool
    ) -> None:
        super().__init__(machine, rank, heap)
        self.spent: defaultdict[tuple[int | None, str], float] = defaultdict(float)
        self.allocated_bytes = 0
        self.stays: list[Stay] = []
        self.units: dict[tuple[int | None, str], Port] = {}
        self._process = TimedProcess(machine, rank, clock)
        self._clock, self._links, self._logged = clock, links, logged
        self._entered: dict[tuple[Thread, str], float] = {}

    def actor_for(self, program: Callable[[], Any]) -> Actor:
        actor = super().actor_for(program)
        actor.traffic.most_operations = _MOST_OPERATIONS_IN_FLIGHT
        return actor

    def clock(self) -> float:
        return self._clock.now * _SECONDS_A_US

    def begin_phase(self, path: str) -> None:
        super().begin_phase(path)
        self._entered[self.running, path] = self._clock.now
        self.spent[self.running.core, path] += 0  # phases are listed in the order that they begin

    def end_phase(self, outer: str) -> None:
        thread, now = self.running, self._clock.now
        if (start := self._entered.pop((thread, thread.phase), None)) is not None:
            self.spent[thread.core, thread.phase] += now - start
            if self._logged:
                self.stays.append(Stay(thread.core, thread.phase, start, now))
        super().end_phase(outer)

    def compute(self, work: Work, pipe: Pipe | None) -> None:
        process, clock = self._process, self._clock
        call, duration = process.call("compute", process.enter()), duration_of(work, self._links)
        if pipe:
            process.compute_on(pipe, self._unit(call.core, pipe), call, duration)
        elif duration:
            process.sleep(Event(call, clock.now, clock.now + duration, clock.cause))

    def window(self, team: Team, request: Allocation) -> Memory:
        self.allocated_bytes += request.nbytes
        return super().window(team, request)

    def signal(self, team: Team, request: Allocation) -> Counters:
        self.allocated_bytes += request.nbytes
        self._agree_on(team, request)
        return TimedCounters(self._process, request, team, self._heap.slots[team, request.name])

    def _memory(self, buffers: dict[int, Buffer]) -> Memory:
        return TimedMemory(self._process, buffers)

    def _unit(self, core: int | None, pipe: Pipe) -> Port:
        if (core, pipe.name) not in self.units:
            name = f"pipe {pipe.name} of {thread_name(self.rank, core)}"
            self.units[core, pipe.name] = Port(name, logged=self._logged)
        return self.units[core, pipe.name]
