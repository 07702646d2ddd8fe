"""Schedulers: they choose what happens next, among all that may."""

import math
import random
from abc import ABC, abstractmethod
from collections import defaultdict
from heapq import heappop, heappush

from ranks._sim.operation import Key, Operation
from ranks._sim.polling import Poller

# So that no loop starves the rest, one pick in 16 goes to whatever has waited this many steps.
_LONGEST_WAIT = 1000


class Scheduler(ABC):
    patience = 32
    long_spins = 0
    updates_are_news = False

    def poller(self, actor: int) -> Poller:
        return Poller(
            self.patience, long_spins=self.long_spins, updates_are_news=self.updates_are_news
        )

    def offer(self, operation: Operation) -> None:  # noqa: B027
        """The operation has become possible."""

    def withdraw(self, operation: Operation) -> None:  # noqa: B027
        """A wait or a poll has stopped being possible, and may be offered again."""

    @abstractmethod
    def pick(self, enabled: dict[Key, Operation]) -> Operation | None:
        """One of `enabled`, which is oldest first and never empty. None abandons the run."""


class Ranked(Scheduler):
    """Picks the operation with the lowest `priority`, and lets none wait for ever."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Operation]] = []
        self._offers = 0
        self.picks = 0
        self._oldest: tuple[Operation | None, int] = (None, 0)
        self._last_priority = 0.0

    @abstractmethod
    def priority(self, operation: Operation) -> float: ...

    def offer(self, operation: Operation) -> None:
        self._offers = number = self._offers + 1
        heappush(self._heap, (self.priority(operation), number, operation))

    def pick(self, enabled: dict[Key, Operation]) -> Operation:
        self.picks = picks = self.picks + 1
        if not picks % 16 and (starved := self._starved(enabled)):
            return starved
        heap = self._heap
        while heap[0][2].key not in enabled:
            heappop(heap)
        self._last_priority, _, operation = heap[0]
        return operation

    def _starved(self, enabled: dict[Key, Operation]) -> Operation | None:
        if len(self._heap) > 2 * len(enabled) + 64:
            self._heap = sorted(entry for entry in self._heap if entry[2].key in enabled)
        oldest = next(iter(enabled.values()))
        if self._oldest[0] is not oldest:
            self._oldest = (oldest, self.picks)
        return oldest if self.picks - self._oldest[1] > _LONGEST_WAIT else None


class _Seeded(Ranked):
    def __init__(self, seed: str) -> None:
        super().__init__()
        # Only `random()` is promised to give the same numbers in every version of Python.
        self._draw = random.Random(seed).random
        self.patience = (2, 8, 32)[int(3 * self._draw())]


class _Uniform(_Seeded):
    """Everything is equally likely: exponential delays have no memory of how long they ran."""

    def priority(self, operation: Operation) -> float:
        return self._last_priority - math.log(1 - self._draw())


class _Lazy(_Seeded):
    """Lands one operation, and only when no rank can move."""

    def priority(self, operation: Operation) -> float:
        return self._draw() + operation.does.lands_later


class _Fixed(_Seeded):
    """A fixed random priority for each actor and each landing."""

    def __init__(self, seed: str) -> None:
        super().__init__(seed)
        self._of_actor: defaultdict[int, float] = defaultdict(self._draw)

    def priority(self, operation: Operation) -> float:
        return self._draw() if operation.does.lands_later else self._of_actor[operation.actor]


class _Shifting(_Fixed):
    """Fixed priorities, with the mover's redrawn one step in ten."""

    def pick(self, enabled: dict[Key, Operation]) -> Operation:
        operation = super().pick(enabled)
        if not operation.does.lands_later and self._draw() < 0.1:
            self._of_actor[operation.actor] = self._draw()
        return operation


# A lucky schedule hides a race, and each policy alone misses some known fault.
_ROTATION = (_Lazy, _Uniform, _Fixed, _Shifting)
# One of each policy lets pollers spin long enough to find "try 100 times, then go on anyway".
PATIENT_SCHEDULES = range(40, 44)


def sampled(seed: int, number: int) -> Scheduler:
    """Schedule `number` of the series that `seed` names."""
    scheduler = _ROTATION[(seed + number) % len(_ROTATION)](f"{seed}/{number}")
    scheduler.long_spins = 2 * (number in PATIENT_SCHEDULES)
    return scheduler
