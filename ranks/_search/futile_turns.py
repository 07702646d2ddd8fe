"""Finds the turns of polling loops that find nothing and change nothing, so that none branches.

Such a turn can be left out of any run. What remains is a run too, with the same results, and with
no more order between its steps, so with the same faults. The search therefore treats the turn's
last load as a wait for any other answer. It learns which answers are futile by trying each once.

A program depends only on what its operations return. So what was learnt holds in every run in which
that actor has had the same answers so far, which is its *history*.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ranks._search.execution import Execution, Position
from ranks._search.leftovers import state_between_turns
from ranks._search.snapshot import Names, Snapshot, UnprovenError
from ranks._sim.operation import Operation
from ranks._sim.polling import Sighting, is_seldom_a_poll, sighting


def answer_to(load: Operation) -> Hashable:
    """What an atomic load sees if it happens now."""
    if load.verb == "poll":
        return load.buffer.array[load.region.rows].tobytes()
    return tuple(slot.value for slot in load.locations)


@dataclass
class Futile:
    """The answers to one load that make its turn futile, and how many loads precede it there."""

    earlier_loads: int
    answers: set[Hashable] = field(default_factory=set)


class Turn(NamedTuple):
    """A futile turn: its last atomic load, and the loads of a window that come after that."""

    load: Operation
    reads: list[Operation]
    history: Hashable
    answer: Hashable
    earlier_loads: int
    idles: int
    changes_an_idle: bool


class Lessons:
    """What all runs of one search have learnt.

    Leaving out a turn also changes what the next `idle` watches, unless the turn began after one
    and ended in one. If that could matter to an `idle` that is not itself left out, the lessons are
    no longer `sound`. Nor are they if a futile load could itself be in a race, since the load that
    ends the loop may observe its rival, and so hide that.
    """

    def __init__(self) -> None:
        self.names: dict[Hashable, Names] = {}  # what the loop at each place is known to use
        self.futile: dict[Hashable, Futile] = {}  # by history
        self.changed_an_idle: set[int] = set()  # actors
        self.kept_an_idle: set[int] = set()
        self.might_race: set[Hashable] = set()  # loads, by history

    def learn(self, turn: Turn) -> None:
        futile = self.futile.setdefault(turn.history, Futile(turn.earlier_loads))
        futile.answers.add(turn.answer)
        futile.earlier_loads = min(futile.earlier_loads, turn.earlier_loads)
        if turn.changes_an_idle:
            self.changed_an_idle.add(turn.load.actor)

    @property
    def sound(self) -> bool:
        hides_a_race = not self.futile.keys().isdisjoint(self.might_race)
        return self.changed_an_idle.isdisjoint(self.kept_an_idle) and not hides_a_race


class _Done(NamedTuple):
    operation: Operation
    sighting: Sighting = ()
    answer: Hashable = None


class _Arrival(NamedTuple):
    poll: Operation
    position: Position
    done_so_far: int
    snapshot: Snapshot | None
    follows_an_idle: bool


class TurnWatcher:
    """Follows one actor. It calls `found` with each futile turn, or with None for a new loop."""

    def __init__(
        self,
        actor: int,
        lessons: Lessons,
        histories: dict[Operation, Hashable],
        found: Callable[[Turn | None], None],
    ) -> None:
        self.history: Hashable = actor
        self._histories = histories
        self._lessons = lessons
        self._found = found
        self._has_loaded = False  # since its last `idle`
        # These describe the time since it last did anything but poll.
        self._done: list[_Done] = []
        self._arrivals: dict[Hashable, _Arrival] = {}

    def is_outdated(self, futile: Futile) -> bool:
        """Whether what this turn has seen so far has changed, so that a new turn might see more."""
        loads = [done.sighting for done in self._done if done.sighting]
        seen = loads[len(loads) - futile.earlier_loads :]
        return any(location.value != value for each in seen for location, value in each)

    def record(self, operation: Operation) -> None:
        does = operation.does
        if does.reads:
            data = operation.data if does.on == "window" else None
            seen = [slot.index for slot in operation.observed], operation.before
            self.history = hash((self.history, str(seen) if data is None else data.tobytes()))
            self._has_loaded |= does.observes
        elif operation.verb in ("timeout", "abort"):
            self.history = hash((self.history, operation.key))
        elif operation.sources:
            self._has_loaded |= bool(operation.sources.slots)
        elif operation.call == "idle":
            self._has_loaded = False
        if self._arrivals and does.reads:
            answer = None if is_seldom_a_poll(operation) else answer_to(operation)
            self._done.append(_Done(operation, sighting(operation), answer))
        elif self._arrivals:
            self._done.append(_Done(operation))

    def forget_the_loop(self) -> None:
        self._done.clear()
        self._arrivals.clear()

    def arrive(self, poll: Operation, asked: Hashable, execution: Execution, at: Position) -> None:
        self._histories[poll] = self.history, poll.key
        snapshot = None
        if names := self._lessons.names.get(at.path):
            with suppress(UnprovenError):
                snapshot = Snapshot(names, execution.frames())
        last = self._arrivals.get((at.path, asked))
        now = _Arrival(poll, at, len(self._done), snapshot, not self._has_loaded)
        self._arrivals[at.path, asked] = now
        if last and (turn := self._only_looks(last)):
            with suppress(UnprovenError):
                self._judge(turn, last, now, execution)

    def _judge(self, turn: Turn, last: _Arrival, now: _Arrival, execution: Execution) -> None:
        lap = execution.lap(last.position, now.position)
        used = state_between_turns(lap, last.position, now.position)
        if self._lessons.names.setdefault(now.position.path, Names()).include(used):
            self._found(None)  # only a new run can take a snapshot of these before the turn
        elif last.snapshot and now.snapshot:
            now.snapshot.require_same_as(last.snapshot)
            self._found(turn)

    def _only_looks(self, start: _Arrival) -> Turn | None:
        """The turn since `start`, if it has left memory and flags so that the next is as the first.

        A copy from a signal changes memory, but the next turn begins by overwriting that.
        """
        done = self._done[start.done_so_far :]
        operations = [each.operation for each in done]
        loads = [n for n, each in enumerate(operations) if each.does.observes]
        if not loads or any(each.sources and each is not start.poll for each in operations):
            return None
        load, _, answer = done[loads[-1]]
        tail = operations[loads[-1] + 1 :]
        reads = [each for each in tail if each.does.reads]
        if answer is None or start.poll.time < 0 or load not in self._histories:
            return None
        if not all(_lies_within(read, load) for read in reads) or not _flags_pair_up(operations):
            return None
        keeps_the_idle = start.follows_an_idle and any(each.call == "idle" for each in tail)
        earlier = sum(each.does.reads for each in operations[: loads[-1]])
        idles = sum(each.call == "idle" for each in operations)
        return Turn(load, reads, self._histories[load], answer, earlier, idles, not keeps_the_idle)


def _lies_within(read: Operation, copy: Operation) -> bool:
    """Whether a read can give only what a copy from a signal has just stored."""
    if not copy.sources or read.buffer is not copy.buffer:
        return False
    masks = zip(read.region.column_masks(), copy.region.column_masks(), strict=True)
    rows = np.isin(read.region.row_numbers(), copy.region.row_numbers())
    return all(inner & outer == inner for inner, outer in masks) and bool(rows.all())


def _flags_pair_up(operations: list[Operation]) -> bool:
    sets = Counter(each.flag for each in operations if each.call == "set_flag")
    return sets == Counter(each.flag for each in operations if each.call == "wait_flag")
