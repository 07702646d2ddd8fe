"""Lets time go on past a polling loop.

A read of a rank's own memory is free, so a loop of them would hold the clock still for ever. Such a
loop is parked until it has news, as if it were a wait. But the search's patience would also park a
plain loop that reads one place a few dozen times, and give it a wrong time. So a line must first
prove to be a polling loop. A loop whose turns take time just runs, until nothing else can move.
"""

from collections import Counter
from collections.abc import Callable, Hashable

from ranks._sim.machine import MOST_FUTILE_LOADS
from ranks._sim.operation import Operation
from ranks._sim.polling import Poller, Sighting, question, sighting, weight_of
from ranks._site import Site

# The polls here are those that tell nothing new, each counted by its weight.
_POLLS_THAT_PROVE_A_LOOP = MOST_FUTILE_LOADS
_POLLS_BEFORE_GIVING_UP = 2 * MOST_FUTILE_LOADS
_POLLS_IN_AN_INSTANT = 4 * MOST_FUTILE_LOADS
_WEIGHT_OF_A_TIMEOUT = 4
_TURNS_BEFORE_PARKING = 8
_MOST_REMEMBERED = 1 << 16


class TimedPoller(Poller):
    def __init__(
        self, now: Callable[[], float], loops: set[Site], all_poll_in_vain: Callable[[], bool]
    ) -> None:
        """`loops` has the lines that have proved to be polling loops, on any rank."""
        super().__init__(patience=0)
        self._now, self._loops, self._all_poll_in_vain = now, loops, all_poll_in_vain
        self._in_vain = 0.0  # since its last news
        self._instant = 0.0
        self._in_this_instant = 0.0
        self._repeats: Counter[Hashable] = Counter()  # in this instant, since it was last woken
        self._awaited: Sighting = ()

    @property
    def polls_in_vain(self) -> bool:
        return self._in_vain >= _POLLS_BEFORE_GIVING_UP

    @property
    def holds_time_still(self) -> bool:
        """Parking has not stopped it, as when it takes a lock in each turn, or has `timeout=0`."""
        return self._in_this_instant >= _POLLS_IN_AN_INSTANT and self._instant == self._now()

    def awaited_news(self, poll: Operation) -> Sighting:
        if not self._watched:
            return ()
        if not (self._spins(poll) or (self.polls_in_vain and self._all_poll_in_vain())):
            return ()
        self._awaited = tuple((dict(sighting(poll)) | self._watched).items())
        return self._awaited

    def record(self, operation: Operation) -> None:
        if operation.verb == "timeout":
            self._catch_up()
            self._in_this_instant += _WEIGHT_OF_A_TIMEOUT
        if not operation.does.reads or operation.is_private:
            return
        self._catch_up()
        asked, answer = _question(operation), sighting(operation)
        if self._answers.get(asked) == answer:
            self._in_vain += weight_of(operation)
            self._in_this_instant += weight_of(operation)
            self._repeats[asked] += 1
            self._watched.update(answer)
            return
        if len(self._answers) > _MOST_REMEMBERED:
            self._answers.clear()
        self._answers[asked], self._in_vain = answer, 0.0

    def _spins(self, poll: Operation) -> bool:
        if self._instant != self._now() or self._repeats[_question(poll)] < _TURNS_BEFORE_PARKING:
            return False
        if self._in_this_instant >= _POLLS_THAT_PROVE_A_LOOP:
            self._loops.add(poll.site.innermost)
        return poll.site.innermost in self._loops

    def _catch_up(self) -> None:
        """Counts afresh if time has passed, or if news has woken it."""
        awaited, self._awaited = self._awaited, ()
        has_news = any(location.value != seen for location, seen in awaited)
        if has_news:
            self._watched.clear()
        if has_news or self._instant != self._now():
            self._repeats.clear()
        if self._instant != self._now():
            self._instant, self._in_this_instant = self._now(), 0.0


def _question(poll: Operation) -> Hashable:
    """Where a copy puts its answer does not matter: a loop may make new scratch in each turn."""
    return (poll.site.innermost, poll.sources.slots) if poll.sources else question(poll)
