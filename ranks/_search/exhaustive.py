"""Every distinct behaviour of a program, by dynamic partial-order reduction.

Two runs that differ only in the order of steps that do not conflict end alike, so one run is made
for each way of ordering those that do. The search is depth-first over one path of choices, and
keeps no state of the program: each run starts afresh and follows the path.

Two ideas keep it from making more runs than that (Abdulla and others, "Source Sets", 2017):

- After a run, each pair of steps that conflicted by chance is *reversed*. The choice at the earlier
  step gets a note to try, instead, a step that leads to the later one.
- A step that has been tried at a choice is *asleep* in that choice's other branches, until a step
  that conflicts with it is taken. Taking it sooner would repeat a run with two steps swapped.

A wait is special, since it cannot always be taken sooner. It is reversed with an update only if it
could be satisfied without that update, so a wait for all of N adds costs one run. The load of
a polling loop counts as a wait once it has been found futile for some answer.
"""

from collections.abc import Callable, Iterator

import numpy as np

from ranks._job import Job
from ranks._search.attempt import Attempt, attempt
from ranks._search.causality import Step, members
from ranks._search.conflicts import Steps
from ranks._search.futile_turns import Lessons
from ranks._search.garbage import seldom_collecting
from ranks._search.walk import Choice, Walk
from ranks._sim.effects import compares_true
from ranks._sim.operation import Condition, Key, Operation, Slot

_MOST_SUMS = 1024


