"""The simulator's agenda, with timeouts that fire by the clock and transfers that flags let go."""

from collections.abc import Callable

from ranks._clock.events import Call, Event, name_of
from ranks._clock.scheduler import Clock
from ranks._sim.agenda import Agenda
from ranks._sim.operation import Batch, Operation
from ranks._sim.queues import hold_back

_US_A_SECOND = 1e6


class TimedAgenda(Agenda):
    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self._clock = clock
        clock.enabled = self.enabled
        self._departures: dict[Operation, Callable[[], None]] = {}
        self._timeouts: dict[Operation, Operation] = {}  # by wait
        self._waits: dict[Operation, Operation] = {}  # by timeout

    def once_open(self, gate: Batch, operation: Operation, depart: Callable[[], None]) -> None:
        """Calls `depart` when a pipe's flags have fired. The operation is yet to be issued.

        It may wait for a fence too, so a stand-in waits for the flags alone, and ahead of it.
        """
        stand_in = Operation("delay", operation.key, operation.rank, operation.site, 0)
        hold_back(stand_in, [gate])
        self._departures[stand_in] = depart

    def release(self, operation: Operation) -> None:
        if depart := self._departures.pop(operation, None):
            depart()
        else:
            super().release(operation)

    def set_alarm(self, timeout: Operation, wait: Operation, seconds: float) -> None:
        clock, now = self._clock, self._clock.now
        call = Call(f"{name_of(wait)} (timed out)", wait.rank, wait.core, wait.site, now)
        clock.hold(timeout, Event(call, now, now + seconds * _US_A_SECOND, clock.cause))
        self._timeouts[wait], self._waits[timeout] = timeout, wait
        self._enable(timeout)

    def clear_alarm(self, timeout: Operation) -> None:
        if wait := self._waits.pop(timeout, None):
            del self._timeouts[wait]
            self._disable(timeout)
            if timeout.time < 0:
                self._clock.forget(timeout)

    def reconsider(self, operation: Operation) -> None:
        super().reconsider(operation)
        if timeout := self._timeouts.get(operation):
            if operation in self.parked:  # it could pass, so its time does not run out
                self._disable(timeout)
            elif timeout.key not in self.enabled:
                self._enable(timeout)
