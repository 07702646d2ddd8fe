"""One timed run of a job."""

import copy
from functools import partial
from pathlib import Path
from typing import Any

from ranks._clock.agenda import TimedAgenda
from ranks._clock.backend import TimedBackend
from ranks._clock.events import Event, path_to
from ranks._clock.links import Links
from ranks._clock.ordering import CoarseOrder
from ranks._clock.packing import TimedHeap
from ranks._clock.ports import Network
from ranks._clock.result import Estimate
from ranks._clock.scheduler import Clock
from ranks._clock.trace import Tracer
from ranks._findings import ProtocolError
from ranks._job import Job
from ranks._rank import Rank
from ranks._search.attempt import failures
from ranks._search.garbage import seldom_collecting
from ranks._sim.actor import Actor
from ranks._sim.machine import Machine


@seldom_collecting()
def timed_run(
    job: Job, links: Links, drop_opaque: bool, max_filled_bytes: int | None, trace: Path | None
) -> Estimate[Any]:
    clock, order = Clock(Network(links, job.nodes, logged=bool(trace))), CoarseOrder()
    tracer, heap = Tracer(clock), TimedHeap(drop_opaque, max_filled_bytes)
    machine = Machine(job, clock, order, [clock, order, tracer] if trace else [clock, order])
    machine.agenda = TimedAgenda(clock)
    backends: list[TimedBackend] = []
    last_return: Event | None = None

    def timed(rank: Rank, args: tuple[Any, ...]) -> Any:
        nonlocal last_return
        result = job.call(rank, args)
        last_return = clock.cause
        return result

    def program_of(rank: int) -> Actor:
        backends.append(TimedBackend(machine, rank, heap, clock, links, logged=bool(trace)))
        return backends[-1].actor_for(partial(timed, Rank(backends[-1]), copy.deepcopy(job.args)))

    try:
        ending = machine.run(map(program_of, range(job.size)))
    finally:
        heap.release()
    # No replay token names this schedule. The same call runs it again.
    findings = [
        fault.early_end or fault.without_replay()
        for fault in failures(machine, heap, ending).values()
    ]
    path = [] if findings else path_to(last_return)
    if trace:
        tracer.write(trace, job.name, backends, path, findings)
    if findings:
        raise ProtocolError(findings) from (machine.errors[0][2] if machine.errors else None)
    phases: dict[str, float] = {}
    for backend in backends:
        for (_, phase), spent in backend.spent.items():
            phases[phase] = max(phases.get(phase, 0.0), spent)
    return Estimate(
        total_us=last_return.end if last_return else 0.0,
        results=[machine.actors[rank].result for rank in range(job.size)],
        phases=phases,
        critical_path=path,
        allocated_bytes=sum(backend.allocated_bytes for backend in backends),
        kept_bytes=heap.kept_bytes,
    )
