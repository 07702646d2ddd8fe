"""One timed rank: tells the clock what each of its operations costs."""

from collections.abc import Callable
from functools import partial

from ranks._clock.agenda import TimedAgenda
from ranks._clock.events import Call, Event, name_of
from ranks._clock.ports import Port
from ranks._clock.scheduler import Clock
from ranks._sim.machine import Machine
from ranks._sim.operation import Batch, Operation
from ranks._sim.process import Process
from ranks._site import Site
from ranks._threads import Pipe, Queue


class TimedProcess(Process):
    def __init__(self, machine: Machine, rank: int, clock: Clock) -> None:
        super().__init__(machine, rank)
        self.clock = clock
        self._last_update: tuple[object, Event] | None = None

    def call(self, name: str, site: Site, peer: int | None = None, size: int = 0) -> Call:
        """What stays on this rank has no peer, and carries no bytes."""
        if peer == self.rank:
            peer, size = None, 0
        return Call(name, self.rank, self.actor.thread.core, site, self.clock.now, peer, size)

    def sleep(self, until: Event) -> None:
        """Blocks the running actor."""
        delay = self.operation("delay", until.call.site)
        delay.call, delay.is_private = until.call.name, True  # so no news to a polling loop
        self.clock.hold(delay, until)
        self.perform(delay)

    def ask(self, call: Call) -> None:
        """Blocks until a request has reached the peer, which then serves it at once."""
        clock = self.clock
        if call.peer is not None and (latency := clock.network.latency(self.rank, call.peer)):
            self.sleep(Event(call, clock.now, clock.now + latency, clock.cause))

    def await_answer(self, call: Call) -> None:
        clock = self.clock
        if call.peer is not None:
            arrival = clock.answer(call, clock.now, clock.cause)
            if arrival.end > clock.now:
                self.sleep(arrival)

    def transfer(self, operation: Operation, queue: Queue, call: Call, *, fetches: bool) -> None:
        """Times an operation that is about to be issued."""
        if call.peer is not None:
            depart = partial(self.clock.depart, operation, call, fetches=fetches)
            self._once_flags_fire(operation, queue, depart)

    def compute_on(self, pipe: Pipe, unit: Port, call: Call, duration: float) -> None:
        clock, work = self.clock, self.operation("work", call.site)
        work.call, work.peer, work.is_private = call.name, self.rank, True

        def start() -> None:
            clock.hold(work, unit.reserve(call, duration, clock.now, clock.cause))

        self._once_flags_fire(work, pipe, start)
        self.issue(work, pipe)

    def issue(
        self,
        operation: Operation,
        queue: Queue,
        after: Batch | None = None,
        own: Batch | None = None,
    ) -> None:
        # The signal of a `put_signal` travels with its data, and lands right after it.
        if operation.does.on == "signal" and not after:
            self._update(operation, queue)
        super().issue(operation, queue, after, own)

    def _update(self, operation: Operation, queue: Queue) -> None:
        """The updates that one call sends to a peer have no bytes, so they arrive together."""
        clock, key = self.clock, (self.machine.calls, self.clock.now, operation.peer)
        if self._last_update and self._last_update[0] == key:
            clock.hold(operation, self._last_update[1])
            return
        call = self.call(name_of(operation), operation.site, operation.peer)
        self.transfer(operation, queue, call, fetches=False)
        arrival = clock.due(operation)  # None if it stays on this rank, or flags hold it back
        self._last_update = (key, arrival) if arrival else None

    def _once_flags_fire(self, operation: Operation, queue: Queue, go: Callable[[], None]) -> None:
        lanes, agenda = self.actor.queues.get(queue), self.machine.agenda
        if lanes and lanes.gate and lanes.gate.obstacles:
            assert isinstance(agenda, TimedAgenda)
            agenda.once_open(lanes.gate, operation, go)
        else:
            go()
