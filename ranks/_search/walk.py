"""One run of an exhaustive search: it follows the path of choices, and then extends it."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from ranks._job import Job
from ranks._search.attempt import Attempt
from ranks._search.causality import Causality
from ranks._search.conflicts import conflict, touches
from ranks._search.futile_turns import Futile, Lessons, Turn, TurnWatcher, answer_to
from ranks._search.spin_loops import SpinLoopPoller
from ranks._sim.listener import Listener
from ranks._sim.operation import Key, Operation
from ranks._sim.policies import Scheduler

_DEEPEST = 20_000  # steps in one run
_IDLE_OR_WAIT = "end each turn that finds nothing with rank.idle(), or use wait() or wait_any()"


@dataclass
class Choice:
    """One point of the current run, at which one of the possible steps was `taken`."""

    options: int  # a hash of those steps, which the next run must find again
    taken: Key | None  # None: the next run is to choose
    asleep: set[Key]  # tried here already, or covered by a run that branched off earlier
    to_try: list[Key] = field(default_factory=list)
    is_forced: bool = False  # whether the step is a futile load, taken for want of any other

    def covers(self, key: Key) -> bool:
        return key == self.taken or key in self.asleep or key in self.to_try


class Walk(Scheduler, Listener):
    """Follows the path to its end, then extends it with whatever is oldest and awake.

    Attributes:
        retry: Whether it was given up for what it has learnt, and left its path to be run anew.
    """

    def __init__(self, path: list[Choice], lessons: Lessons | None) -> None:
        self.causality = Causality()
        self.pollers: list[SpinLoopPoller] = []
        self.diverged = False
        self.retry = False
        self._path = path
        self._lessons = lessons
        self._turns: dict[int, TurnWatcher] = {}  # by actor
        self._histories: dict[Operation, Hashable] = {}  # of its actor, at the call of each poll
        self._idles: Counter[int] = Counter()  # by actor, but for those in futile turns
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
            what, fix = "polling loop", _IDLE_OR_WAIT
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

    def cut_loose(self) -> None:
        """Its pollers refer back to it. Without them, its records are freed at once."""
        self.pollers.clear()
        self._turns.clear()

    def was_possible(self, key: Key, depth: int) -> bool:
        return bisect_right(self._changes.get(key, ()), depth) % 2 == 1

    def futile(self, load: Operation) -> Futile | None:
        """What is known of the answers to a load, if any of them makes its turn futile."""
        return self._lessons.futile.get(self._histories.get(load)) if self._lessons else None

    def actors_that_kept_an_idle(self) -> set[int]:
        return {actor for actor, count in self._idles.items() if count}

    def loads_that_might_race(self) -> Iterator[Hashable]:
        """The histories of polls that came by chance after a `write`, or a use of their target."""
        steps = self.causality.steps
        if self._histories:
            for load, _, conflicts, _ in (*steps, *self.causality.never_taken(self._is_a_poll)):
                rivals = (steps[position].operation for position in conflicts)
                if self._is_a_poll(load) and any(_might_race(load, each) for each in rivals):
                    yield self._histories[load]

    def poller(self, actor: int) -> SpinLoopPoller:
        if self._lessons:
            self._turns[actor] = TurnWatcher(actor, self._lessons, self._histories, self._learn)
        self.pollers.append(SpinLoopPoller(self.patience, self._turns.get(actor)))
        return self.pollers[-1]

    def offer(self, operation: Operation) -> None:
        self._toggle(operation.key, len(self.causality.steps))

    def withdraw(self, operation: Operation) -> None:
        self._toggle(operation.key, len(self.causality.steps))

    def pick(self, enabled: dict[Key, Operation]) -> Operation | None:
        depth, path = len(self.causality.steps), self._path
        if self.retry:
            return None
        if self.causality.closed or depth >= _DEEPEST:
            oldest, self.causality.closed = next(iter(enabled.values())), True
            self._went_on_unrecorded |= not (self._poll_made_alone and oldest.is_between_polls)
            return oldest
        if depth == len(path):
            path.append(Choice(self._options, None, self._asleep))
        choice = path[depth]
        if choice.options != self._options or (choice.taken and choice.taken not in enabled):
            self.diverged = True
            return None
        if depth == len(path) - 1:
            self._choose(choice, enabled)
        if not choice.taken:
            path.pop()
            return None
        self._picked = picked = enabled[choice.taken]
        self._toggle(picked.key, depth + 1)
        return picked

    def blocked(self, operations: list[Operation]) -> None:
        if operations[0].call == "idle":
            self._idles[operations[0].actor] += 1

    def handed_over(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        if self._lessons:
            history = tuple(self._turns[actor].history for actor in sources)
            for actor in targets:
                self._turns[actor].history = hash((self._turns[actor].history, history))

    def happened(self, operation: Operation) -> None:
        # A step that was not picked is a poll made because nothing else can move.
        was_picked = operation is self._picked or not operation.does.reads
        if not was_picked and not self.causality.closed:
            self.causality.closed, self._poll_made_alone = True, operation
        if operation.verb == "abort":  # no turn follows these copies now, so none is futile
            for each in self.causality.waiting:
                if each.launch is operation.launch and each.does.lands_later:
                    self._histories.pop(each, None)

    def _choose(self, choice: Choice, enabled: dict[Key, Operation]) -> None:
        """Settles the last choice of the path. It takes nothing if all would only repeat others."""
        if not choice.taken or self._is_futile(enabled[choice.taken]):
            choice.to_try = [key for key in choice.to_try if not self._is_futile(enabled[key])]
            awake = (
                k for k, op in enabled.items() if k not in choice.asleep and not self._is_futile(op)
            )
            choice.taken = choice.to_try.pop() if choice.to_try else next(awake, None)
            choice.is_forced = not choice.taken and all(map(self._must_be_taken, enabled.values()))
            if choice.is_forced:
                choice.taken = next(iter(enabled))
        if not choice.taken:
            return
        picked = enabled[choice.taken]
        if picked.verb in ("abort", "timeout"):
            # What such a step cancels or delays leaves no conflict in this run to be reversed.
            choice.to_try += [key for key in enabled if not choice.covers(key)]
        self._asleep = {key for key in choice.asleep if not conflict(enabled[key], picked)}

    def _is_a_poll(self, operation: Operation) -> bool:
        return operation in self._histories

    def _is_futile(self, operation: Operation) -> bool:
        futile = self.futile(operation) if operation.does.observes else None
        return futile is not None and answer_to(operation) in futile.answers

    def _must_be_taken(self, operation: Operation) -> bool:
        """With nothing else to do, futile turns lead to a deadlock or a timeout.

        But if an earlier answer of the turn has changed, another run begins the turn after that.
        """
        futile = self.futile(operation)
        if not futile or not self._is_futile(operation):
            return False
        return not self._turns[operation.actor].is_outdated(futile)

    def _learn(self, turn: Turn | None) -> None:
        causality, lessons = self.causality, self._lessons
        if self.retry or causality.closed or not lessons:
            return
        if not turn:
            self.retry = True
            return
        if not causality.completes(turn.load, turn.reads):
            return
        self._idles[turn.load.actor] -= turn.idles
        depth = causality.position_of(turn.load)
        if not self._path[depth].is_forced:
            lessons.learn(turn)
            del self._path[depth + 1 :]
            self._path[depth].taken, self.retry = None, True

    def _toggle(self, key: Key, depth: int) -> None:
        if not self.causality.closed:
            self._changes[key].append(depth)
            self._options ^= hash(key)


def _might_race(load: Operation, rival: Operation) -> bool:
    """Given that they conflict. An atomic load races with no update of its slot but a `write`."""
    if rival.verb == "write":
        return True
    if not load.sources:
        return False
    return any(touch.place is load.buffer for touch in touches(rival))
