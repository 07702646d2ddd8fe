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
could be satisfied without that update, so a wait for all of N adds costs one run.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ranks._job import Job
from ranks._search.attempt import Attempt, attempt
from ranks._search.causality import Causality, Step, can_block, members
from ranks._search.conflicts import Steps, conflict
from ranks._search.spin_loops import SpinLoopPoller
from ranks._sim.effects import compares_true
from ranks._sim.listener import Listener
from ranks._sim.operation import Condition, Key, Operation
from ranks._sim.policies import Scheduler

_DEEPEST = 20_000  # steps in one run
_MOST_SUMS = 1024


@dataclass
class _Choice:
    """One point of the current run, at which one of the possible steps was `taken`."""

    options: int  # a hash of those steps, which the next run must find again
    taken: Key
    asleep: set[Key]  # tried here already, or covered by a run that branched off earlier
    to_try: list[Key] = field(default_factory=list)

    def covers(self, key: Key) -> bool:
        return key == self.taken or key in self.asleep or key in self.to_try


class Exploration:
    """Iterating gives each run and the order of its steps.

    Attributes:
        finished: Whether every run that was planned has been made.
        gap: Why those runs miss some behaviour, if they do.
        proved_a_loop: Whether they rely on a polling loop's turns being all alike.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._path: list[_Choice] = []
        self._walk: _Walk
        self.finished = False
        self.gap: str | None = None
        self.proved_a_loop = False

    @property
    def complete(self) -> bool:
        return self.finished and not self.gap

    def __iter__(self) -> Iterator[tuple[Attempt, list[Key]]]:
        while not self.finished:
            first_new = max(len(self._path) - 1, 0)
            self._walk = walk = _Walk(self._path, Causality())
            run = attempt(self._job, walk, [walk, walk.causality])
            walk.diverged |= len(walk.causality.steps) < len(self._path)  # it ended too soon
            self.gap = self.gap or walk.gap(run, self._job)
            self.proved_a_loop |= any(poller.proved_a_loop for poller in walk.pollers)
            self._note_alternatives(walk.causality, first_new)
            self.finished = walk.diverged or not self._advance()
            yield run, [step.operation.key for step in walk.causality.steps]

    def _advance(self) -> bool:
        """Turns the path to the deepest branch that is still to try, if there is one."""
        while self._path and not self._path[-1].to_try:
            self._path.pop()
        if self._path:
            choice = self._path[-1]
            choice.asleep.add(choice.taken)
            choice.taken = choice.to_try.pop()
        return bool(self._path)

    def _note_alternatives(self, causality: Causality, first_new: int) -> None:
        """Earlier runs have dealt with the steps before `first_new`."""
        steps = causality.steps
        # A wait that never ended here might have, had it been taken before some update.
        for step in (*steps[first_new:], *causality.waits_that_never_ended()):
            if can_block(step.operation):
                self._reverse_wait(step, steps)
            else:
                self._reverse(step, steps)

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
        least = most = 0  # what the updates after `early` can add to the slot
        for later, early in enumerate(wait.conflicts):
            update, condition = steps[early].operation, _only_condition(wait.operation)
            if _fails_without(wait.operation, update):
                continue
            if not condition or _might_hold(condition, update.before + least, update.before + most):
                # The later updates that could land without `early`, and so might stand in for it.
                others = [p for p in wait.conflicts[:later] if not steps[p].past >> early & 1]
                if not condition or _some_sum_holds(condition, update, [steps[p] for p in others]):
                    useful = wait.needs
                    for other in others:
                        useful |= steps[other].past
                    choice = self._path[early]
                    ways = self._ways_to(wait, useful, early, steps)
                    # Every way, since any one of them may lead past the value that the wait needs.
                    choice.to_try += [key for key in ways if not choice.covers(key)]
            least, most = least + min(update.value, 0), most + max(update.value, 0)

    def _ways_to(self, goal: Step, before_it: Steps, early: int, steps: list[Step]) -> list[Key]:
        """The steps possible just before `early` that lead to `goal` without it."""
        later = [p + early for p in members(before_it >> early)]
        # A step can go first if, from `early` on, its past holds nothing but itself.
        keys = [steps[p].operation.key for p in later if steps[p].past >> early == 1 << p - early]
        if not later or (can_block(goal.operation) and not goal.needs >> early):
            keys.append(goal.operation.key)
        return [key for key in keys if self._walk.was_possible(key, early)]


def _only_condition(wait: Operation) -> Condition | None:
    """None if there are several ways for the wait to end, so that any update might be needless."""
    return wait.conditions[0] if len(wait.conditions) == 1 and not wait.awaited_news else None


def _fails_without(wait: Operation, store: Operation) -> bool:
    """Whether a wait on a window needs this store. A later one to those elements follows it."""
    if wait.verb != "wait_data" or wait.awaited_news or store.overwritten is None:
        return False
    _, ours, theirs = np.intersect1d(
        wait.region.row_numbers(), store.region.row_numbers(), return_indices=True
    )
    return not compares_true(wait, store.overwritten[theirs], wait.wanted[ours])


def _might_hold(condition: Condition, least: int, most: int) -> bool:
    """Whether a value in a range satisfies a wait. This settles a wait for all N adds at once."""
    if condition.slot.wrapped(least) != least or condition.slot.wrapped(most) != most:
        return True
    return least <= condition.wanted <= most or any(map(condition.holds_for, (least, most)))


def _some_sum_holds(condition: Condition, update: Operation, adds: list[Step]) -> bool:
    """Whether what the slot held before `update`, plus some of `adds`, satisfies the wait."""
    values = {update.before}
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
        self.pollers: list[SpinLoopPoller] = []
        self._asleep: set[Key] = set()
        self._picked: Operation | None = None
        self._poll_made_alone: Operation | None = None
        self._went_on_unrecorded = False
        # The depths at which each step became possible or stopped being so, and a hash of those
        # that now are. A set of them at every depth would grow as the square of the run.
        self._changes: defaultdict[Key, list[int]] = defaultdict(list)
        self._options = 0

    def gap(self, run: Attempt, job: Job) -> str | None:
        """What this run did that the search cannot account for, and what to do about it."""
        if self.diverged:
            return (
                "the program is not deterministic, as two runs of one schedule differed: let it "
                "depend only on its rank, its args and what operations return"
            )
        if loop := next((poller.open_loop for poller in self.pollers if poller.open_loop), None):
            what, fix = (
                "polling loop",
                "end each turn that finds nothing with rank.idle(), or use wait() or wait_any()",
            )
            if loop.poll.verb == "load":
                what, fix = (
                    "loop that reads one row again and again",
                    "read it once, before the loop",
                )
            return (
                f"the {what} at {loop.poll.site.source_line} cannot be shown to repeat itself, "
                f"since {loop.reason}: {fix}"
            )
        if run.ending == "step limit":
            return f"a run passed max_steps, {job.max_steps:,}: end its loop, or raise max_steps"
        if self._went_on_unrecorded and (poll := self._poll_made_alone):
            return (
                f"the polling loop at {poll.site.source_line} went on although no answer had "
                "changed: let it depend only on what operations return"
            )
        if self._went_on_unrecorded:
            return f"a run is longer than the limit of {_DEEPEST:,} steps: use a shorter program"
        return None

    def was_possible(self, key: Key, depth: int) -> bool:
        return bisect_right(self._changes.get(key, ()), depth) % 2 == 1

    def poller(self, actor: int) -> SpinLoopPoller:
        self.pollers.append(SpinLoopPoller(self.patience))
        return self.pollers[-1]

    def offer(self, operation: Operation) -> None:
        self._toggle(operation.key, len(self.causality.steps))

    def withdraw(self, operation: Operation) -> None:
        self._toggle(operation.key, len(self.causality.steps))

    def pick(self, enabled: dict[Key, Operation]) -> Operation | None:
        depth = len(self.causality.steps)
        if self.causality.closed or depth >= _DEEPEST:
            self.causality.closed = self._went_on_unrecorded = True
            return next(iter(enabled.values()))
        if depth == len(self._path):
            awake = next((key for key in enabled if key not in self._asleep), None)
            if awake is None:
                return None
            self._path.append(_Choice(self._options, awake, self._asleep))
        choice = self._path[depth]
        if choice.options != self._options or choice.taken not in enabled:
            self.diverged = True
            return None
        self._picked = picked = enabled[choice.taken]
        self._toggle(picked.key, depth + 1)
        if picked.verb in ("abort", "timeout") and depth == len(self._path) - 1:
            # What such a step cancels or delays leaves no conflict in this run to be reversed.
            choice.to_try += [key for key in enabled if not choice.covers(key)]
        if depth == len(self._path) - 1:
            self._asleep = {key for key in choice.asleep if not conflict(enabled[key], picked)}
        return picked

    def happened(self, operation: Operation) -> None:
        # A step that was not picked is a poll made because nothing else can move.
        was_picked = operation is self._picked or not operation.does.reads
        if not was_picked and not self.causality.closed:
            self.causality.closed, self._poll_made_alone = True, operation

    def _toggle(self, key: Key, depth: int) -> None:
        if not self.causality.closed:
            self._changes[key].append(depth)
            self._options ^= hash(key)
