"""One heap of events in virtual time.

An actor runs only when a step of its own has just been picked, so its clock is the run's, and ports
are reserved in order of time however the greenlets take turns.
"""

import heapq
import itertools
from collections.abc import Callable
from functools import partial

from ranks._clock.events import Call, Event, name_of
from ranks._clock.polling import TimedPoller
from ranks._clock.ports import Network
from ranks._sim.listener import Listener
from ranks._sim.operation import Key, Operation
from ranks._sim.policies import Scheduler
from ranks._site import Site

# Reserves what an operation needs, from the time and the event that let it go. Gives its arrival.
Journey = Callable[[float, Event | None], Event]


class Clock(Scheduler, Listener):
    """Picks the earliest step. Of equal ones it picks the oldest, and a timeout last.

    Attributes:
        cause: The event that has brought the run to `now`, and so the end of its critical path.
        enabled: The agenda's.
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        self.now = 0.0
        self.cause: Event | None = None
        self.enabled: dict[Key, Operation] = {}
        self._heap: list[tuple[float, bool, int, Operation, Event | None]] = []
        self._offers = itertools.count()
        self._due: dict[Operation, Event] = {}  # those that cannot happen before this has ended
        self._answers: dict[Operation, Journey] = {}  # what is left of a copy from a peer by then
        self._put_off: list[Operation] = []  # until time has moved on
        self._blocked: dict[int, tuple[float, Event | None]] = {}  # since when and what, by actor
        self._pollers: dict[int, TimedPoller] = {}
        self._loops: set[Site] = set()

    def poller(self, actor: int) -> TimedPoller:
        self._pollers[actor] = TimedPoller(lambda: self.now, self._loops, self._all_poll_in_vain)
        return self._pollers[actor]

    # What operations cost. Each must be told before it can be offered.

    def hold(self, operation: Operation, until: Event) -> None:
        self._due[operation] = until

    def due(self, operation: Operation) -> Event | None:
        return self._due.get(operation)

    def depart(self, operation: Operation, call: Call, *, fetches: bool = False) -> None:
        """Sets a transfer on its way now. One that `fetches` sends a request first."""
        if call.peer is None:
            return
        network, now = self.network, self.now
        if not fetches:
            self._due[operation] = network.send(call, call.rank, call.peer, now, self.cause)
            return
        latency = network.latency(call.rank, call.peer)
        self._due[operation] = Event(call, now, now + latency, self.cause)
        self._answers[operation] = partial(self.answer, call)

    def answer(self, call: Call, now: float, request: Event | None) -> Event:
        """The way back from a peer that a request has reached."""
        assert call.peer is not None
        if call.bytes:
            return self.network.send(call, call.peer, call.rank, now, request)
        return Event(call, now, now + self.network.latency(call.rank, call.peer), request)

    def forget(self, operation: Operation) -> None:
        self._due.pop(operation, None)

    # As a scheduler.

    def offer(self, operation: Operation) -> None:
        now, due = self.now, self._due.get(operation)
        if due and due.end > now:
            self._push(operation, due.end, due)
        elif self._must_give_way(operation):
            self._put_off.append(operation)
        elif due and due.end == now:
            self._push(operation, now, due)
        elif due:  # it has arrived, and a fence has held it back until now
            self._push(operation, now, Event(due.call, now, now, self.cause))
        else:
            self._push(operation, now, self.cause)

    def pick(self, enabled: dict[Key, Operation]) -> Operation:
        heap = self._heap
        while True:
            if not heap:
                self._take_up_again()
            time, _, _, operation, cause = heapq.heappop(heap)
            if operation.key not in enabled:
                continue
            has_moved_on = time > self.now
            self.now, self.cause = time, cause
            if has_moved_on and self._put_off:
                self._take_up_again()
            if self._answers and (journey := self._answers.pop(operation, None)):
                self._due[operation] = journey(time, cause)
                self.offer(operation)
                continue
            return operation

    # As a listener.

    def blocked(self, operations: list[Operation]) -> None:
        if operations[0].verb != "timeout":  # which only takes the place of its waits
            self._blocked[operations[0].actor] = self.now, self.cause

    def cancelled(self, operations: list[Operation]) -> None:
        for operation in operations:
            self.forget(operation)

    def happened(self, operation: Operation) -> None:
        """An actor that had to wait goes on from what ended its wait, and another from its own."""
        does = operation.does
        if self._due.pop(operation, None) or does.lands_later or not does.is_step:
            return
        since, own = self._blocked[operation.actor]
        if since == self.now:
            self.cause = own
        else:
            call = Call(name_of(operation), operation.rank, operation.core, operation.site, since)
            self.cause = Event(call, self.now, self.now, self.cause)

    def _push(self, operation: Operation, time: float, cause: Event | None) -> None:
        entry = time, operation.verb == "timeout", next(self._offers), operation, cause
        heapq.heappush(self._heap, entry)

    def _must_give_way(self, operation: Operation) -> bool:
        does = operation.does
        polls = (does.reads and not does.blocks_until) or operation.verb == "timeout"
        return polls and self._pollers[operation.actor].holds_time_still

    def _take_up_again(self) -> None:
        for operation in self._put_off:
            self._push(operation, self.now, self.cause)
        self._put_off.clear()

    def _all_poll_in_vain(self) -> bool:
        return all(self._pollers[each.actor].polls_in_vain for each in self.enabled.values())
