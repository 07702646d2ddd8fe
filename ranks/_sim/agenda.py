"""Which operations can be the next step. The scheduler hears of each change."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from ranks._sim.operation import Key, Location, Operation
from ranks._sim.policies import Scheduler
from ranks._sim.queues import hold_back

_TICKS_A_SECOND = 10**9  # whole ticks, so that 0.1 s and 0.2 s end together with 0.3 s


class _Alarm(NamedTuple):
    wait: Operation
    duration: int
    deadline: int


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
        self._held_copies: dict[Operation, None] = {}  # from signals, which wait for news
        self._alarms: dict[Operation, _Alarm] = {}  # by timeout
        self._ticks = 0  # steps take no time, so only a timeout moves this on

    def add(self, operation: Operation) -> None:
        if operation.behind:
            hold_back(operation, operation.behind)
        if operation.does.blocks_until or operation.awaited_news:
            for location in _watched_by(operation):
                location.watchers[operation] = None
            if operation.does.lands_later:
                self._held_copies[operation] = None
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
        if len(conditions) == 1:  # the common case, made quick
            possible = conditions[0].holds_for(conditions[0].slot.value)
        elif conditions:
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
        if self._held_copies:
            self._held_copies.pop(operation, None)

    def let_copies_land(self, launch: Hashable) -> None:
        """The loops of abandoned cores are over, so their last copies need no news."""
        for copy in [each for each in self._held_copies if each.launch is launch]:
            self.stop_watching(copy)
            copy.awaited_news, copy.repeats_for_ever = (), False
            self.reconsider(copy)

    def remove(self, operation: Operation) -> None:
        self.stop_watching(operation)
        self.parked.pop(operation, None)
        self._disable(operation)
        if operation.obstacles:
            self._removed.add(operation)

    def worth_a_poll(self) -> Iterable[Operation]:
        """A loop that is proved never to end by itself need not keep a timeout waiting."""
        if self.has_alarms:
            return [poll for poll in self.parked if not poll.repeats_for_ever]
        return self.parked

    @property
    def has_alarms(self) -> bool:
        """A wait that is parked could pass, so its time does not run out."""
        return any(alarm.wait not in self.parked for alarm in self._alarms.values())

    def set_alarm(self, timeout: Operation, wait: Operation, seconds: float) -> None:
        whole, fraction = divmod(seconds, 1)
        ticks = int(whole) * _TICKS_A_SECOND + round(fraction * _TICKS_A_SECOND)
        self._alarms[timeout] = _Alarm(wait, ticks, self._ticks + ticks)

    def clear_alarm(self, timeout: Operation) -> None:
        self._alarms.pop(timeout, None)

    def ring_alarms(self) -> bool:
        """Enables the earliest timeouts, now that nothing else can move. False if there is none."""
        if not self.has_alarms:
            return False
        alarms = self._alarms
        self._ticks = min(each.deadline for each in alarms.values() if each.wait not in self.parked)
        for timeout in sorted(alarms, key=lambda each: each.key):
            alarm = alarms[timeout]
            if alarm.wait in self.parked:  # its loop has gone round meanwhile, and waits anew
                alarms[timeout] = alarm._replace(deadline=self._ticks + alarm.duration)
            elif alarm.deadline == self._ticks:
                self._enable(timeout)
        return True

    def silence_alarms(self) -> None:
        """One has fired. The others wait until nothing can move again."""
        for timeout in self._alarms:
            self._disable(timeout)

    def _enable(self, operation: Operation) -> None:
        self.enabled[operation.key] = operation
        self._scheduler.offer(operation)

    def _disable(self, operation: Operation) -> None:
        if self.enabled.pop(operation.key, None):
            self._scheduler.withdraw(operation)


def _watched_by(operation: Operation) -> list[Location]:
    if operation.verb == "wait" and not operation.awaited_news:  # the common case, made quick
        return [operation.slot]
    locations: list[Location] = [condition.slot for condition in operation.conditions]
    for location, _ in operation.awaited_news + operation.watched:
        locations.append(location)
    return locations
