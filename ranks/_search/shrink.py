"""Makes a failing schedule as plain as it can be and still fail in the same way."""

import heapq
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from ranks._job import Job
from ranks._search.attempt import Attempt, Fault, attempt
from ranks._search.schedules import (
    IMITATING_STYLES,
    PLAIN_STYLES,
    Plain,
    Sampled,
    Schedule,
    Scripted,
)
from ranks._sim.listener import Listener
from ranks._sim.operation import Key, Operation
from ranks._sim.policies import Scheduler

_MOST_STEPS = 30_000  # spent on all of a job's findings, the first served first
_MOST_DEPARTURES = 6  # beyond this a seed makes the shorter token


class Witness(NamedTuple):
    """A schedule that shows a fault. An exhaustive search gives the order of its steps instead."""

    schedule: Schedule | Sequence[Key]
    fault: Fault
    digest: int
    steps: int


class Shown(NamedTuple):
    """A fault as a replay will show it. There is no schedule if none could show it again."""

    schedule: Schedule | None
    key: Hashable
    fault: Fault
    digest: int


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
        self._offered: list[tuple[int, Key]] = []  # a heap
        self.departures: list[tuple[int, Key]] = []

    def offer(self, operation: Operation) -> None:
        super().offer(operation)
        if operation.key in self._places:
            heapq.heappush(self._offered, (self._places[operation.key], operation.key))

    def pick(self, enabled: dict[Key, Operation]) -> Operation:
        usual = super().pick(enabled)
        while self._offered and self._offered[0][1] not in enabled:
            heapq.heappop(self._offered)
        key = self._offered[0][1] if self._offered else usual.key
        if key != usual.key:
            self.departures.append((self.picks, key))
        return enabled[key]


class Shrinker:
    """Shrinks the witnesses of one job."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._plain_runs: dict[int, Attempt] = {}
        self._reruns: dict[Schedule, Attempt] = {}
        self._steps_left = _MOST_STEPS

    def shrink(self, key: Hashable, found: Witness) -> Shown:
        """The fault, in the plainest schedule that was found to show it."""
        best = None
        if found.steps < self._steps_left / 4 or not isinstance(found.schedule, Sampled):
            best = self._plain(key, found) or self._pruned(key, found)
        if isinstance(found.schedule, Sampled):
            if not best or len(best[0].departures) > _MOST_DEPARTURES:
                return Shown(found.schedule, key, found.fault, found.digest)
        elif not best:
            return self._nearest(key, found)
        assert best
        return Shown(best[0], key, best[1].faults[key], best[1].digest)

    def rerun(self, schedule: Schedule) -> Attempt:
        """A run that no search has made, shared by the findings of one schedule."""
        if schedule not in self._reruns:
            self._reruns[schedule] = attempt(self._job, schedule.scheduler())
        return self._reruns[schedule]

    def _nearest(self, key: Hashable, found: Witness) -> Shown:
        """What a replay of an exhaustive search's run shows instead.

        A replay lets a polling loop take more turns, so a deadlock may find it at another line.
        """
        for script, run in self._imitations(found, IMITATING_STYLES[-1]):
            if key in run.faults:
                return Shown(script, key, run.faults[key], run.digest)
            for other, fault in run.faults.items():
                if fault.kind == found.fault.kind == "deadlock":
                    return Shown(script, other, fault, run.digest)
        return Shown(None, key, found.fault, found.digest)

    def _run(self, scheduler: Scheduler, *listeners: Listener) -> Attempt:
        run = attempt(self._job, scheduler, listeners)
        self._steps_left -= run.steps
        return run

    def _plain(self, key: Hashable, found: Witness) -> tuple[Scripted, Attempt] | None:
        for style in PLAIN_STYLES:
            if style not in self._plain_runs:
                self._plain_runs[style] = self._run(Scripted(style).scheduler())
            if _shows(self._plain_runs[style], key, found):
                return Scripted(style), self._plain_runs[style]
        return None

    def _pruned(self, key: Hashable, found: Witness) -> tuple[Scripted, Attempt] | None:
        """Writes the schedule as departures from a plain one, then drops all that it can."""
        for styles in IMITATING_STYLES:
            shown = [
                each for each in self._imitations(found, styles) if _shows(each[1], key, found)
            ]
            if best := min(shown, key=lambda each: len(each[0].departures), default=None):
                break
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

    def _imitations(
        self, found: Witness, styles: Sequence[int]
    ) -> Iterator[tuple[Scripted, Attempt]]:
        order = self._order(found.schedule)
        for style in styles:
            imitation = _Imitating(style, order)
            run = self._run(imitation)
            yield Scripted(style, tuple(imitation.departures)), run

    def _order(self, schedule: Schedule | Sequence[Key]) -> Sequence[Key]:
        if not isinstance(schedule, Sampled | Scripted):
            return schedule
        steps = _Steps()
        self._run(schedule.scheduler(), steps)
        return steps.keys


def _shows(run: Attempt, key: Hashable, found: Witness) -> bool:
    return key in run.faults and run.faults[key].depth_of_cause >= found.fault.depth_of_cause
