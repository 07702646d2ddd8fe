"""One run of a program: the loop that lets a scheduler choose each step."""

import copy
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal

import greenlet

from ranks._findings import SetupError
from ranks._job import Job
from ranks._sim import effects, queues
from ranks._sim.actor import Actor
from ranks._sim.listener import Listener
from ranks._sim.operation import Batch, Key, Location, Operation
from ranks._sim.policies import Scheduler
from ranks._sim.polling import weight_of
from ranks._sim.verbs import Verb
from ranks._site import Site

MOST_FUTILE_LOADS = 1000
_CALLS_AFTER_AN_ERROR = 20_000  # the verdict is in, so the rest need not run to the step limit

Ending = Literal["finished", "stuck", "step limit", "abandoned"]


class Machine:
    """Runs every rank of a job to the end under one scheduler, and tells the listeners."""

    def __init__(self, job: Job, scheduler: Scheduler, listeners: Sequence[Listener]) -> None:
        self.job = job
        self.actors = [Actor(rank, rank, scheduler.poller()) for rank in range(job.size)]
        self.max_steps = job.max_steps
        self.calls = 0
        self.now = 0
        self.errors: list[tuple[int, int, BaseException]] = []  # rank, time and exception
        self._scheduler = scheduler
        self._listeners = listeners
        self._enabled: dict[Key, Operation] = {}
        self._parked: dict[Operation, None] = {}  # polls that are held back for want of news
        self._gathering: dict[str, list[Operation]] = {"sync": [], "allocate": []}
        self._loop = greenlet.getcurrent()
        self._over = False

    def run(self, start: Callable[[Actor], Any]) -> Ending:
        """`start` makes the first argument of the program for one rank."""
        try:
            for actor in self.actors:
                actor.greenlet = greenlet.greenlet(self._live)
                self._resume(actor, actor, start(actor), copy.deepcopy(self.job.args))
            return self._take_steps()
        finally:
            self._unwind()

    # Called by ranks.

    def operation(self, actor: Actor, verb: Verb, site: Site) -> Operation:
        actor.operations += 1
        self.now += 1
        return Operation(verb, (actor.number, actor.operations), actor.rank, site, self.now)

    def count_call(self, actor: Actor, site: Site) -> None:
        if greenlet.getcurrent() is not actor.greenlet:
            raise RuntimeError(
                f"rank {actor.rank}'s handle was used outside that rank: "
                "a rank is one thread of control, and ends when its program returns"
            )
        if self._over:
            self._loop.switch()  # it caught the exception that was to end it; never come back
        actor.last_site = site
        self.calls += 1
        if self.calls > self.max_steps:
            actor.stop_observing()
            self._loop.switch()
        elif actor.must_stall:
            stall = self.operation(actor, "stall", site)
            stall.behind = [batch for each in actor.queues.values() for batch in each.everything()]
            self.perform(actor, [stall])

    def issue(self, actor: Actor, operation: Operation, batch: Batch) -> None:
        """Sets an operation on its way, as a member of `batch`."""
        operation.batch = batch
        batch.obstacles += 1
        actor.count_in_flight(operation, 1)
        actor.poller.record(operation)
        actor.polls_alone = actor.futile_loads = 0
        for listener in self._listeners:
            listener.issued(operation)
        queues.hold_back(operation)
        if not operation.obstacles:
            self._enable(operation)

    def announce(self, operation: Operation) -> None:
        """Tells of an operation that touches no memory and never blocks, and so is no step."""
        operation.time = self.now
        for listener in self._listeners:
            listener.happened(operation)

    def still_reading(self, load: Operation) -> None:
        self.now += 1
        load.time = self.now
        for listener in self._listeners:
            listener.still_reading(load)

    def is_running(self, actor: Actor) -> bool:
        """False if a rank's clean-up is run by another's garbage collection, or after the end."""
        return greenlet.getcurrent() is actor.greenlet and not self._over

    def fail(self, actor: Actor, error: BaseException) -> None:
        self.errors.append((actor.rank, self.now, error))
        self.max_steps = min(self.max_steps, self.calls + _CALLS_AFTER_AN_ERROR)

    def perform(self, actor: Actor, operations: list[Operation]) -> None:
        """Blocks the calling rank until all the operations have happened, in any order."""
        poller = actor.poller
        if poller.observer:
            poller.observer.pause()
        for listener in self._listeners:
            listener.blocked(operations)
        for operation in operations:
            actor.pending[operation] = None
            if operation.does.blocks_until == "gathered":
                self._gather(operation)
                continue
            if len(operations) == 1 and operation.does.reads:
                operation.awaited_news = poller.awaited_news(operation)
            queues.hold_back(operation)
            for location in _watched_by(operation):
                location.watchers[operation] = None
            self._reconsider(operation)
        self._loop.switch()
        if poller.observer:
            poller.observer.resume()

    # The loop.

    def _take_steps(self) -> Ending:
        while self.calls <= self.max_steps:
            if self._enabled:
                operation = self._scheduler.pick(self._enabled)
                if operation is None:
                    return "abandoned"
                del self._enabled[operation.key]
                if operation.verb != "quiet":  # whatever it completes has counted already
                    actor = self.actors[operation.actor]
                    actor.polls_alone = actor.futile_loads = 0
            elif not (operation := self._futile_poll()):
                return "finished" if all(t.finished for t in self.actors) else "stuck"
            self._step(operation)
        return "step limit"

    def _futile_poll(self) -> Operation | None:
        """With nothing else to move, pollers go on: their loops may yet end by themselves.

        All get their thousand polls first. Only then do those go on whose polls changed a counter,
        as when a lock is taken again and again.
        """
        actors, most = self.actors, MOST_FUTILE_LOADS
        poll = next((p for p in self._parked if actors[p.actor].polls_alone < most), None)
        if not poll:
            poll = next((p for p in self._parked if actors[p.actor].futile_loads < most), None)
            if not poll:
                return None
            for listener in self._listeners:
                listener.prolonged()
        actors[poll.actor].polls_alone += weight_of(poll)
        actors[poll.actor].futile_loads += weight_of(poll)
        del self._parked[poll]
        return poll

    def _step(self, operation: Operation) -> None:
        actor = self.actors[operation.actor]
        self.now += 1
        operation.time = self.now
        if operation.conditions or operation.awaited_news:
            for location in _watched_by(operation):
                location.watchers.pop(operation, None)
        changed = effects.apply(operation)
        for listener in self._listeners:
            listener.happened(operation)
        if changed:
            for watcher in changed.watchers:
                self._reconsider(watcher)
        if operation.does.lands_later:
            actor.count_in_flight(operation, -1)
            for released in queues.land(operation):
                self._enable(released)
        else:
            actor.poller.record(operation)
            if operation.alters_its_slot:
                actor.futile_loads = 0
            del actor.pending[operation]
        operation.data, operation.behind = None, ()
        if not operation.does.lands_later and not actor.pending:
            self._resume(actor)

    def _reconsider(self, operation: Operation) -> None:
        """Files an actor's pending operation as enabled, parked or blocked."""
        conditions = operation.conditions
        possible = not operation.obstacles and (
            not conditions or any(c.holds_for(c.slot.value) for c in conditions)
        )
        news = operation.awaited_news
        worthwhile = not news or any(location.value != seen for location, seen in news)
        if possible and not worthwhile:
            self._parked[operation] = None
        else:
            self._parked.pop(operation, None)
        if not (possible and worthwhile):
            if self._enabled.pop(operation.key, None):
                self._scheduler.withdraw(operation)
        elif operation.key not in self._enabled:
            self._enable(operation)

    def _enable(self, operation: Operation) -> None:
        self._enabled[operation.key] = operation
        self._scheduler.offer(operation)

    def _gather(self, operation: Operation) -> None:
        arrived = self._gathering[operation.verb]
        arrived.append(operation)
        if len(arrived) == self.job.size:
            self._gathering[operation.verb] = []
            for listener in self._listeners:
                listener.gathered(arrived)
            for each in arrived:
                self._enable(each)

    # Greenlets.

    def _live(self, actor: Actor, rank: Any, args: Sequence[Any]) -> None:
        try:
            actor.result = self.job.call(rank, args)
        except (KeyboardInterrupt, SetupError, greenlet.GreenletExit):
            raise
        except BaseException as error:
            if not self._over:
                actor.error = error
                self.fail(actor, error)
        else:
            actor.finished = not self._over
        finally:
            actor.stop_observing()
        for loan in list(actor.loans):
            loan.break_off()

    def _resume(self, actor: Actor, *arguments: Any) -> None:
        actor.resumed_at = time.perf_counter()
        actor.greenlet.switch(*arguments)
        actor.seconds += time.perf_counter() - actor.resumed_at

    def _unwind(self) -> None:
        self._over = True
        for actor in self.actors:
            if getattr(actor, "greenlet", None):  # true while it is started and unfinished
                actor.greenlet.throw()


def _watched_by(operation: Operation) -> list[Location]:
    locations: list[Location] = [condition.slot for condition in operation.conditions]
    return locations + [location for location, _ in operation.awaited_news]
