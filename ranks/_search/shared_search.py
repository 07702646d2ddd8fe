"""A search whose sample is shared among several processes, with the result of one process.

Workers only sift. A schedule that shows its worker no new fault, and no better cause of one, cannot
change the report, since an earlier schedule has shown as much. The caller runs each of the others
again itself, in order, so no finding has to cross between processes.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

from ranks._findings import ReplayError
from ranks._job import Job
from ranks._search import workers
from ranks._search.attempt import Attempt, attempt
from ranks._search.schedules import Sampled
from ranks._search.search import Search
from ranks._sim.machine import NOT_THE_PROGRAMS

MOST_JOBS = 256


class _Outline(NamedTuple):
    """Enough of a run to tell whether another was the same."""

    steps: int
    digest: int
    faults: int

    @classmethod
    def of(cls, run: Attempt) -> "_Outline":
        return cls(run.steps, run.digest, len(run.faults))


class SharedSearch(Search):
    def __init__(self, job: Job, progress: Callable[[], None], jobs: int) -> None:
        super().__init__(job, lambda _: progress())
        self._progress = progress
        self._jobs = jobs

    def sample(self, seed: int, schedules: int) -> None:
        jobs = min(self._jobs, schedules)
        if jobs < 2 or self._has_enough:
            super().sample(seed, schedules)
            return
        with workers.answers(partial(_sift, self._job, seed, {}), schedules, jobs) as sifted:
            for number, (outline, is_news) in enumerate(sifted):
                # The first is always run here, so that what the program prints is not all lost.
                if outline and number and not is_news:
                    self._count(outline.steps)
                    self._progress()
                else:
                    self._repeat(Sampled(seed, number), outline)
                if self._has_enough:
                    return

    def _repeat(self, schedule: Sampled, outline: _Outline | None) -> None:
        run = attempt(self._job, schedule.scheduler())
        if _Outline.of(run) != outline:  # to go on might pass over a fault that a worker has seen
            raise ReplayError(
                f"{self._job.name} is not deterministic: two runs of one schedule differed. "
                "Several jobs need a program that depends only on its rank, its args and what "
                "operations return: seed its randomness and keep no state between runs, or use "
                "one job"
            )
        self._record(run, schedule)


def _sift(
    job: Job, seed: int, depths: dict[Hashable, int], number: int
) -> tuple[_Outline | None, bool]:
    """Runs a schedule in a worker, and says whether it adds to that worker's `depths` of causes."""
    try:
        run = attempt(job, Sampled(seed, number).scheduler())
    except NOT_THE_PROGRAMS:
        return None, True  # the caller's own run will raise it
    news = {
        key: fault.depth_of_cause
        for key, fault in run.faults.items()
        if key not in depths or fault.depth_of_cause > depths[key]
    }
    depths |= news
    return _Outline.of(run), bool(news)
