"""Traces a simulated run. Its events say when each update landed, so the arrows are exact."""

from ranks._backend import Backend
from ranks._job import Job
from ranks._sim.backend import SimBackend
from ranks._sim.listener import Listener
from ranks._sim.operation import Operation, Slot
from ranks._trace.arrows import History
from ranks._trace.recorder import Recorder
from ranks._trace.timeline import Arrow, Mark, Span, Timeline


class Tracer(Listener):
    def __init__(self) -> None:
        self._recorders: dict[int, Recorder] = {}
        self._in_flight: dict[Operation, Span] = {}
        self._histories: dict[Slot, History] = {}
        self._arrows: list[Arrow] = []

    def attach(self, backend: SimBackend) -> Backend:
        recorder = Recorder(backend, lambda: backend.machine.now)
        self._recorders[backend.rank] = recorder
        return recorder

    def issued(self, operation: Operation) -> None:
        self._in_flight[operation] = self._current_call(operation)

    def happened(self, operation: Operation) -> None:
        if operation.does.lands_later:
            span = self._in_flight.pop(operation)
            span.details["landed"] = operation.time
        else:
            span = self._current_call(operation)
        if operation.changed:
            slot = operation.slot
            if slot not in self._histories:
                self._histories[slot] = History(operation.before)
            self._histories[slot].record(span, operation.verb, slot.value)
        for condition in operation.conditions:
            history = self._histories.get(condition.slot)
            if history and condition.holds_for(condition.slot.value):
                for update in history.release(condition.holds_for, len(history.spans)):
                    self._arrows.append(Arrow(condition.slot.name, update, span))
                    # Many empty phases in a row put the sender's track ahead of the steps.
                    self._recorders[operation.rank].move_past(update)

    def timeline(self, job: Job, marks: list[Mark]) -> Timeline:
        tracks = [recorder.track for recorder in self._recorders.values()]
        return Timeline(job.name, job.size, "sim", tracks, self._arrows, marks)

    def _current_call(self, operation: Operation) -> Span:
        return self._recorders[operation.rank].track.spans[-1]
