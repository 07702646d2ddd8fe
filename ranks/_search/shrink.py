"""Makes a failing schedule as plain as it can be and still fail in the same way."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ranks._job import Job
from ranks._search.attempt import Attempt, Fault, attempt
from ranks._search.schedules import STYLES, Plain, Sampled, Schedule, Scripted
from ranks._sim.policies import Scheduler
from ranks._sim.state import Key, Listener, Operation

_MOST_STEPS = 30_000  # spent on all of a job's findings, the first served first
_MOST_DEPARTURES = 6  # beyond this a seed makes the shorter token


class Witness(NamedTuple):
    """A schedule that shows a fault. An exhaustive search gives the order of its steps instead."""

    schedule: Schedule | Sequence[Key]
    fault: Fault
    digest: int
    steps: int


class _Steps(Listener):
    def __init__(self) -> None:
        self.keys: list[Key] = []

    def happened(self, operation: Operation) -> None:
        self.keys.append(operation.key)


class _Imitating(Plain):
    """Takes steps in a given order, and notes where that departs from the plain schedule."""

    def __init__(self, style: int, order: Sequence[Key]) -> None:
        super().__init__(style)
        self._places = {key: place for place, key in enumerate(order)}
        self.departures: list[tuple[int, Key]] = []

    def pick(self, enabled: dict[Key, Operation]) -> Operation:
        usual = super().pick(enabled)
        key = min(enabled.keys() & self._places, key=self._places.__getitem__, default=usual.key)
        if key != usual.key:
            self.departures.append((self.picks, key))
        return enabled[key]


class Shrinker:
    """Shrinks the witnesses of one job."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._plain_runs: dict[int, Attempt] = {}
        self._steps_left = _MOST_STEPS

    def shrink(self, key: Hashable, found: Witness) -> tuple[Schedule, Fault, int]:
        """The plainest schedule found, the fault as it shows there, and that run's digest."""
        best = None
        if found.steps < self._steps_left / 4 or not isinstance(found.schedule, Sampled):
            best = self._plain(key, found) or self._pruned(key, found)
        if isinstance(found.schedule, Sampled):
            if not best or len(best[0].departures) > _MOST_DEPARTURES:
                return found.schedule, found.fault, found.digest
        elif not best:  # the program is not deterministic, as a replay will say
            return Scripted(0), found.fault, found.digest
        assert best
        return best[0], best[1].faults[key], best[1].digest

    def _run(self, scheduler: Scheduler, *listeners: Listener) -> Attempt:
        run = attempt(self._job, scheduler, listeners)
        self._steps_left -= run.steps
        return run

    def _plain(self, key: Hashable, found: Witness) -> tuple[Scripted, Attempt] | None:
        for style in STYLES:
            if style not in self._plain_runs:
                self._plain_runs[style] = self._run(Scripted(style).scheduler())
            if _shows(self._plain_runs[style], key, found):
                return Scripted(style), self._plain_runs[style]
        return None

    def _pruned(self, key: Hashable, found: Witness) -> tuple[Scripted, Attempt] | None:
        """Writes the schedule as departures from a plain one, then drops all that it can."""
        order = self._order(found.schedule)
        best = None
        for style in STYLES[:2]:
            imitation = _Imitating(style, order)
            run = self._run(imitation)
            script = Scripted(style, tuple(imitation.departures))
            if _shows(run, key, found) and (not best or len(script[1]) < len(best[0].departures)):
                best = script, run
        if not best:
            return None
        tries, span = self._steps_left // 3 // found.steps, len(best[0].departures)
        while span and tries > 0:
            # From the end, since dropping a departure renumbers the picks after it.
            for start in reversed(range(0, len(best[0].departures), span)[-tries:]):
                style, departures = best[0]
                script = Scripted(style, departures[:start] + departures[start + span :])
                run, tries = self._run(script.scheduler()), tries - 1
                if _shows(run, key, found):
                    best = script, run
            span //= 2
        return best

    def _order(self, schedule: Schedule | Sequence[Key]) -> Sequence[Key]:
        if not isinstance(schedule, Sampled | Scripted):
            return schedule
        steps = _Steps()
        self._run(schedule.scheduler(), steps)
        return steps.keys


def _shows(run: Attempt, key: Hashable, found: Witness) -> bool:
    return key in run.faults and run.faults[key].insight >= found.fault.insight
