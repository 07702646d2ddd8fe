"""Every distinct behaviour of a program, by dynamic partial-order reduction.

One run is made for each way of ordering the steps that conflict. After a run, each conflict
that could have gone the other way leaves a note to try something else at the earlier step (a
source set), and steps that were tried there already are put to sleep. A wait is moved before an
update only if it could be satisfied without it, so a wait for all of N adds costs one run.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ranks._job import Job
from ranks._search.attempt import Attempt, attempt
from ranks._search.causality import Causality, Step, Steps, conflict, members
from ranks._search.stutter import StutterPoller
from ranks._sim.policies import Scheduler
from ranks._sim.state import Key, Listener, Operation

_DEEPEST = 20_000  # steps in one run
_MOST_SUMS = 1024


@dataclass
class _Choice:
    """One point of the current run, at which any of `options` could be taken."""

    options: frozenset[Key]
    taken: Key
    asleep: set[Key]  # tried here already, or covered by a run that branched off earlier
    to_try: list[Key] = field(default_factory=list)

    def covers(self, key: Key) -> bool:
        return key == self.taken or key in self.asleep or key in self.to_try


class Exploration:
    """Iterating gives each run and the order of its steps. `complete` says if that was all."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._path: list[_Choice] = []
        self.cut_short = False
        self.saw_a_loop = False
        self.complete = False

    def __iter__(self) -> Iterator[tuple[Attempt, list[Key]]]:
        while True:
            first_new = max(len(self._path) - 1, 0)
            walk = _Walk(self._path, Causality(self._job.size))
            run = attempt(self._job, walk, [walk, walk.causality])
            self.cut_short |= walk.lost or run.ending == "step limit"
            self.saw_a_loop |= any(poller.saw_a_loop for poller in walk.pollers)
            self._note_alternatives(walk.causality, first_new)
            more = not walk.diverged and self._advance()
            self.complete = not more and not self.cut_short
            yield run, [step.operation.key for step in walk.causality.steps]
            if not more:
                return

    def _advance(self) -> bool:
        while self._path and not self._path[-1].to_try:
            self._path.pop()
        if self._path:
            choice = self._path[-1]
            choice.asleep.add(choice.taken)
            choice.taken = choice.to_try.pop()
        return bool(self._path)

    def _note_alternatives(self, causality: Causality, first_new: int) -> None:
        steps = causality.steps
        unfinished = [
            Step(operation, needs, causality.conflicts(operation, needs), 0)
            for operation, needs in causality.waiting.items()
            if _can_block(operation)
        ]
        for step in (*steps[first_new:], *unfinished):
            if _can_block(step.operation):
                self._reverse_wait(step, steps)
            else:
                self._reverse(step, steps)

    def _reverse(self, late: Step, steps: list[Step]) -> None:
        """Plans to take `late` before each step that it directly follows by chance."""
        indirect = 0
        for early in late.conflicts:
            if not indirect >> early & 1:
                others = late.needs
                for other in late.conflicts:
                    others |= steps[other].past if other != early else 0
                ways = self._ways_to(late, others, early, steps)
                if not any(map(self._path[early].covers, ways)):
                    self._path[early].to_try += ways[:1]
            indirect |= steps[early].past

    def _reverse_wait(self, wait: Step, steps: list[Step]) -> None:
        """Plans to end `wait` without each update that it might not need."""
        for early in wait.conflicts:
            others = [p for p in wait.conflicts if p > early and not steps[p].past >> early & 1]
            if _might_do_without(wait.operation, steps[early], [steps[p] for p in others]):
                useful = wait.needs
                for other in others:
                    useful |= steps[other].past
                choice = self._path[early]
                ways = self._ways_to(wait, useful, early, steps)
                choice.to_try += [key for key in ways if not choice.covers(key)]

    def _ways_to(self, goal: Step, before_it: Steps, early: int, steps: list[Step]) -> list[Key]:
        """The steps possible just before `early` that lead to `goal` without it."""
        later = [p + early for p in members(before_it >> early)]
        keys = [steps[p].operation.key for p in later if steps[p].past >> early == 1 << p - early]
        if not later or (_can_block(goal.operation) and not goal.needs >> early):
            keys.append(goal.operation.key)
        return [key for key in keys if key in self._path[early].options]


def _can_block(operation: Operation) -> bool:
    return bool(operation.conditions or operation.awaited_news)


def _might_do_without(wait: Operation, update: Step, adds: list[Step]) -> bool:
    """Whether what the slot held before `update`, plus some of `adds`, satisfies the wait."""
    if len(wait.conditions) != 1 or wait.awaited_news:
        return True
    (condition,) = wait.conditions
    values = {update.operation.before}
    for add in adds:
        values |= {condition.slot.wrapped(value + add.operation.value) for value in values}
        if len(values) > _MOST_SUMS:
            return True
    return any(map(condition.holds_for, values))


class _Walk(Scheduler, Listener):
    """Follows the path to its end, then extends it with whatever is oldest and awake."""

    def __init__(self, path: list[_Choice], causality: Causality) -> None:
        self.causality = causality
        self.diverged = False
        self._path = path
        self.pollers: list[StutterPoller] = []
        self._asleep: set[Key] = set()
        self._picked: Operation | None = None
        self._went_on_unrecorded = False

    @property
    def lost(self) -> bool:
        """Whether this run did something that the search cannot account for."""
        gave_up = any(poller.gave_up for poller in self.pollers)
        return self.diverged or self._went_on_unrecorded or gave_up

    def poller(self) -> StutterPoller:
        self.pollers.append(StutterPoller(self.patience))
        return self.pollers[-1]

    def pick(self, enabled: dict[Key, Operation]) -> Operation | None:
        depth = len(self.causality.steps)
        if self.causality.closed or depth >= _DEEPEST:
            self.causality.closed = self._went_on_unrecorded = True
            return next(iter(enabled.values()))
        if depth == len(self._path):
            awake = next((key for key in enabled if key not in self._asleep), None)
            if awake is None:
                return None
            self._path.append(_Choice(frozenset(enabled), awake, self._asleep))
        choice = self._path[depth]
        if choice.options != enabled.keys():  # the program is not deterministic
            self.diverged = True
            return None
        self._picked = picked = enabled[choice.taken]
        if depth == len(self._path) - 1:
            self._asleep = {key for key in choice.asleep if not conflict(enabled[key], picked)}
        return picked

    def happened(self, operation: Operation) -> None:
        # A step that was not picked is a poll made because nothing else can move.
        if operation is not self._picked and operation.verb != "fence":
            self.causality.closed = True
