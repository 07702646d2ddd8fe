"""Schedules as small values, from which the same run can be made again."""

from typing import NamedTuple

from ranks._sim.policies import Ranked, Scheduler, sampled
from ranks._sim.state import Key, Operation

STYLES = range(4)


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
        self._landing = 1e9 if style % 2 == 0 else -1e9
        self._direction = 1 if style < 2 else -1

    def priority(self, operation: Operation) -> float:
        return self._landing if operation.lands_later else self._direction * operation.rank


class _Following(Plain):
    def __init__(self, script: Scripted) -> None:
        super().__init__(script.style)
        self._departures = dict(script.departures)

    def pick(self, enabled: dict[Key, Operation]) -> Operation:
        usual = super().pick(enabled)
        return enabled.get(self._departures.get(self.picks, usual.key), usual)
