"""Lets an exhaustive search past polling loops, which otherwise have no end of schedules.

A rank may be paused at a poll if going on could only bring it back to the same poll in the same
state. That is shown from two laps of the loop. They ran the same instructions and got the same
answers, and all that those instructions name had the same value after each. So the next lap would
be the same again, until an answer changes. Whatever cannot be shown unchanged counts as changed.

An expression may hold a value while it polls, as in `budget.take() > ready.read(0)`. No variable
shows it, and it comes from the state before the lap. So if the laps change anything on their way,
a third must end in the same state too.
"""

from collections.abc import Hashable
from typing import NamedTuple

from ranks._search.execution import Execution, Lap, Position
from ranks._search.futile_turns import TurnWatcher
from ranks._search.snapshot import Snapshot, UnprovenError
from ranks._sim.operation import Operation
from ranks._sim.polling import Poller, Sighting, is_seldom_a_poll, question, sighting

_ISSUES = "it issues or changes something between its polls"
_LONG = "its turns make too many polls, or keep getting other answers"
_UNAWAITED = "it does not wait for its copy"
_VARIES = "its turns do not all run the same code"


class OpenLoop(NamedTuple):
    """A polling loop that had to be paused without proof, so that the search missed something."""

    poll: Operation
    reason: str


class _Visit(NamedTuple):
    """An arrival at a poll, and the lap that led to it from the arrival before."""

    poll: Operation
    position: Position
    answers_so_far: int
    lap: Lap | None = None
    answers: list[Sighting] | None = None
    snapshot: Snapshot | None = None
    repeats: bool = False  # whether the lap ended in the state in which it began


class SpinLoopPoller(Poller):
    """Pauses a loop as soon as that is shown to lose nothing, and any other after `patience`."""

    follows_issues = True

    def __init__(self, patience: int, turns: TurnWatcher | None) -> None:
        super().__init__(patience, updates_are_news=True)
        self.open_loop: OpenLoop | None = None
        self.proved_a_loop = False
        self.turns = turns
        self._awaited_in_vain: Sighting = ()
        # These describe the polls since the rank last did anything else.
        self._answers_in_a_row: list[Sighting] = []
        self._asked: set[Hashable] = set()
        self._visits: dict[Hashable, _Visit] = {}
        self._doubt: str | None = None

    def awaited_news(self, poll: Operation) -> Sighting:
        if self._awaited_in_vain:
            return self._awaited_in_vain
        if not _only_looks(poll):
            self._forget_the_loop()
        asked = question(poll)
        is_repeat = asked in self._asked
        self._asked.add(asked)
        # Following code is slow, so a wait or a read of a window must first be repeated.
        may_be_a_loop = is_repeat or not is_seldom_a_poll(poll)
        if may_be_a_loop and not self.observer and not self.open_loop:
            self.observer = Execution()
        if isinstance(self.observer, Execution):
            try:
                if news := self._news_to_leave_the_loop(self.observer, poll, asked):
                    self.proved_a_loop = poll.repeats_for_ever = True
                    return news
            except UnprovenError as doubt:
                self._doubt = str(doubt)
        news = super().awaited_news(poll)
        if news and not self.open_loop:
            self.open_loop = OpenLoop(poll, self._doubt or (_LONG if is_repeat else _ISSUES))
            self._forget_the_loop()
        return news

    def record(self, operation: Operation) -> None:
        super().record(operation)
        if self.turns:
            self.turns.record(operation)
        news = operation.awaited_news
        if operation.repeats_for_ever and all(location.value == seen for location, seen in news):
            # The run is stuck, and only counts out its last polls. Those need not be followed.
            self._awaited_in_vain = news
            self._forget_the_loop()
        elif not _only_looks(operation):
            self._awaited_in_vain = ()
            if self._asked:
                self._forget_the_loop()
        elif operation.does.reads and self._asked:
            self._answers_in_a_row.append(sighting(operation))

    def _news_to_leave_the_loop(
        self, execution: Execution, poll: Operation, asked: Hashable
    ) -> Sighting:
        """What the last lap saw, if the next would only repeat it. Else nothing."""
        position, count = execution.position(), len(self._answers_in_a_row)
        if self.turns:
            self.turns.arrive(poll, asked, execution, position)
        key = position.path, asked
        last = self._visits.get(key)
        self._visits[key] = _Visit(poll, position, count)
        if not last:
            return ()
        if last.poll.time < 0:
            raise UnprovenError(_UNAWAITED)
        lap = execution.lap(last.position, position)
        # An expression may hold the answers since this poll's own, where no variable shows them.
        own_answer, *answers = self._answers_in_a_row[last.answers_so_far :]
        snapshot = Snapshot(lap.names(), execution.frames())
        self._visits[key] = _Visit(poll, position, count, lap, answers, snapshot)
        if not last.snapshot or answers != last.answers:
            return ()
        if lap != last.lap:
            raise UnprovenError(_VARIES)
        snapshot.require_same_as(last.snapshot)
        self._visits[key] = self._visits[key]._replace(repeats=True)
        if not last.repeats and (snapshot.has_mutables or lap.overwrites_what_it_uses()):
            return ()
        return tuple(seen for answer in (own_answer, *answers) for seen in answer)

    def _forget_the_loop(self) -> None:
        self.stop_observing()
        self._doubt = None
        self._answers_in_a_row.clear()
        self._asked.clear()
        self._visits.clear()
        if self.turns:
            self.turns.forget_the_loop()


def _only_looks(operation: Operation) -> bool:
    """Whether an operation can be part of a turn that no other actor would notice."""
    if operation.sources and operation.does.reads:
        buffer = operation.buffer
        return not (operation.sources.parts or buffer.is_flat or buffer.rank != operation.rank)
    if operation.does.reads:
        return not operation.changed
    return bool(operation.flag) or operation.verb == "quiet" or operation.call == "idle"
