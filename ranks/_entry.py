"""The ways to run a program."""

import os
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from ranks._arguments import whole_number
from ranks._clock.links import Links
from ranks._clock.result import Estimate
from ranks._clock.run import timed_run
from ranks._findings import ProtocolError, Report
from ranks._job import DEFAULT_MAX_STEPS, Job
from ranks._mutation.report import MutationReport
from ranks._mutation.survey import survey
from ranks._search import search, tokens
from ranks._search.attempt import traced_attempt
from ranks._search.replay import findings_of, replayed
from ranks._search.schedules import Sampled
from ranks._search.shared_search import MOST_JOBS, SharedSearch
from ranks._trace.chrome import destination

Result = TypeVar("Result")


class _Default(int):
    """A default value that `is` can tell from the same number passed by the caller."""


_DEFAULT_SCHEDULES = _Default(200)


def run(
    program: Callable[..., Result],
    size: int,
    *,
    args: tuple[Any, ...] = (),
    backend: Literal["sim", "mpi"] = "sim",
    seed: int = 0,
    ranks_per_node: int | None = None,
    max_steps: int = 1_000_000,
    trace: str | os.PathLike[str] | None = None,
) -> list[Result]:
    """Runs `program(rank, *args)` on `size` ranks, and returns the results in rank order.

    Args:
        program: A plain function, whose first argument is a `Rank`.
        size: The number of ranks.
        args: Further arguments of the program. Each rank gets its own copy.
        backend: "sim" runs one checked schedule in this process. "mpi" joins the launcher's job
            if there is one, and otherwise starts a process for each rank.
        seed: Chooses the simulator's schedule.
        ranks_per_node: Splits a machine into nodes of this many ranks.
        max_steps: In the simulator, a run of more calls than this counts as a deadlock.
        trace: A file to write the run to, for Perfetto. It is written even if the run shows a
            fault. Under a launcher, rank 0 writes it.

    Raises:
        ProtocolError: The run showed a fault. A program's own exception is its `__cause__`.
        SetupError: The launcher is wrong, or there is too little memory.
    """
    job = Job(program, size, args, ranks_per_node, max_steps)
    if backend == "mpi":
        from ranks._launch import launch

        return launch.run(job, trace)
    if backend != "sim":
        raise ValueError(f"backend is {backend!r}, but it must be 'sim' or 'mpi'")
    schedule = Sampled(whole_number("seed", seed), 0)
    outcome = traced_attempt(job, schedule.scheduler(), destination(trace))
    if outcome.faults:
        raise ProtocolError(findings_of(job, schedule, outcome)) from outcome.exception
    return outcome.results


def check(
    program: Callable[..., Any],
    size: int,
    *,
    args: tuple[Any, ...] = (),
    schedules: int = _DEFAULT_SCHEDULES,
    seed: int = 0,
    exhaustive: bool = False,
    ranks_per_node: int | None = None,
    max_steps: int = DEFAULT_MAX_STEPS,
    progress: Callable[[], None] | None = None,
    trace: str | os.PathLike[str] | None = None,
    jobs: int = 1,
) -> Report:
    """Simulates a program under many schedules, and reports every fault that one of them shows.

    Args:
        program: A plain function, whose first argument is a `Rank`. It must be deterministic.
        size: The number of ranks.
        args: Further arguments of the program. Each rank gets its own copy in each run.
        schedules: The number of schedules to sample. If it is passed together with `exhaustive`,
            it is the most that the search may try.
        seed: Chooses the sampled schedules.
        exhaustive: Tries every distinct behaviour instead of a sample. If there are too many, the
            report's `exhaustive` is false and its `cut_short` says why. The usual sample is then
            taken as well, unless `schedules` was passed.
        ranks_per_node: Splits the ranks into nodes of this many.
        max_steps: A run of more calls than this counts as a deadlock.
        progress: A function that is called after each schedule.
        trace: A file to write one schedule to, for Perfetto. It is the first finding's schedule,
            or a clean one if there is no finding.
        jobs: The number of forked processes that share the sample, at most 256. The report is the
            same for any number. What the program prints or changes in those processes is lost.
            An exhaustive search itself runs in this process.

    Raises:
        ReplayError: There are several jobs, and the program is not deterministic.
        SetupError: There is too little memory, or one of the processes has died.
    """
    job, path = Job(program, size, args, ranks_per_node, max_steps), destination(trace)
    effort, jobs = _effort(seed, schedules, exhaustive), whole_number("jobs", jobs, least=1)
    if jobs > MOST_JOBS:
        raise ValueError(f"jobs is {jobs}, but it must be at most {MOST_JOBS}: use one a core")
    found = SharedSearch(job, progress or _nothing, jobs)
    found.cover(effort)
    report = found.report()
    if path:
        token = report.findings[0].replay if report.findings else None
        schedule = tokens.decode(job, token).schedule if token else Sampled(effort.seed, 0)
        traced_attempt(job, schedule.scheduler(), path)
    return report


