"""The search of one mutant, which ends as soon as it has a difference worth showing."""

import contextlib
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from ranks._findings import Finding, Kind, Report
from ranks._job import Job
from ranks._mutation.census import Census, Group
from ranks._mutation.omitting import Simulator
from ranks._mutation.results import Results
from ranks._mutation.watchdog import Watchdog
from ranks._search.attempt import Attempt, Fault
from ranks._search.search import Effort, Search

# Causes come before their after-effects.
_TEACHES_MOST: tuple[Kind, ...] = (
    "race",
    "signal-race",
    "uninitialized",
    "overflow",
    "deadlock",
    "error",
    "flag",
)
_RACES = _TEACHES_MOST[:2]
# A wait's value from another run can cause the other kinds by itself, as it may not fit this run.
_DESPITE_A_BORROWED_ANSWER = _TEACHES_MOST[:3]
_SCHEDULES_BEFORE_A_PROOF = 16
_SCHEDULES_INSTEAD_OF_A_PROOF = 200
_SCHEDULES_FOR_A_BETTER_FINDING = 8


@dataclass(frozen=True)
class Original:
    """The clean program, and what its check has shown.

    Attributes:
        patience: Seconds for which a mutant may compute without making a call.
    """

    job: Job
    effort: Effort
    report: Report
    census: Census
    results: Results
    patience: float


class _EnoughError(Exception):
    pass


class Trial:
    """Runs the program without some of its calls.

    Attributes:
        clean: The report of the search, if it found no difference.
    """

    def __init__(self, original: Original, left_out: Group, progress: Callable[[], None]) -> None:
        self.simulator = Simulator(left_out, original.census)
        self.schedules = 0
        self.clean: Report | None = None
        self._original = original
        self._progress = progress
        self._job = dataclasses.replace(original.job, simulator=self.simulator)
        self._watchdog = Watchdog(self.simulator, original.patience)
        # Half a flag pair is a `flag` fault first of all, and any race follows from that.
        is_half = {point.kind for point in left_out} in ({"set_flag"}, {"wait_flag"})
        self._sought: tuple[Kind, ...] = ("flag",) if is_half else _RACES
        self._fault: Fault | None = None
        self._other_result: str | None = None
        self._differing_since = 0

    def run(self) -> None:
        effort, baseline = self._original.effort, self._original.report
        with contextlib.suppress(_EnoughError), self._watchdog.watching():
            search = Search(self._job, self._judge)
            if baseline.exhaustive:
                search.sample(effort.seed, min(effort.schedules, _SCHEDULES_BEFORE_A_PROOF))
                if not self.difference:
                    search = Search(self._job, self._judge)
                    search.cover(effort)
            elif effort.exhaustive:  # the program was too much for a proof even with all its order
                search.sample(effort.seed, min(effort.schedules, _SCHEDULES_INSTEAD_OF_A_PROOF))
            else:
                search.sample(effort.seed, effort.schedules)
            if not self.difference:
                self.clean = search.report()

    @property
    def finding(self) -> Finding | None:
        return self._fault.without_replay() if self._fault else None

    @property
    def difference(self) -> str | None:
        if self._fault:
            return f"{self._fault.kind}: {self._fault.message().splitlines()[0]}"
        if self._answer_is_used:
            return "the program lacks the value that this wait returns, and it uses that value"
        return self._other_result

    @property
    def _answer_is_used(self) -> bool:
        used = self._original.census.answer_used | self.simulator.census.answer_used
        return not used.isdisjoint(self.simulator.left_out)

    def _judge(self, run: Attempt) -> None:
        self.schedules += 1
        self._progress()
        kinds = _DESPITE_A_BORROWED_ANSWER if self._answer_is_used else _TEACHES_MOST
        faults = [fault for fault in run.faults.values() if fault.kind in kinds]
        self._fault = min(filter(None, [self._fault, *faults]), key=self._rank, default=None)
        if run.ending == "finished" and not (run.faults or self._other_result):
            self._other_result = self._original.results.news_in(run.results)
        if not (self._fault or self._other_result or self._answer_is_used):
            return
        self._differing_since = self._differing_since or self.schedules
        if (
            (self._fault and self._fault.kind in self._sought)
            or self.schedules - self._differing_since >= _SCHEDULES_FOR_A_BETTER_FINDING
            or run.ending == "step limit"  # each such run is slow
            or self._watchdog.has_fired
        ):
            raise _EnoughError

    def _rank(self, fault: Fault) -> tuple[bool, int]:
        return fault.kind not in self._sought, _TEACHES_MOST.index(fault.kind)
