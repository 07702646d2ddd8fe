"""Which operations can be the next step. The scheduler hears of each change."""

from collections.abc import Iterable

from ranks._sim.operation import Key, Location, Operation
from ranks._sim.policies import Scheduler
from ranks._sim.queues import hold_back

_TICKS_A_SECOND = 10**9  # whole ticks, so that 0.1 s and 0.2 s end together with 0.3 s


class Agenda:
    """An operation is enabled, parked or blocked.

    Attributes:
        enabled: Those that can happen now, oldest first.
        parked: Polls that could happen, but would only see again what they saw before.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self.enabled: dict[Key, Operation] = {}
        self.parked: dict[Operation, None] = {}
        self._scheduler = scheduler
        self._removed: set[Operation] = set()
        self._deadlines: dict[Operation, int] = {}
        self._ticks = 0  # steps take no time, so only a timeout moves this on

    def add(self, operation: Operation) -> None:
        if operation.behind:
            hold_back(operation, operation.behind)
        if operation.does.blocks_until or operation.awaited_news:
            for location in _watched_by(operation):
                location.watchers[operation] = None
            self.reconsider(operation)
        elif not operation.obstacles:
            self._enable(operation)

    def release(self, operation: Operation) -> None:
        """All that the operation was behind has landed."""
        if operation.awaited_news:
            self.reconsider(operation)
        elif operation not in self._removed:
            self._enable(operation)

    def reconsider(self, operation: Operation) -> None:
        """Files an operation anew, after a change to what it watches."""
        conditions, is_ready = operation.conditions, operation.is_ready
        if conditions:
            possible = any(c.holds_for(c.slot.value) for c in conditions)
        else:
            possible = is_ready() if is_ready else not operation.obstacles
        news = operation.awaited_news
        worthwhile = not news or any(location.value != seen for location, seen in news)
        if possible and not worthwhile:
            self.parked[operation] = None
        else:
            self.parked.pop(operation, None)
        if not (possible and worthwhile):
            self._disable(operation)
        elif operation.key not in self.enabled:
            self._enable(operation)

    def stop_watching(self, operation: Operation) -> None:
        for location in _watched_by(operation):
            location.watchers.pop(operation, None)

    def remove(self, operation: Operation) -> None:
        self.stop_watching(operation)
        self.parked.pop(operation, None)
        self._disable(operation)
        if operation.obstacles:
            self._removed.add(operation)

    def worth_a_poll(self) -> Iterable[Operation]:
        """A loop that is proved never to end by itself need not keep a timeout waiting."""
        if self._deadlines:
            return [poll for poll in self.parked if not poll.repeats_for_ever]
        return self.parked

    @property
    def has_alarms(self) -> bool:
        return bool(self._deadlines)

    def set_alarm(self, timeout: Operation, seconds: float) -> None:
        whole, fraction = divmod(seconds, 1)
        ticks = int(whole) * _TICKS_A_SECOND + round(fraction * _TICKS_A_SECOND)
        self._deadlines[timeout] = self._ticks + ticks

    def clear_alarm(self, timeout: Operation) -> None:
        self._deadlines.pop(timeout, None)

    def ring_alarms(self) -> bool:
        """Enables the earliest timeouts, now that nothing else can move. False if there is none."""
        self._ticks = min(self._deadlines.values(), default=self._ticks)
        for timeout in sorted(self._deadlines, key=lambda each: each.key):
            if self._deadlines[timeout] == self._ticks:
                self._enable(timeout)
        return self.has_alarms

    def silence_alarms(self) -> None:
        """One has fired. The others wait until nothing can move again."""
        for timeout in self._deadlines:
            self._disable(timeout)

    def _enable(self, operation: Operation) -> None:
        self.enabled[operation.key] = operation
        self._scheduler.offer(operation)

    def _disable(self, operation: Operation) -> None:
        if self.enabled.pop(operation.key, None):
            self._scheduler.withdraw(operation)


def _watched_by(operation: Operation) -> list[Location]:
    locations: list[Location] = [condition.slot for condition in operation.conditions]
    for location, _ in operation.awaited_news + operation.watched:
        locations.append(location)
    return locations