def mutate(
    program: Callable[..., Any],
    size: int,
    *,
    args: tuple[Any, ...] = (),
    schedules: int = _DEFAULT_SCHEDULES,
    seed: int = 0,
    exhaustive: bool = False,
    ranks_per_node: int | None = None,
    max_steps: int = DEFAULT_MAX_STEPS,
    progress: Callable[[], None] | None = None,
) -> MutationReport:
    """Leaves out each point of order of a clean program in turn, and reports which are needed.

    The points are the source lines that call a fence, a quiet, a flag pair, a pipe barrier, a wait,
    a sync or a barrier. One is needed if the program shows a fault without it, or returns something
    else. The program is checked first, and nothing is left out if it has a finding.

    The arguments are as in `check`, and hold for the program and for each variant of it. With
    `exhaustive`, a proof is tried for each point at which a short sample showed no difference.
    """
    job = Job(program, size, args, ranks_per_node, max_steps)
    return survey(job, _effort(seed, schedules, exhaustive), progress or _nothing)


def replay(
    program: Callable[..., Any],
    size: int,
    token: str,
    *,
    args: tuple[Any, ...] = (),
    ranks_per_node: int | None = None,
    trace: str | os.PathLike[str] | None = None,
) -> Report:
    """Runs the schedule that showed a finding again, and reports what it shows.

    Args:
        program: The program in which the finding was made.
        size: The number of ranks that it had then.
        token: The finding's `replay`.
        args: The further arguments that the program had then.
        ranks_per_node: The size that its nodes had then.
        trace: A file to write the schedule to, for Perfetto.

    Raises:
        ReplayError: The token is damaged or is another program's, or the program has changed or
            is not deterministic.
    """
    return replayed(Job(program, size, args, ranks_per_node), token, destination(trace))


def estimate(
    program: Callable[..., Result],
    size: int,
    links: Links,
    *,
    args: tuple[Any, ...] = (),
    ranks_per_node: int | None = None,
    max_steps: int = 1_000_000,
    drop_opaque: bool = False,
    max_filled_bytes: int | None = None,
    trace: str | os.PathLike[str] | None = None,
) -> Estimate[Result]:
    """Runs `program(rank, *args)` on a device's clock, and estimates how long it would take there.

    Transfers take the time that `links` gives them, and work takes what `Rank.compute` declares.
    This is one schedule, and no checker watches it, so it proves nothing about races.

    Args:
        program: A plain function, whose first argument is a `Rank`.
        size: The number of ranks.
        links: The device's rates and latencies.
        args: Further arguments of the program. Each rank gets its own copy.
        ranks_per_node: Splits the ranks into nodes of this many. Without it they share one node.
        max_steps: A run of more calls than this counts as a deadlock.
        drop_opaque: Keeps none of the bytes that windows declare as `opaque`, which then read as
            zeros. The times are the same, and a large run fits in memory.
        max_filled_bytes: Refuses windows whose fills other than zero would write more than this on
            all ranks together, before they take the memory.
        trace: A file to write the timeline to, for Perfetto. It is written even after a fault.

    Raises:
        ProtocolError: The run ended in a deadlock or an error. A program's own exception is its
            `__cause__`.
        SetupError: There is too little memory for a window.
    """
    job = Job(program, size, args, ranks_per_node, max_steps)
    if not isinstance(links, Links):
        raise TypeError(f"links is {links!r}, but it must be a ranks.Links, as in ranks.Links()")
    if not isinstance(drop_opaque, bool):
        raise TypeError(f"drop_opaque is {drop_opaque!r}, but it must be True or False")
    if max_filled_bytes is not None:
        max_filled_bytes = whole_number("max_filled_bytes", max_filled_bytes)
    return timed_run(job, links, drop_opaque, max_filled_bytes, destination(trace))


def _effort(seed: int, schedules: int, exhaustive: bool) -> search.Effort:
    seed, count = whole_number("seed", seed), whole_number("schedules", schedules, least=1)
    return search.Effort(seed, count, exhaustive, is_bound=schedules is not _DEFAULT_SCHEDULES)


def _nothing() -> None:
    pass
