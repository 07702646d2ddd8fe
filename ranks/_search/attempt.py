"""One checked run of a job under one schedule."""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ranks._backend import Backend
from ranks._checker.checker import Checker
from ranks._checker.messages import message
from ranks._checker.story import story_of, tell
from ranks._findings import EarlyEnd, Finding, Kind, early_end_of, origin_of
from ranks._job import Job
from ranks._rank import Rank
from ranks._search.digest import Digest
from ranks._search.garbage import seldom_collecting
from ranks._sim import stuck
from ranks._sim.actor import Actor
from ranks._sim.backend import SimBackend
from ranks._sim.heap import Heap
from ranks._sim.listener import Listener
from ranks._sim.machine import Ending, Machine
from ranks._sim.policies import Scheduler
from ranks._trace import chrome
from ranks._trace.simulated import Tracer
from ranks._trace.timeline import Mark
from ranks._wording import raised

_NO_TOKEN = (
    "there is no replay token, since the program is not deterministic: two runs of one schedule "
    "differed. Seed its randomness, and keep no state between runs"
)


@dataclass(frozen=True)
class Fault:
    """A finding whose words are made only if they are wanted."""

    kind: Kind
    time: int
    depth_of_cause: int
    message: Callable[[], str]
    steps: Callable[[], tuple[str, ...]] = tuple
    early_end: EarlyEnd | None = None

    def without_replay(self) -> Finding:
        """For a run that no token could name, so that the lack of one needs no excuse."""
        return Finding(self.kind, self.message(), None, self.steps())

    def finding(self, token: str | None) -> Finding:
        if self.early_end:
            return self.early_end
        message = self.message() if token else f"{self.message()}\n  {_NO_TOKEN}"
        return Finding(self.kind, message, token, self.steps())


@dataclass(frozen=True)
class Attempt:
    """What came of one run.

    Attributes:
        faults: In the order that they arose, keyed by kind, source lines and window or signal.
        digest: A hash of all that the ranks did, which a faithful replay repeats.
    """

    results: list[Any]
    faults: dict[Hashable, Fault]
    exception: BaseException | None
    ending: Ending
    steps: int
    digest: int


@seldom_collecting()
def attempt(
    job: Job,
    scheduler: Scheduler,
    listeners: Sequence[Listener] = (),
    wrap: Callable[[SimBackend], Backend] = lambda backend: backend,
) -> Attempt:
    checker, digest, heap = Checker(job.size), Digest(), Heap()
    machine = Machine(job, scheduler, checker, [checker, digest, *listeners])

    def program_of(rank: int) -> Actor:
        backend: SimBackend = (job.simulator or SimBackend)(machine, rank, heap)
        return backend.actor_for(partial(job.call, Rank(wrap(backend)), copy.deepcopy(job.args)))

    try:
        ending = machine.run(map(program_of, range(job.size)))
    finally:
        heap.release()
        machine.cut_loose()
    faults = {
        key: Fault(v.kind, v.time, v.depth_of_cause, partial(message, v), partial(story_of, v))
        for key, v in checker.violations.items()
    }
    faults |= failures(machine, heap, ending)
    return Attempt(
        results=[machine.actors[rank].result for rank in range(job.size)],
        faults=dict(sorted(faults.items(), key=lambda item: item[1].time)),
        exception=machine.errors[0][2] if machine.errors else None,
        ending=ending,
        steps=machine.now,
        digest=digest.value,
    )


def traced_attempt(job: Job, scheduler: Scheduler, trace: Path | None) -> Attempt:
    """An attempt that writes its trace to `trace`, if there is one."""
    if trace is None:
        return attempt(job, scheduler)
    tracer = Tracer()
    run = attempt(job, scheduler, [tracer], tracer.attach)
    marks = [Mark(fault.kind, fault.message(), fault.time) for fault in run.faults.values()]
    chrome.write(trace, tracer.timeline(job, marks))
    return run


def failures(machine: Machine, heap: Heap, ending: Ending) -> dict[Hashable, Fault]:
    """The errors or the deadlock of a run that is over. They take no checker to find."""
    # Ranks left waiting for one that raised are no deadlock.
    if ending in ("stuck", "step limit") and not machine.errors:
        return _deadlock(machine, heap, ending)
    heap.forget_changes()
    faults: dict[Hashable, Fault] = {}
    for rank, time, error in machine.errors:
        fault = Fault("error", time, 0, partial(raised, rank, error), early_end=early_end_of(error))
        faults.setdefault(("error", origin_of(error)), fault)
    return faults


def _deadlock(machine: Machine, heap: Heap, ending: Ending) -> dict[Hashable, Fault]:
    end = machine.now + 1
    if ending == "step limit":
        return {ending: Fault("deadlock", end, 0, partial(stuck.describe_step_limit, machine))}
    halt = stuck.Standstill(machine, heap.every_slot())
    fault = Fault("deadlock", end, halt.depth_of_cause, halt.message, lambda: tell(halt.cast()))
    return {("deadlock", halt.lines): fault}
