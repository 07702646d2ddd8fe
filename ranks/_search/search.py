"""The search for faults: a sample of schedules, or all that differ."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from ranks._findings import Report
from ranks._job import Job
from ranks._search import tokens
from ranks._search.attempt import Attempt, attempt
from ranks._search.exhaustive import Exploration
from ranks._search.schedules import Sampled, Schedule
from ranks._search.shrink import Shown, Shrinker, Witness
from ranks._sim.operation import Key
from ranks._sim.policies import PATIENT_SCHEDULES

# Once the verdict is in, more runs only add detail, so they get this many steps in all.
_STEPS_AFTER_A_FAULT = 200_000
_STEPS_FOR_A_PROOF = 1_500_000


class Effort(NamedTuple):
    """How far to search. `is_bound` says that `schedules` limits an exhaustive search."""

    seed: int
    schedules: int
    exhaustive: bool
    is_bound: bool


class Search:
    """Gathers the faults of many runs of one job."""

    def __init__(self, job: Job, after_each: Callable[[Attempt], None]) -> None:
        self._job = job
        self._after_each = after_each
        self._witnesses: dict[Hashable, Witness] = {}
        self._schedules = 0
        self._steps_since_a_fault = 0
        self._exhaustive = False
        self._cut_short: str | None = None

    def cover(self, effort: Effort) -> None:
        if effort.exhaustive and effort.is_bound:
            self.explore(effort.schedules)
        elif not (effort.exhaustive and self.explore(None)):
            self.sample(effort.seed, effort.schedules)

    def sample(self, seed: int, schedules: int) -> None:
        for number in range(schedules):
            if self._has_enough:
                return
            schedule = Sampled(seed, number)
            self._record(attempt(self._job, schedule.scheduler()), schedule)

    def explore(self, most_schedules: int | None) -> bool:
        """Tries every distinct behaviour, within bounds, and says whether it got to the end."""
        exploration, steps = Exploration(self._job), 0
        for run, order in exploration:
            self._record(run, order)
            steps += run.steps
            bound = None if exploration.finished else self._bound_passed(steps, most_schedules)
            self._cut_short = exploration.gap or bound
            if bound or (exploration.gap and steps > _STEPS_AFTER_A_FAULT):
                break
        if exploration.complete and exploration.proved_a_loop:
            # The proof took a polling loop for one that never gives up. Put that to the test.
            known = set(self._witnesses)
            allowed = most_schedules - self._schedules if most_schedules else PATIENT_SCHEDULES.stop
            self.sample(0, min(allowed, PATIENT_SCHEDULES.stop))
            if self._witnesses.keys() - known:
                self._cut_short = "a sampled schedule showed a finding that the search had not"
        self._exhaustive = not self._cut_short
        return self._exhaustive

    def report(self) -> Report:
        shrinker, findings = Shrinker(self._job), {}
        for key, witness in self._witnesses.items():
            shown = shrinker.shrink(key, witness)
            if shown.key not in findings:
                findings[shown.key] = shown.fault.finding(self._token(shown, shrinker))
        size = self._job.size
        return Report(
            [*findings.values()], self._schedules, self._exhaustive, self._cut_short, size
        )

    @property
    def _has_enough(self) -> bool:
        return self._steps_since_a_fault > _STEPS_AFTER_A_FAULT

    def _token(self, shown: Shown, shrinker: Shrinker) -> str | None:
        """None unless it has been read back and replayed, as a user will."""
        if shown.schedule is None:
            return None
        text = tokens.encode(self._job, shown.schedule, shown.digest)
        again = shrinker.rerun(tokens.decode(self._job, text).schedule)
        return text if again.digest == shown.digest and shown.key in again.faults else None

    def _bound_passed(self, steps: int, most_schedules: int | None) -> str | None:
        if self._has_enough:
            return f"it went on for only {_STEPS_AFTER_A_FAULT:,} steps after the first finding"
        if self._schedules == most_schedules:
            return f"it reached the bound on schedules, {most_schedules:,}: allow more"
        if most_schedules is None and steps > _STEPS_FOR_A_PROOF:
            fewer = "fewer ranks or rounds" if self._job.size > 2 else "a shorter program"
            return (
                f"it reached the limit of {_STEPS_FOR_A_PROOF:,} steps in all: use {fewer}, or "
                "give a bound on schedules, which replaces this limit"
            )
        return None

    def _record(self, run: Attempt, schedule: Schedule | Sequence[Key]) -> None:
        for key, fault in run.faults.items():
            known = self._witnesses.get(key)
            if not known or fault.depth_of_cause > known.fault.depth_of_cause:
                self._witnesses[key] = Witness(schedule, fault, run.digest, max(run.steps, 1))
        self._count(run.steps)
        self._after_each(run)

    def _count(self, steps: int) -> None:
        self._schedules += 1
        if self._witnesses:
            self._steps_since_a_fault += steps