class Exploration:
    """Iterating gives each run and the order of its steps.

    Attributes:
        finished: Whether every run that was planned has been made.
        gap: Why those runs miss some behaviour, if they do.
        proved_a_loop: Whether they rely on a polling loop's turns being all alike.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._path: list[Choice] = []
        self._lessons: Lessons | None = Lessons()
        self._first_new = 0  # earlier runs have dealt with the steps before this
        self._walk: Walk
        self.finished = False
        self.gap: str | None = None
        self.proved_a_loop = False

    @property
    def complete(self) -> bool:
        return self.finished and not self.gap

    def __iter__(self) -> Iterator[tuple[Attempt, list[Key]]]:
        while not self.finished:
            yield self._run_the_path()

    @seldom_collecting()  # until the walk is over, or a collection would go through all of it
    def _run_the_path(self) -> tuple[Attempt, list[Key]]:
        """Makes one run, and then turns the path towards the next."""
        planned = len(self._path)
        self._walk = walk = Walk(self._path, self._lessons)
        run = attempt(self._job, walk, [walk, walk.causality])
        steps = walk.causality.steps
        self.proved_a_loop |= walk.retry or any(each.proved_a_loop for each in walk.pollers)
        if self._must_unlearn(run):
            self._path, self._lessons, self._first_new = [], None, 0
        elif walk.retry:
            self._first_new = min(self._first_new, len(self._path) - 1)
        else:
            walk.diverged |= len(steps) < min(planned, len(self._path))  # it ended too soon
            self.gap = self.gap or walk.gap(run, self._job)
            self._note_alternatives(steps)
            self.finished = walk.diverged or not self._advance()
            self._first_new = len(self._path) - 1
        walk.cut_loose()
        del self._walk
        return run, [step.operation.key for step in steps]

    def _must_unlearn(self, run: Attempt) -> bool:
        lessons, walk = self._lessons, self._walk
        if not lessons:
            return False
        lessons.might_race.update(walk.loads_that_might_race())
        if run.ending != "abandoned" and not walk.retry:
            lessons.kept_an_idle |= walk.actors_that_kept_an_idle()
        return not lessons.sound

    def _advance(self) -> bool:
        """Turns the path to the deepest branch that is still to try, if there is one."""
        while self._path and not self._path[-1].to_try:
            self._path.pop()
        if self._path:
            choice = self._path[-1]
            assert choice.taken
            choice.asleep.add(choice.taken)
            choice.taken, choice.is_forced = choice.to_try.pop(), False
        return bool(self._path)

    def _note_alternatives(self, steps: list[Step]) -> None:
        # A wait that never ended here might have, had it been taken before some update.
        for step in (*steps[self._first_new :], *self._walk.causality.never_taken(self._is_a_wait)):
            if self._is_a_wait(step.operation):
                self._reverse_wait(step, steps)
            else:
                self._reverse(step, steps)

    def _is_a_wait(self, operation: Operation) -> bool:
        """Whether it depends on what memory holds, if the step is taken at all."""
        if operation.conditions or operation.is_ready or operation.awaited_news:
            return True
        return operation.does.observes and self._walk.futile(operation) is not None

    def _reverse(self, late: Step, steps: list[Step]) -> None:
        """Plans to take `late` before each step that it directly follows by chance."""
        indirect = 0  # steps that `late` follows through a later conflict, which is reversed first
        for early in late.conflicts:
            if not indirect >> early & 1:
                others = late.needs  # all that `late` depends on, but for `early`
                for other in late.conflicts:
                    others |= steps[other].past if other != early else 0
                ways = self._ways_to(late, others, early, steps)
                # One way is enough, since every step can be taken whenever its needs are met.
                if not any(map(self._path[early].covers, ways)):
                    self._path[early].to_try += ways[:1]
            indirect |= steps[early].past

    def _reverse_wait(self, wait: Step, steps: list[Step]) -> None:
        """Plans to end `wait` without each update that it might not need."""
        operation = wait.operation
        least = most = 0  # what the updates after `early` can add to the slot
        for later, early in enumerate(wait.conflicts):
            update = steps[early].operation
            if not _needs(operation, update, least, most):
                # The later updates that could land without `early`, and so might stand in for it.
                others = [p for p in wait.conflicts[:later] if not steps[p].past >> early & 1]
                passes = self._test_of(operation, update)
                if not passes or _some_sum(passes, update, [steps[p] for p in others]):
                    useful = wait.needs
                    for other in others:
                        useful |= steps[other].past
                    ways = self._ways_to(wait, useful, early, steps)
                    if passes and not passes(update.before):
                        ways = [key for key in ways if key != operation.key]
                    # Every way, since any one of them may lead past the value that the wait needs.
                    choice = self._path[early]
                    choice.to_try += [key for key in ways if not choice.covers(key)]
            least, most = least + min(update.value, 0), most + max(update.value, 0)

    def _test_of(self, wait: Operation, update: Operation) -> Callable[[int], bool] | None:
        """Which values of the slot that `update` touched would end a wait on that slot alone."""
        slot, *more = wait.locations
        is_on_it = update.does.on == "signal" and update.locations == (slot,)
        if more or wait.awaited_news or not is_on_it or not isinstance(slot, Slot):
            return None
        if wait.conditions:
            return lambda value: wait.conditions[0].holds_for(slot.wrapped(value))
        if futile := self._walk.futile(wait):
            return lambda value: (slot.wrapped(value),) not in futile.answers
        return None

    def _ways_to(self, goal: Step, before_it: Steps, early: int, steps: list[Step]) -> list[Key]:
        """The steps possible just before `early` that lead to `goal` without it."""
        later = [p + early for p in members(before_it >> early)]
        # A step can go first if, from `early` on, its past holds nothing but itself.
        keys = [steps[p].operation.key for p in later if steps[p].past >> early == 1 << p - early]
        if not later or (self._is_a_wait(goal.operation) and not goal.needs >> early):
            keys.append(goal.operation.key)
        return [key for key in keys if self._walk.was_possible(key, early)]


def _needs(wait: Operation, update: Operation, least: int, most: int) -> bool:
    """Whether a wait plainly cannot end without an update. This is quick for N adds too."""
    if wait.awaited_news:
        return False
    if len(wait.conditions) == 1 and update.does.on == "signal":
        return not _might_hold(wait.conditions[0], update.before + least, update.before + most)
    if wait.verb != "wait_data" or update.overwritten is None:
        return False
    # Any later store to the same elements follows this one, and so cannot stand in for it.
    _, ours, theirs = np.intersect1d(
        wait.region.row_numbers(), update.region.row_numbers(), return_indices=True
    )
    return not compares_true(wait, update.overwritten[theirs], wait.wanted[ours])


def _might_hold(condition: Condition, least: int, most: int) -> bool:
    """Whether a value in a range satisfies a wait."""
    if condition.slot.wrapped(least) != least or condition.slot.wrapped(most) != most:
        return True
    return least <= condition.wanted <= most or any(map(condition.holds_for, (least, most)))


def _some_sum(passes: Callable[[int], bool], update: Operation, adds: list[Step]) -> bool:
    """Whether what the slot held before `update`, plus some of `adds`, passes a test."""
    values = {update.before}
    for add in adds:
        values |= {value + add.operation.value for value in values}
        if len(values) > _MOST_SUMS:
            return True
    return any(map(passes, values))
