"""How a rank waits, polls and is stopped."""

import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NoReturn, Protocol

from ranks._process.sightings import Sightings
from ranks._process.stuck import Wait

_POLLS_BEFORE_YIELDING = 8
_READS_FOR_A_POLL = 64  # few plain reads belong to a polling loop, so most stay cheap


class Stopped(BaseException):
    """Unwinds a program that cannot go on."""


class Siblings(Protocol):
    """The cores of a launch, as the one that is running sees them."""

    def give_way(self) -> None:
        """Returns after each of the others has had a turn."""

    def block(self, ready: Callable[[], bool], deadline: float) -> bool:
        """Gives way until `ready()`, or returns False at the deadline."""


class Link(ABC):
    """One rank's connection to the others.

    The ranks are at rest when every unfinished one waits, and nothing is in flight. An alarm is the
    news that another rank has failed.
    """

    def __init__(self, rank: int, on_stuck: Callable[[Wait], None]) -> None:
        """Once all ranks are at rest, each thread that waits calls `on_stuck`."""
        self.rank = rank
        self.siblings: Siblings | None = None  # during a launch
        self.sightings = Sightings()  # the running thread's
        self.stopped: BaseException | None = None  # what every further call raises
        self._on_stuck = on_stuck
        self._polls = 0
        self._reads = 0
        self._at_rest = False

    @abstractmethod
    def acquire(self) -> None:
        """Makes visible the data behind a signal that was just observed."""

    @abstractmethod
    def complete(self) -> None:
        """Returns once everything issued has landed. A stopped rank raises instead."""

    @abstractmethod
    def heed_alarm(self) -> None:
        """Stops a rank that is not blocked, if the job has failed elsewhere."""

    @abstractmethod
    def block(self, ready: Callable[[], bool], deadline: float, *, may_leave: bool = True) -> bool:
        """As `wait`, for the whole rank, which must have nothing in flight."""

    def require_running(self) -> None:
        """A stopped rank's `finally` blocks must not wake others, or touch freed memory."""
        if self.stopped:
            raise self.stopped

    def poll(self) -> None:
        """Comes before every load that a program might spin on."""
        self.complete()
        if self.siblings:
            self.siblings.give_way()
        else:
            self.let_ranks_run()

    def poll_seldom(self) -> None:
        """Comes before a plain read of this rank's own memory."""
        self._reads += 1
        if self.stopped or self._reads >= _READS_FOR_A_POLL:
            self._reads = 0
            self.poll()
        else:
            self.heed_alarm()

    def let_ranks_run(self) -> None:
        self.heed_alarm()
        self._polls += 1
        if self._polls > _POLLS_BEFORE_YIELDING:
            os.sched_yield()

    def wait(
        self,
        ready: Callable[[], bool],
        describe: Callable[[], Wait],
        timeout: float | None = None,
        *,
        may_leave: bool = True,
    ) -> bool:
        """Blocks the running thread until `ready()`. It gives False on timeout, or raises Stopped.

        Unless it `may_leave`, the rank stays in spite of another's error, until all are at rest.
        """
        deadline = math.inf if timeout is None else time.perf_counter() + timeout
        self.complete()
        self._polls = self._reads = 0
        if may_leave:
            self.heed_alarm()
        try:
            if self.siblings:
                passed = self.siblings.block(ready, deadline)
            else:
                passed = ready() or self.block(ready, deadline, may_leave=may_leave)
        except Stopped:
            if self._at_rest:
                self._on_stuck(describe())
            raise
        self.acquire()
        return passed

    def _stop(self, reason: str) -> NoReturn:
        self.stopped = Stopped(reason)
        raise self.stopped
