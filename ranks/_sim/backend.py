"""Turns a rank's calls into the simulator's operations."""

import time
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from ranks._backend import Allocation, Backend, Counters, Memory, Team
from ranks._misuse import require_agreement, require_one_order
from ranks._sim.actor import Actor
from ranks._sim.heap import Heap, new_buffers
from ranks._sim.launch import Launch
from ranks._sim.machine import NOT_THE_PROGRAMS, Machine
from ranks._sim.memory import SimCounters, SimMemory
from ranks._sim.operation import Batch, Buffer, Operation
from ranks._sim.process import Process
from ranks._sim.sightings import Sightings
from ranks._threads import Flag, Queue


class SimBackend(Backend):
    def __init__(self, machine: Machine, rank: int, heap: Heap) -> None:
        super().__init__(rank, machine.job.nodes)
        self.machine = machine
        self._heap = heap
        self._process = Process(machine, rank)
        self._meetings: Counter[Hashable] = Counter()  # how many of each kind it has come to

    def actor_for(self, program: Callable[[], Any]) -> Actor:
        body = partial(self._live, program)
        return self.machine.new_actor(self.rank, self.rank, self.running, body, self._switch_to)

    def clock(self) -> float:
        actor = self._process.actor
        return actor.seconds + time.perf_counter() - actor.resumed_at

    def team(self, members: tuple[int, ...]) -> Team:
        call = self._process.operation("allocate", self._process.enter())
        call.call, call.team = "team", Team(members, number=1)
        meeting = self._next_meeting(frozenset(members))
        self._heap.orders[meeting][self.rank] = members
        self.machine.gather(self._process.actor, call, meeting, len(members))
        require_one_order(self._heap.orders[meeting])
        return Team(members, number=meeting[1])

    def window(self, team: Team, request: Allocation) -> Memory:
        self._agree_on(team, request)
        return self._memory(self._heap.buffers(team, request))

    def signal(self, team: Team, request: Allocation) -> Counters:
        self._agree_on(team, request)
        return SimCounters(self._process, request, team, self._heap.slots[team, request.name])

    def fence(self, queue: Queue) -> None:
        process = self._process
        fence = process.operation("fence", process.enter())
        fence.queue, fenced = queue, process.lanes(queue).fence()
        self.machine.announce(fence)
        if process.launch and fenced and isinstance(queue, int):
            mark = self.machine.ordering.mark(fence)
            process.launch.note(process.actor, mark, queue, fenced, fenced=True)

    def quiet(self, queue: Queue | None) -> None:
        process = self._process
        quiet, queues = process.operation("quiet", process.enter()), process.actor.queues
        if process.launch:
            process.launch.catch_up(process.actor)
        drained = [each for each in queues if queue in (each, None)]
        quiet.queue = queue
        quiet.behind = [batch for each in drained for batch in queues[each].everything()]
        process.perform(quiet)
        for each in drained:  # only now, since a core that is abandoned meanwhile must be drained
            del queues[each]

    def sync(self, team: Team) -> None:
        process = self._process
        sync = process.operation("sync", process.enter())
        sync.team = team
        if process.launch:
            process.launch.require_its_turn(sync, team)
        meeting = self._next_meeting(("sync", team))
        self.machine.gather(process.actor, sync, meeting, len(team.members))

    def idle(self) -> None:
        process = self._process
        site, actor = process.enter(), process.actor
        seen, actor.sightings = actor.sightings, Sightings()
        seen.forget_complete_copies(actor.number, self.machine.ordering)
        incomplete = [batch for _, batch in seen.copies.values()]
        idle = process.operation("stall" if incomplete else "idle", site)
        idle.call, idle.behind = "idle", incomplete
        if seen and not (incomplete or seen.is_outdated):
            idle.is_ready, idle.watched = seen.has_news, seen.watched()
        process.perform(idle)

    def launch(self, kernel: Callable[[], Any], cores: int) -> list[Any]:
        process = self._process
        process.launch = launch = Launch(self.machine, process.actor, process.enter())
        try:
            return launch.run(kernel, cores)
        finally:
            process.launch = None

    def scratch(self, request: Allocation) -> Memory:
        self._process.enter()
        buffers = new_buffers(request, (self.rank,))
        self._launch.scratch[self._process.actor.number].append(buffers[self.rank])
        return self._memory(buffers)

    def set_flag(self, flag: Flag) -> None:
        process = self._process
        operation = process.operation("set_flag", process.enter())
        operation.flag = flag
        self._launch.flags[operation.actor][flag] = self._covered_by(flag)
        self.machine.announce(operation)

    def wait_flag(self, flag: Flag) -> None:
        wait = self._process.operation("wait_flag" if flag.dst else "quiet", self._process.enter())
        wait.call = "wait_flag"
        self._wait_for(wait, flag, self._launch.flags[wait.actor].pop(flag, None))

    def order(self, flag: Flag) -> None:
        wait = self._process.operation("wait_flag" if flag.dst else "quiet", self._process.enter())
        wait.call = "order"
        self._wait_for(wait, flag, self._covered_by(flag))

    def sync_cores(self) -> None:
        process, launch = self._process, self._launch
        sync = process.operation("sync", process.enter())
        sync.call = "core.sync"
        self.machine.gather(process.actor, sync, launch, len(launch.cores))

    @property
    def _launch(self) -> Launch:
        assert self._process.launch
        return self._process.launch

    def _memory(self, buffers: dict[int, Buffer]) -> Memory:
        return SimMemory(self._process, buffers)

    def _covered_by(self, flag: Flag) -> Batch | None:
        """What the core does at once comes before all that it issues later, with no flag."""
        return self._process.lanes(flag.src).set_flag() if flag.src else None

    def _wait_for(self, wait: Operation, flag: Flag, covered: Batch | None) -> None:
        wait.flag = flag
        if flag.dst:
            self._process.lanes(flag.dst).wait_flag(covered)
            self.machine.announce(wait)
        else:
            wait.behind = (covered,) if covered else ()
            self._process.perform(wait)

    def _next_meeting(self, kind: Hashable) -> tuple[Hashable, int]:
        self._meetings[kind] += 1
        return kind, self._meetings[kind]

    def _agree_on(self, team: Team, request: Allocation) -> None:
        process, requests = self._process, self._heap.requests
        call = process.operation("allocate", process.enter())
        call.team, meeting = team, self._next_meeting(("allocate", team))
        requests[meeting][self.rank] = request
        self.machine.gather(process.actor, call, meeting, len(team.members))
        if meeting in requests:
            require_agreement(team, [requests[meeting][rank] for rank in team.members])
            del requests[meeting]

    def _switch_to(self, actor: Actor) -> None:
        self._process.actor, self.running = actor, actor.thread

    def _live(self, program: Callable[[], Any]) -> None:
        machine, actor = self.machine, self._process.actor
        try:
            actor.result = program()
        except NOT_THE_PROGRAMS:
            raise
        except BaseException as error:
            if not machine.over:
                actor.error = error
                machine.fail(actor.rank, error)
        else:
            actor.finished = not machine.over
        finally:
            actor.poller.stop_observing()
        actor.end_loans()
