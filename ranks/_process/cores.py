"""One launch. Its cores are greenlets, which take turns whenever one waits or polls."""

import math
import time
from collections.abc import Callable
from typing import Any

from greenlet import getcurrent, greenlet

from ranks._backend import Backend
from ranks._process.link import Link, Stopped
from ranks._process.sightings import Sightings
from ranks._process.stuck import Wait
from ranks._threads import Thread


class _Core:
    def __init__(self, thread: Thread, body: Callable[[], None]) -> None:
        self.thread = thread
        self.greenlet = greenlet(body)
        self.sightings = Sightings()
        self.result: Any = None
        self.awaits: Callable[[], bool] | None = None
        self.deadline = math.inf
        self.passed = False

    def can_move(self) -> bool:
        """Stays true until the core's turn, though its condition may not."""
        if self.awaits:
            is_late = time.perf_counter() >= self.deadline
            self.passed = self.awaits()
            if self.passed or is_late:
                self.awaits = None
        return not self.awaits


class Launch:
    """The rank's own thread gives each core its turn, and blocks only while no core can move."""

    def __init__(self, backend: Backend, link: Link, kernel: Callable[[], Any], count: int) -> None:
        self.count = count
        self._backend = backend
        self._link = link
        self._kernel = kernel
        self._rank_greenlet = getcurrent()
        phase = backend.running.phase
        self._cores = [_Core(Thread(index, phase), self._live) for index in range(count)]
        self._running = self._cores[0]
        self._error: BaseException | None = None
        self._arrivals = 0

    def run(self) -> list[Any]:
        self._link.require_running()
        self._link.siblings = self
        try:
            self._give_turns()
        finally:
            self._abandon_the_rest()
            self._link.siblings = None
        self._link.complete()  # this drains the pipes
        if self._error:
            raise self._error
        return [core.result for core in self._cores]

    # Called by cores.

    def give_way(self) -> None:
        self._rank_greenlet.switch()

    def block(self, ready: Callable[[], bool], deadline: float) -> bool:
        """It gives way even if it need not wait, since a loop can poll by waits that pass."""
        core = self._running
        core.awaits, core.deadline = ready, deadline
        self._rank_greenlet.switch()
        return core.passed

    def sync(self) -> None:
        self._arrivals += 1
        everyone = math.ceil(self._arrivals / self.count) * self.count
        self._link.wait(lambda: self._arrivals >= everyone, lambda: Wait("sync_cores"))

    def _live(self) -> None:
        core = self._running
        try:
            core.result = self._kernel()
            self._link.complete()
        except BaseException as error:
            if not self._link.stopped:
                self._error = error
        finally:
            core.thread.ended = True

    # Called by the rank's own thread.

    def _give_turns(self) -> None:
        while cores := [core for core in self._cores if not core.thread.ended]:
            moved = False
            for core in cores:
                if core.can_move():
                    moved = True
                    self._enter(core, core.greenlet.switch)
                    if self._error or self._link.stopped:
                        return
            if moved:
                self._link.let_ranks_run()
            else:
                deadline = min(core.deadline for core in cores)
                self._link.block(lambda: any(core.can_move() for core in cores), deadline)

    def _abandon_the_rest(self) -> None:
        """The rank counts as stopped meanwhile, so their `finally` blocks can make no call."""
        stopped = self._link.stopped
        self._link.stopped = stopped or Stopped("was abandoned after another core's error")
        for core in self._cores:
            if core.greenlet:  # true while it is started and unfinished
                self._enter(core, core.greenlet.throw, self._link.stopped)
            core.thread.ended = True
        self._link.stopped = stopped

    def _enter(self, core: _Core, switch: Callable[..., object], *args: object) -> None:
        backend, link = self._backend, self._link
        outer = backend.running, link.sightings
        self._running, backend.running, link.sightings = core, core.thread, core.sightings
        try:
            switch(*args)
        finally:
            backend.running, link.sightings = outer
