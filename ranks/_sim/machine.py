"""One run of a program: the loop that lets a scheduler choose each step."""

import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Literal

import greenlet

from ranks._findings import SetupError
from ranks._job import Job
from ranks._sim import effects, queues
from ranks._sim.actor import Actor
from ranks._sim.agenda import Agenda
from ranks._sim.listener import Listener, Ordering, listening_for
from ranks._sim.operation import Batch, Operation
from ranks._sim.policies import Scheduler
from ranks._sim.polling import weight_of
from ranks._sim.verbs import Verb
from ranks._site import Site
from ranks._threads import Thread

MOST_FUTILE_LOADS = 1000
_MOST_BYTES = 1 << 30  # in flight from one rank, beyond which it stalls
_CALLS_AFTER_AN_ERROR = 20_000  # the verdict is in, so the rest need not run to the step limit

Ending = Literal["finished", "stuck", "step limit", "abandoned"]
# These end the run itself, and are no error of the program's.
NOT_THE_PROGRAMS = (KeyboardInterrupt, SetupError, greenlet.GreenletExit)


class Machine:
    """Runs every actor of a job to the end under one scheduler, and tells the listeners."""

    def __init__(
        self, job: Job, scheduler: Scheduler, ordering: Ordering, listeners: Sequence[Listener]
    ) -> None:
        self.job = job
        self.ordering = ordering
        self.listeners = listeners
        # The events of every step go only to those that listen for them.
        self._on_issued = listening_for("issued", listeners)
        self._on_blocked = listening_for("blocked", listeners)
        self._on_happened = listening_for("happened", listeners)
        self.actors: dict[int, Actor] = {}
        self.agenda = Agenda(scheduler)
        self.max_steps = job.max_steps
        self.calls = 0
        self.now = 0
        self.errors: list[tuple[int, int, BaseException]] = []  # rank, time and exception
        self.over = False
        self._scheduler = scheduler
        self._gathering: dict[Hashable, list[Operation]] = {}
        self._loop = greenlet.getcurrent()

    def run(self, programs: Iterable[Actor]) -> Ending:
        """Each of `programs` is started before the next is asked for."""
        try:
            for actor in programs:
                self._resume(actor)
            return self._take_steps()
        finally:
            self.over = True
            for actor in reversed(self.actors.values()):  # cores before the programs they are in
                self.unwind(actor)

    def cut_loose(self) -> None:
        """Actors and backends refer to each other. Apart, their records are freed at once."""
        del self.listeners, self.ordering, self._on_issued, self._on_blocked, self._on_happened
        for actor in self.actors.values():
            del actor.resumed, actor.queues

    def new_actor(
        self,
        number: int,
        rank: int,
        thread: Thread,
        body: Callable[[], Any],
        resumed: Callable[[Actor], None],
    ) -> Actor:
        """`resumed` is called whenever the actor is about to run."""
        actor = Actor(number, rank, self._scheduler.poller(number), thread, resumed)
        actor.greenlet = greenlet.greenlet(body, self._loop)
        if earlier := self.actors.get(number):
            actor.operations = earlier.operations
        self.actors[number] = actor
        return actor

    # Called by actors.

    def operation(self, actor: Actor, verb: Verb, site: Site) -> Operation:
        actor.operations = number = actor.operations + 1
        self.now = now = self.now + 1
        operation = Operation(verb, (actor.number, number), actor.rank, site, now)
        if actor.launch:
            operation.core, operation.launch = actor.thread.core, actor.launch
        return operation

    def count_call(self, actor: Actor, site: Site) -> None:
        if greenlet.getcurrent() is not actor.greenlet:
            if greenlet.getcurrent() is self._loop and not self.over:
                raise RuntimeError(
                    "via called an operation of ranks, but it must be a pure function of its "
                    "arrays: pass what it needs as further sources of the copy"
                )
            raise RuntimeError(
                f"rank {actor.rank}'s handle was used outside that rank: "
                "a rank is one thread of control, and ends when its program returns"
            )
        if self.over or actor.thread.ended:
            self.suspend(actor)  # it caught the exception that was to end it; never come back
        actor.last_site = site
        self.calls += 1
        traffic = actor.traffic
        if self.calls > self.max_steps:
            self.suspend(actor)
        elif traffic.operations > traffic.most_operations or traffic.bytes > _MOST_BYTES:
            stall = self.operation(actor, "stall", site)
            stall.behind = [batch for each in actor.queues.values() for batch in each.everything()]
            self.perform(actor, [stall])

    def issue(self, actor: Actor, operation: Operation, batch: Batch) -> None:
        """Sets an operation on its way, as a member of `batch`."""
        operation.batch = batch
        batch.obstacles += 1
        traffic = actor.traffic
        traffic.operations += 1
        if operation.data is not None:
            traffic.bytes += operation.data.nbytes
        poller = actor.poller
        if operation.does.reads:
            operation.awaited_news = poller.before_a_copy(operation)
        else:
            if poller.follows_issues:
                poller.record(operation)
            if actor.polls_alone and not operation.is_private:
                actor.polls_alone = actor.futile_loads = 0
        for issued in self._on_issued:
            issued(operation)
        self.agenda.add(operation)

    def join(self, batches: Iterable[Batch | None]) -> Batch | None:
        """One batch that lands when all of these have."""
        parts = [*dict.fromkeys(filter(None, batches))]
        if len(parts) < 2:
            return parts[0] if parts else None
        joined = Batch()
        queues.hold_back(joined, parts)
        for listener in self.listeners:
            listener.joined(joined, parts)
        return joined

    def announce(self, operation: Operation) -> None:
        """Tells of an operation that is no step."""
        operation.time = self.now
        for happened in self._on_happened:
            happened(operation)
        if operation.flag:
            self.actors[operation.actor].poller.record(operation)

    def still_reading(self, load: Operation) -> None:
        self.now += 1
        load.time = self.now
        for listener in self.listeners:
            listener.still_reading(load)

    def is_running(self, actor: Actor) -> bool:
        """False if its clean-up is run by another's garbage collection, or after its end."""
        return greenlet.getcurrent() is actor.greenlet and not (self.over or actor.thread.ended)

    def fail(self, rank: int, error: BaseException) -> None:
        self.errors.append((rank, self.now, error))
        self.max_steps = min(self.max_steps, self.calls + _CALLS_AFTER_AN_ERROR)

    def perform(self, actor: Actor, operations: list[Operation]) -> None:
        """Blocks the calling actor until all the operations have happened, in any order."""
        poller = actor.poller
        if poller.observer:
            poller.observer.pause()
        first = operations[0]
        if first.does.reads and len(operations) == 1 and not first.is_private:
            first.awaited_news = poller.awaited_news(first)
        self.submit(actor, operations)
        self._loop.switch()
        if poller.observer:
            poller.observer.resume()

    def perform_within(self, actor: Actor, waits: list[Operation], timeout: float | None) -> bool:
        """As `perform`, but returns False if the time runs out first."""
        if timeout is None:
            self.perform(actor, waits)
            return True
        alarm = self.operation(actor, "timeout", waits[0].site)
        actor.alarm = alarm
        self.agenda.set_alarm(alarm, waits[0], timeout)
        self.perform(actor, waits)
        self.agenda.clear_alarm(alarm)
        actor.alarm = None
        return alarm.time < 0

    def gather(self, actor: Actor, operation: Operation, meeting: Hashable, size: int) -> None:
        """Blocks until `size` actors have come to the same meeting."""
        arrived = self._gathering.setdefault(meeting, [])
        arrived.append(operation)
        actor.poller.stop_observing()
        actor.pending[operation] = None
        for blocked in self._on_blocked:
            blocked([operation])
        if len(arrived) == size:
            del self._gathering[meeting]
            for listener in self.listeners:
                listener.gathered(arrived)
            for each in arrived:
                if each in self.actors[each.actor].pending:  # its core may have been abandoned
                    self.agenda.add(each)
        self._loop.switch()

    def submit(self, actor: Actor, operations: list[Operation]) -> None:
        """The actor is to go on once all the operations have happened."""
        for blocked in self._on_blocked:
            blocked(operations)
        for operation in operations:
            actor.pending[operation] = None
            self.agenda.add(operation)

    def cancel(self, actor: Actor) -> None:
        """Drops all that the actor is blocked on."""
        operations = list(actor.pending)
        actor.pending.clear()
        for operation in operations:
            self.agenda.remove(operation)
        if actor.alarm:
            self.agenda.clear_alarm(actor.alarm)
        for listener in self.listeners:
            listener.cancelled(operations)

    def suspend(self, actor: Actor) -> None:
        """Stops the calling actor until something is submitted for it, if ever."""
        actor.poller.stop_observing()
        assert actor.greenlet.parent is not None
        actor.greenlet.parent.switch()

    def unwind(self, actor: Actor) -> None:
        """Ends an actor where it stands, and lets its `finally` blocks run."""
        if actor.greenlet:  # true while it is started and unfinished
            actor.resumed(actor)
            actor.greenlet.parent = greenlet.getcurrent()
            actor.greenlet.throw()

    # The loop.

    def _take_steps(self) -> Ending:
        agenda, enabled, pick = self.agenda, self.agenda.enabled, self._scheduler.pick
        while self.calls <= self.max_steps:
            if enabled:
                operation = pick(enabled)
                if operation is None:
                    return "abandoned"
                del enabled[operation.key]
                actor = self.actors[operation.actor]
                if actor.polls_alone and not operation.is_between_polls:
                    actor.polls_alone = actor.futile_loads = 0
                self._step(actor, operation)
            elif poll := self._futile_poll():
                self._step(self.actors[poll.actor], poll)
            elif not agenda.ring_alarms():
                return "finished" if all(a.finished for a in self.actors.values()) else "stuck"
        return "step limit"

    def _futile_poll(self) -> Operation | None:
        """With nothing else to move, pollers go on: their loops may yet end by themselves.

        All get their thousand polls first. Only then do those go on whose polls changed a counter,
        as when a lock is taken again and again.
        """
        actors, most, parked = self.actors, MOST_FUTILE_LOADS, self.agenda.worth_a_poll()
        poll = next((p for p in parked if actors[p.actor].polls_alone < most), None)
        if not poll:
            poll = next((p for p in parked if actors[p.actor].futile_loads < most), None)
            if not poll or self.agenda.has_alarms:
                return None
            for listener in self.listeners:
                listener.prolonged()
        actors[poll.actor].polls_alone += weight_of(poll)
        actors[poll.actor].futile_loads += weight_of(poll)
        del self.agenda.parked[poll]
        return poll

    def _step(self, actor: Actor, operation: Operation) -> None:
        agenda, does = self.agenda, operation.does
        self.now = operation.time = self.now + 1
        if does.blocks_until or operation.awaited_news:
            agenda.stop_watching(operation)
        if does.lands_later:
            traffic = actor.traffic
            traffic.operations -= 1
            if operation.sources:
                self._fetch(operation)
            elif operation.data is not None:
                traffic.bytes -= operation.data.nbytes
        elif operation is actor.alarm:
            self._time_out(actor, operation)
        changed = effects.apply(operation)
        if does.observes or operation.observed:
            actor.note_sightings(operation)
        for happened in self._on_happened:
            happened(operation)
        if changed:
            for watcher in changed.watchers:
                agenda.reconsider(watcher)
            if operation.is_private:
                actor.polls_alone = actor.futile_loads = 0
        if does.reads or not does.lands_later:
            actor.poller.record(operation)
        operation.data, operation.behind = None, ()
        if does.lands_later:
            for released in queues.land(operation):
                agenda.release(released)
            return
        if operation.alters_its_slot:
            actor.futile_loads = 0
        del actor.pending[operation]
        if not actor.pending:
            self._resume(actor)

    def _time_out(self, actor: Actor, alarm: Operation) -> None:
        """The alarm takes the place of the waits."""
        self.agenda.silence_alarms()
        self.cancel(actor)
        actor.pending[alarm] = None
        for blocked in self._on_blocked:
            blocked([alarm])

    def _fetch(self, operation: Operation) -> None:
        """The program is not running when a copy lands, so an error of `via` is the run's."""
        try:
            effects.fetch(operation)
        except NOT_THE_PROGRAMS:
            raise
        except BaseException as error:
            error.add_note(f"when the {operation.call} at {operation.site} landed")
            self.fail(operation.rank, error)

    def _resume(self, actor: Actor) -> None:
        actor.resumed(actor)
        actor.resumed_at = time.perf_counter()
        actor.greenlet.switch()
        actor.seconds += time.perf_counter() - actor.resumed_at
