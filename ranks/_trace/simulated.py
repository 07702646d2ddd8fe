"""Traces a simulated run. Its events say when each update landed, so the arrows are exact."""

from collections import Counter

from ranks._backend import Backend
from ranks._job import Job
from ranks._sim.backend import SimBackend
from ranks._sim.listener import Listener
from ranks._sim.operation import Buffer, Operation, Slot
from ranks._trace.arrows import History
from ranks._trace.log import Log
from ranks._trace.notebook import Notebook
from ranks._trace.recorder import Recorder
from ranks._trace.stores import Stores
from ranks._trace.timeline import Arrow, Mark, Span, Timeline


class Tracer(Listener):
    def __init__(self) -> None:
        self._notebooks: dict[int, Notebook] = {}
        self._in_flight: dict[Operation, tuple[Log, Span]] = {}
        self._yet_to_land: Counter[Span] = Counter()  # for each call on a pipe
        self._histories: dict[Slot, History] = {}
        self._stores: dict[Buffer, Stores] = {}
        self._arrows: list[Arrow] = []

    def attach(self, backend: SimBackend) -> Backend:
        recorder = Recorder(backend, lambda: backend.machine.now, sees_landings=True)
        self._notebooks[backend.rank] = recorder.notebook
        return recorder

    def issued(self, operation: Operation) -> None:
        log = self._log(operation)
        call = log.spans[-1]
        self._in_flight[operation] = log, call
        if call.parts:
            call.details.setdefault("issued", operation.called)
            self._yet_to_land[call] += 1

    def happened(self, operation: Operation) -> None:
        if operation.does.lands_later:
            self._land(operation, *self._in_flight.pop(operation))
        elif operation.does.on and operation.does.is_step:
            call = self._log(operation).spans[-1]
            self._record(operation, call)
            if operation.conditions:
                self._point_at_wait(operation, call)
            elif operation.does.on == "window" and operation.does.observes:
                self._point_at_poll(operation, call)

    def timeline(self, job: Job, marks: list[Mark]) -> Timeline:
        tracks = [notebook.track for notebook in self._notebooks.values()]
        return Timeline(job.name, job.size, "sim", tracks, self._arrows, marks)

    def _land(self, operation: Operation, log: Log, call: Span) -> None:
        call.details["landed"] = operation.time
        self._record(operation, call)
        if not call.parts:
            return
        if operation.does.observes:
            self._point_at_copy(operation, log, call)
        self._yet_to_land[call] -= 1
        if not self._yet_to_land[call]:
            del self._yet_to_land[call]
            log.pipes.land(call)

    def _record(self, operation: Operation, call: Span) -> None:
        if operation.changed:
            slot = operation.slot
            if slot not in self._histories:
                self._histories[slot] = History(operation.before)
            self._histories[slot].record(call, operation.verb, slot.value)
        elif operation.does.on == "window" and operation.does.writes:
            buffer = operation.buffer
            if buffer.is_flat and operation.data is not None:  # or its `via` has raised
                if buffer not in self._stores:
                    self._stores[buffer] = Stores(buffer.array.size)
                self._stores[buffer].record(call, operation.region.row_numbers())

    def _point_at_wait(self, wait: Operation, call: Span) -> None:
        for condition in wait.conditions:
            history = self._histories.get(condition.slot)
            if history and condition.holds_for(condition.slot.value):
                for update in history.release(condition.holds_for, len(history.spans)):
                    self._move_past(wait, update)
                    self._arrows.append(Arrow(condition.slot.name, update, call))

    def _point_at_poll(self, load: Operation, call: Span) -> None:
        """A wait is shown all that let it through, and a poll only what is new to its thread."""
        if stores := self._stores.get(load.buffer):
            elements, is_a_wait = load.region.row_numbers(), bool(load.does.blocks_until)
            for store in stores.observe(load.actor, elements, only_news=not is_a_wait):
                is_own = (store.rank, store.core) == (call.rank, call.core)
                if is_own and "landed" not in store.details:
                    continue  # its own `write`, as when it clears a flag
                call.foldable = False
                self._move_past(load, store)
                self._arrows.append(Arrow(load.buffer.name, store, call, "window"))

    def _point_at_copy(self, copy: Operation, log: Log, call: Span) -> None:
        news: dict[str, list[Span]] = {}
        for slot in copy.observed:
            if history := self._histories.get(slot):
                for update in history.news(copy.actor, len(history.spans)):
                    self._move_past(copy, update)
                    news.setdefault(slot.name, []).append(update)
        for name, updates in news.items():
            call.foldable, mark = False, log.pipes.note_news(call, name)
            self._arrows += [Arrow(name, update, mark) for update in updates]

    def _move_past(self, observer: Operation, sender: Span) -> None:
        """Many empty phases in a row put the sender's track ahead of the steps."""
        self._notebooks[observer.rank].clock.move_past(sender)

    def _log(self, operation: Operation) -> Log:
        return self._notebooks[operation.rank].logs[operation.core]
