"""Notices that a rank is polling, so that it gives way until there is news."""

from abc import ABC, abstractmethod
from collections.abc import Hashable

from ranks._sim.operation import Location, Operation

_MOST_REMEMBERED = 4096
_LONG_PATIENCE = 1000

Sighting = tuple[tuple[Location, int], ...]


def is_seldom_a_poll(operation: Operation) -> bool:
    """A program reads a window again, or passes a wait again, for many reasons besides polling."""
    return not operation.does.observes or bool(operation.does.blocks_until)


def weight_of(poll: Operation) -> float:
    """How much a repeat counts towards a deadlock. A whole call of atomic loads counts as one."""
    return 1 / 16 if is_seldom_a_poll(poll) else 1 / min(poll.slots_in_call, 16)


def question(operation: Operation) -> Hashable:
    """What a poll asks. Two polls with the same question and answer are the same poll."""
    site = operation.site
    if site.helper:  # so that hiding a helper changes no schedule
        site = site.innermost
    if operation.sources:
        return site, operation.sources.slots, _where(operation)
    if operation.does.on == "window":
        return site, _where(operation)
    return site, operation.conditions or operation.slot, operation.value


def _where(operation: Operation) -> Hashable:
    rows, columns = operation.region.rows, operation.region.columns
    where = (rows.start, rows.stop, rows.step) if isinstance(rows, slice) else rows.tobytes()
    return operation.buffer, where, *[part.start for part in columns]


def sighting(operation: Operation) -> Sighting:
    locations = operation.locations
    if len(locations) == 1:  # the common case, made quick
        return ((locations[0], locations[0].value),)
    return tuple([(location, location.value) for location in locations])


class Observer(ABC):
    """Watches a rank's own code. The rank resumes and pauses it around each of its turns."""

    @abstractmethod
    def resume(self) -> None: ...

    @abstractmethod
    def pause(self) -> None: ...

    @abstractmethod
    def stop(self) -> None:
        """Pauses for good."""


class Poller:
    """Holds a rank back once `patience` polls in a row have told it nothing new.

    The first `long_spins` times it is let go on much longer, in case the loop gives up by itself.
    With `updates_are_news`, a poll that changes its counter starts the count again.
    """

    follows_issues = False  # whether `record` is to hear of operations that are only issued

    def __init__(
        self, patience: int, *, long_spins: int = 0, updates_are_news: bool = False
    ) -> None:
        self.observer: Observer | None = None
        self._updates_are_news = updates_are_news
        self._patience = patience
        self._long_spins = long_spins
        self._answers: dict[Hashable, Sighting] = {}
        self._stale_polls = 0
        self._watched: dict[Location, int] = {}

    def stop_observing(self) -> None:
        if self.observer:
            self.observer.stop()
            self.observer = None

    def awaited_news(self, poll: Operation) -> Sighting:
        """The locations that must change before `poll` is worth making. Empty if it is already."""
        patience = _LONG_PATIENCE if self._long_spins else self._patience
        if self._stale_polls < patience or not (last := self._answers.get(question(poll))):
            return ()
        return tuple((dict(last) | self._watched).items())

    def before_a_copy(self, copy: Operation) -> Sighting:
        """As `awaited_news`, for a copy from a signal, which its actor does not wait for."""
        if self.observer:
            self.observer.pause()
        news = self.awaited_news(copy)
        if self.observer:
            self.observer.resume()
        return news

    def record(self, operation: Operation) -> None:
        """Takes note of whatever the rank has just done or issued."""
        if not operation.does.reads or operation.is_private:
            if operation.watched:  # an `idle` has given way itself, and has had its news
                self._answers.clear()
                self._watched.clear()
                self._stale_polls = 0
            return
        asked, answer = question(operation), sighting(operation)
        is_news = self._updates_are_news and operation.alters_its_slot
        if self._answers.get(asked) == answer and not is_news:
            self._stale_polls += 1
            self._watched.update(answer)
            return
        if len(self._answers) > _MOST_REMEMBERED:
            self._answers.clear()
        self._answers[asked] = answer
        if self._long_spins and self._stale_polls > self._patience:
            self._long_spins -= 1
        self._stale_polls = 0
        self._watched.clear()
