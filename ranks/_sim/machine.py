"""One run of a program: the loop that lets a scheduler choose each step."""

import copy
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal

import greenlet

from ranks._backend import Loan
from ranks._findings import SetupError
from ranks._job import Job
from ranks._sim import effects
from ranks._sim.network import Outbox
from ranks._sim.policies import Scheduler
from ranks._sim.polling import Poller, futility, is_poll
from ranks._sim.state import Key, Listener, Operation, Place, Verb
from ranks._site import Site

MOST_FUTILE_LOADS = 1000
_CALLS_AFTER_AN_ERROR = 20_000  # the verdict is in, so the rest need not run to the step limit

Ending = Literal["finished", "stuck", "step limit", "abandoned"]


class Thread:
    """A simulated rank."""

    def __init__(self, rank: int, poller: Poller) -> None:
        self.rank = rank
        self.poller = poller
        self.outbox = Outbox()
        self.greenlet: greenlet.greenlet
        self.operations = 0
        self.pending: dict[Operation, None] = {}  # what it is blocked on
        self.loans: dict[Loan, None] = {}
        self.last_site = Site("", 0)
        self.polls_alone = 0.0  # made in a row while nothing else could move
        self.futile_loads = 0.0  # those of them since the last that changed a counter
        self.finished = False
        self.result: Any = None
        self.error: BaseException | None = None
        self.seconds = 0.0
        self.resumed_at = 0.0


