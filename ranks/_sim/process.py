"""One simulated rank: whichever of its actors is running, and how that issues operations."""

from ranks._sim.actor import Actor
from ranks._sim.launch import Launch
from ranks._sim.machine import Machine
from ranks._sim.operation import Batch, Operation
from ranks._sim.queues import FROM_AFAR, Lanes
from ranks._sim.verbs import Verb
from ranks._site import Site, caller
from ranks._threads import Queue


class Process:
    def __init__(self, machine: Machine, rank: int) -> None:
        self.machine = machine
        self.rank = rank
        self.actor: Actor
        self.launch: Launch | None = None
        self._last_call: tuple[int, object] = 0, None  # its number, and the checker's mark of it

    def enter(self, ours: int = 3) -> Site:
        """Begins a call. Frames that are `ours` are this, a backend's method and the public one."""
        actor = self.actor
        site = caller(actor.thread.phase, ours)
        self.machine.count_call(actor, site)
        return site

    def operation(self, verb: Verb, site: Site) -> Operation:
        return self.machine.operation(self.actor, verb, site)

    def perform(self, operation: Operation) -> None:
        self.machine.perform(self.actor, [operation])

    def lanes(self, queue: Queue) -> Lanes:
        queues = self.actor.queues
        if self.launch and type(queue) is int:
            self.launch.catch_up(self.actor)
        return queues.get(queue) or queues.setdefault(queue, Lanes(self.machine.join))

    def issue(
        self,
        operation: Operation,
        queue: Queue,
        after: Batch | None = None,
        own: Batch | None = None,
    ) -> None:
        """A `put_signal`'s data has a batch of its `own`, which its signal lands `after`."""
        lane, actor, sources = operation.peer, self.actor, operation.sources
        is_shared = self.launch and type(queue) is int
        lanes = (not is_shared and actor.queues.get(queue)) or self.lanes(queue)
        if sources and sources.remote_rank(self.rank) is not None:
            lane = FROM_AFAR
        operation.queue = queue
        operation.behind = (after,) if after else lanes.ahead_of(lane)
        loads_a_signal = sources and sources.slots
        if not (is_shared or loads_a_signal):
            self.machine.issue(actor, operation, own or lanes.batch_for(lane))
            return
        # An `idle` or another core may have to wait for this operation, and not for the next.
        batch = own or Batch()
        if is_shared and self._last_call[0] != self.machine.calls:
            # Whoever observes one landing of a call comes after the issue of them all.
            self._last_call = self.machine.calls, self.machine.ordering.mark(operation)
        self.machine.issue(actor, operation, batch)
        if loads_a_signal:
            actor.sightings.forget_copies_now_and_then(actor.number, self.machine.ordering)
            actor.sightings.copies[operation] = self.machine.ordering.mark_landing(operation), batch
        if not own:
            lanes.include(lane, batch)
            if self.launch and type(queue) is int:
                self.launch.note(actor, self._last_call[1], queue, {lane: batch}, fenced=False)
