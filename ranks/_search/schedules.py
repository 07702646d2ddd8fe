"""Schedules as small values, from which the same run can be made again."""

from typing import NamedTuple

from ranks._sim.operation import Key, Operation
from ranks._sim.policies import Ranked, Scheduler, sampled

# A style's bits: operations land at once, not late; the highest rank goes first; and, as in an
# exhaustive search, a rank is not paused for repeating an update.
_LANDS_AT_ONCE, _HIGHEST_FIRST, _UPDATES_ARE_NEWS = 1, 2, 4
STYLES = range(8)
PLAIN_STYLES = STYLES[:4]
IMITATING_STYLES = (0, _LANDS_AT_ONCE), (_UPDATES_ARE_NEWS, _UPDATES_ARE_NEWS | _LANDS_AT_ONCE)


class Sampled(NamedTuple):
    """Number `number` of the random schedules that `seed` names."""

    seed: int
    number: int

    def scheduler(self) -> Scheduler:
        return sampled(self.seed, self.number)


class Scripted(NamedTuple):
    """A plain schedule, one of `STYLES`, and the picks at which to depart from it."""

    style: int
    departures: tuple[tuple[int, Key], ...] = ()

    def scheduler(self) -> Scheduler:
        return _Following(self)


Schedule = Sampled | Scripted


class Plain(Ranked):
    """Runs one rank as far as it goes, then the next. Operations land late, or else at once."""

    def __init__(self, style: int) -> None:
        super().__init__()
        self._landing = -1e9 if style & _LANDS_AT_ONCE else 1e9
        self._direction = -1 if style & _HIGHEST_FIRST else 1
        self.updates_are_news = bool(style & _UPDATES_ARE_NEWS)

    def priority(self, operation: Operation) -> float:
        return self._landing if operation.does.lands_later else self._direction * operation.actor


class _Following(Plain):
    def __init__(self, script: Scripted) -> None:
        super().__init__(script.style)
        self._departures = dict(script.departures)

    def pick(self, enabled: dict[Key, Operation]) -> Operation:
        usual = super().pick(enabled)
        return enabled.get(self._departures.get(self.picks, usual.key), usual)
