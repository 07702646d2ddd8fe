"""Checks a program, and then tries it without each point of order that the check has met."""

import dataclasses
import itertools
import time
from collections.abc import Callable

from ranks._job import Job
from ranks._mutation.census import Group
from ranks._mutation.omitting import Simulator
from ranks._mutation.report import MutationReport, Omission, OmissionKind
from ranks._mutation.results import Results
from ranks._mutation.trial import Original, Trial
from ranks._search.attempt import Attempt, attempt
from ranks._search.schedules import Sampled
from ranks._search.search import Effort, Search

_LEAST_PATIENCE = 1.0  # seconds
_RUNS_OF_PATIENCE = 10


def survey(job: Job, effort: Effort, progress: Callable[[], None]) -> MutationReport:
    original = _check(job, effort, progress)
    if not original.report.ok:
        return MutationReport(original.report)
    omissions: dict[Group, Omission] = {}
    for group in original.census.groups():
        whole, trial = _try_whole(original, group, progress)
        omission = _omission(_kind_of(whole), whole, trial)
        parts = [
            _omission(min(part).kind, part, _try(original, part, progress))
            for part in _parts(omission, whole)
        ]
        omissions[whole] = dataclasses.replace(omission, parts=tuple(parts))
    return MutationReport(original.report, (*omissions.values(),), original.results.not_compared)


def _check(job: Job, effort: Effort, progress: Callable[[], None]) -> Original:
    simulator, results, times = Simulator(), Results(job.size), [time.process_time()]

    def note(run: Attempt) -> None:
        times.append(time.process_time())
        if run.ending == "finished":
            results.add(run.results)
        progress()

    search = Search(dataclasses.replace(job, simulator=simulator), note)
    search.cover(effort)
    report = search.report()
    if report.ok:
        once, again = (attempt(job, Sampled(effort.seed, 0).scheduler()) for _ in range(2))
        results.settle(once.results, again.results, complete=report.exhaustive)
    slowest = max(end - start for start, end in itertools.pairwise(times))
    patience = max(_LEAST_PATIENCE, _RUNS_OF_PATIENCE * slowest)
    return Original(job, effort, report, simulator.census, results, patience)


def _try(original: Original, left_out: Group, progress: Callable[[], None]) -> Trial:
    trial = Trial(original, left_out, progress)
    trial.run()
    return trial


def _try_whole(
    original: Original, group: Group, progress: Callable[[], None]
) -> tuple[Group, Trial]:
    """A mutant's schedule may match a flag with a line that the sample of the program did not."""
    while True:
        trial = _try(original, group, progress)
        wider = original.census.group_of(trial.simulator.census.group_of(group))
        is_unbalanced = trial.finding is not None and trial.finding.kind == "flag"
        if wider == group or not (is_unbalanced and _kind_of(group) == "flag pair"):
            return group, trial
        group = wider


def _kind_of(group: Group) -> OmissionKind:
    if any(point.in_barrier for point in group):
        return "barrier"
    kind = min(group).kind
    return "flag pair" if kind in ("set_flag", "wait_flag") else kind


def _parts(whole: Omission, group: Group) -> list[Group]:
    if whole.kind == "flag pair" and len(group) > 1:
        return [frozenset([point]) for point in sorted(group)]
    if whole.kind == "barrier" and whole.needed:
        quiets = frozenset(point for point in group if point.kind == "quiet")
        return [quiets, group - quiets]
    return []


def _omission(kind: OmissionKind, group: Group, trial: Trial) -> Omission:
    clean = trial.clean
    return Omission(
        kind=kind,
        lines=tuple(sorted({(point.file, point.line) for point in group})),
        pipes=min(group).pipes,
        needed=clean is None,
        finding=trial.finding,
        reason=clean.coverage if clean else trial.difference or "",
        proved=clean is not None and clean.exhaustive,
        schedules=trial.schedules,
    )
