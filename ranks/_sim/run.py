"""One schedule of a job, from start to findings."""

from dataclasses import dataclass
from typing import Any

from ranks._findings import Finding
from ranks._job import Job
from ranks._rank import Rank
from ranks._sim.backend import Heap, SimBackend
from ranks._sim.machine import Machine
from ranks._sim.policies import Scheduler
from ranks._sim.stuck import describe_deadlock, describe_step_limit
from ranks._wording import raised


@dataclass(frozen=True)
class Outcome:
    results: list[Any]
    findings: list[Finding]
    cause: BaseException | None


def run_schedule(job: Job, scheduler: Scheduler, max_steps: int) -> Outcome:
    machine, heap = Machine(job, scheduler, [], max_steps), Heap(job.size)
    ending = machine.run(lambda thread: Rank(SimBackend(machine, thread, heap)))
    errors = [(thread.rank, thread.error) for thread in machine.errors if thread.error]
    if errors:
        findings = [Finding("error", raised(*errors[0]))]
    elif ending == "finished":
        findings = []
    else:
        describe = describe_deadlock if ending == "stuck" else describe_step_limit
        findings = [Finding("deadlock", describe(machine))]
    results = [thread.result for thread in machine.threads]
    return Outcome(results, findings, errors[0][1] if errors else None)
