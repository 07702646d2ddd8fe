"""Ends a mutant that stale data has sent into a loop with no call, which no step limit can see."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ranks._mutation.omitting import Simulator


class EndlessLoop(BaseException):
    """It is raised in the loop, and so becomes an `error` finding with the loop's line."""


class Watchdog:
    """It counts the processor's time, so a busy machine or a debugger does not set it off."""

    def __init__(self, simulator: Simulator, seconds: float) -> None:
        self.has_fired = False
        self._simulator = simulator
        self._seconds = seconds
        self._last_seen: object = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGVTALRM) != signal.SIG_DFL:
            yield  # only the main thread gets signals, and a profiler may own this one
            return
        signal.signal(signal.SIGVTALRM, self._look)
        signal.setitimer(signal.ITIMER_VIRTUAL, self._seconds, self._seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, signal.SIG_DFL)

    def _look(self, *_: object) -> None:
        machine = self._simulator.machine
        if not machine or machine.over:
            return
        before, self._last_seen = self._last_seen, (machine, machine.now, machine.calls)
        if before == self._last_seen:
            self.has_fired = True
            raise EndlessLoop("it computed far longer than a whole run takes, and made no call")