class Machine:
    """Runs every rank of a job to the end under one scheduler, and tells the listeners."""

    def __init__(self, job: Job, scheduler: Scheduler, listeners: Sequence[Listener]) -> None:
        self.job = job
        self.threads = [Thread(rank, scheduler.poller()) for rank in range(job.size)]
        self.max_steps = job.max_steps
        self.calls = 0
        self.now = 0
        self.errors: list[tuple[int, int, BaseException]] = []  # rank, time and exception
        self._scheduler = scheduler
        self._listeners = listeners
        self._enabled: dict[Key, Operation] = {}
        self._dozing: dict[Operation, None] = {}  # polls that are held back for want of news
        self._gathering: dict[str, list[Operation]] = {"sync": [], "allocate": []}
        self._loop = greenlet.getcurrent()
        self._over = False

    def run(self, start: Callable[[Thread], Any]) -> Ending:
        """`start` makes the first argument of the program for one rank."""
        try:
            for thread in self.threads:
                thread.greenlet = greenlet.greenlet(self._live)
                self._resume(thread, thread, start(thread), copy.deepcopy(self.job.args))
            return self._take_steps()
        finally:
            self._unwind()

    # Called by ranks.

    def operation(self, thread: Thread, verb: Verb, site: Site) -> Operation:
        thread.operations += 1
        self.now += 1
        return Operation(verb, (thread.rank, thread.operations), site, self.now)

    def count_call(self, thread: Thread, site: Site) -> None:
        if greenlet.getcurrent() is not thread.greenlet:
            raise RuntimeError(
                f"rank {thread.rank}'s handle was used outside that rank: "
                "a rank is one thread of control, and ends when its program returns"
            )
        if self._over:
            self._loop.switch()  # it caught the exception that was to end it; never come back
        thread.last_site = site
        self.calls += 1
        if self.calls > self.max_steps:
            _stop_observing(thread)
            self._loop.switch()
        elif thread.outbox.is_full:
            self.perform(thread, [self.operation(thread, "stall", site)])

    def issue(self, thread: Thread, operation: Operation) -> None:
        thread.poller.record(operation)
        thread.polls_alone = thread.futile_loads = 0
        for listener in self._listeners:
            listener.issued(operation)
        if thread.outbox.issue(operation):
            self._enable(operation)

    def fence(self, thread: Thread, operation: Operation) -> None:
        assert operation.queue is not None
        thread.outbox.fence(operation.queue)
        operation.time = self.now
        for listener in self._listeners:
            listener.happened(operation)

    def still_reading(self, load: Operation) -> None:
        self.now += 1
        load.time = self.now
        for listener in self._listeners:
            listener.still_reading(load)

    def is_running(self, thread: Thread) -> bool:
        """False if a rank's clean-up is run by another's garbage collection, or after the end."""
        return greenlet.getcurrent() is thread.greenlet and not self._over

    def fail(self, thread: Thread, error: BaseException) -> None:
        self.errors.append((thread.rank, self.now, error))
        self.max_steps = min(self.max_steps, self.calls + _CALLS_AFTER_AN_ERROR)

    def perform(self, thread: Thread, operations: list[Operation]) -> None:
        """Blocks the calling rank until all the operations have happened, in any order."""
        poller = thread.poller
        if poller.observer:
            poller.observer.pause()
        for listener in self._listeners:
            listener.blocked(operations)
        for operation in operations:
            thread.pending[operation] = None
            if operation.verb in self._gathering:
                self._gather(operation)
                continue
            if len(operations) == 1 and is_poll(operation):
                operation.awaited_news = poller.awaited_news(operation)
            for place in _watched_by(operation):
                place.watchers[operation] = None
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
                    thread = self.threads[operation.rank]
                    thread.polls_alone = thread.futile_loads = 0
            elif not (operation := self._futile_poll()):
                return "finished" if all(t.finished for t in self.threads) else "stuck"
            self._step(operation)
        return "step limit"

    def _futile_poll(self) -> Operation | None:
        """With nothing else to move, pollers go on: their loops may yet end by themselves.

        All get their thousand polls first. Only then do those go on whose polls changed a counter,
        as when a lock is taken again and again.
        """
        threads, most = self.threads, MOST_FUTILE_LOADS
        poll = next((p for p in self._dozing if threads[p.rank].polls_alone < most), None)
        if not poll:
            poll = next((p for p in self._dozing if threads[p.rank].futile_loads < most), None)
            if not poll:
                return None
            for listener in self._listeners:
                listener.prolonged()
        threads[poll.rank].polls_alone += futility(poll)
        threads[poll.rank].futile_loads += futility(poll)
        del self._dozing[poll]
        return poll

    def _step(self, operation: Operation) -> None:
        thread = self.threads[operation.rank]
        self.now += 1
        operation.time = self.now
        if operation.conditions or operation.awaited_news:
            for place in _watched_by(operation):
                place.watchers.pop(operation, None)
        changed = effects.apply(operation)
        for listener in self._listeners:
            listener.happened(operation)
        if changed:
            for watcher in changed.watchers:
                self._reconsider(watcher)
        if operation.lands_later:
            self._after_landing(thread, operation)
            operation.carrier = None  # or each would keep all its forerunners alive
        else:
            thread.poller.record(operation)
            if operation.alters_its_slot:
                thread.futile_loads = 0
            del thread.pending[operation]
        operation.data = None
        if not operation.lands_later and not thread.pending:
            self._resume(thread)

    def _after_landing(self, thread: Thread, operation: Operation) -> None:
        for released in thread.outbox.land(operation):
            self._enable(released)
        waiting = next(iter(thread.pending), None)
        if waiting and waiting.verb in ("quiet", "stall"):
            self._reconsider(waiting)

    def _reconsider(self, operation: Operation) -> None:
        """Files a rank's pending operation as enabled, dozing or blocked."""
        if operation.verb in ("quiet", "stall"):
            queue = operation.queue if operation.verb == "quiet" else None
            possible = self.threads[operation.rank].outbox.is_quiet(queue)
        else:
            conditions = operation.conditions
            possible = not conditions or any(c.holds_for(c.slot.value) for c in conditions)
        news = operation.awaited_news
        worthwhile = not news or any(place.value != seen for place, seen in news)
        if possible and not worthwhile:
            self._dozing[operation] = None
        else:
            self._dozing.pop(operation, None)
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

    def _live(self, thread: Thread, rank: Any, args: Sequence[Any]) -> None:
        try:
            thread.result = self.job.call(rank, args)
        except (KeyboardInterrupt, SetupError, greenlet.GreenletExit):
            raise
        except BaseException as error:
            if not self._over:
                thread.error = error
                self.fail(thread, error)
        else:
            thread.finished = not self._over
        finally:
            _stop_observing(thread)
        for loan in list(thread.loans):
            loan.break_off()

    def _resume(self, thread: Thread, *arguments: Any) -> None:
        thread.resumed_at = time.perf_counter()
        thread.greenlet.switch(*arguments)
        thread.seconds += time.perf_counter() - thread.resumed_at

    def _unwind(self) -> None:
        self._over = True
        for thread in self.threads:
            if getattr(thread, "greenlet", None):  # true while it is started and unfinished
                thread.greenlet.throw()


def _watched_by(operation: Operation) -> list[Place]:
    places: list[Place] = [condition.slot for condition in operation.conditions]
    return places + [place for place, _ in operation.awaited_news]


def _stop_observing(thread: Thread) -> None:
    if thread.poller.observer:
        thread.poller.observer.pause()
        thread.poller.observer = None
