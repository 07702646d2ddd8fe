"""Where a rank's calls are noted: each in the log of the thread that makes it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from ranks._backend import Backend
from ranks._site import caller
from ranks._threads import Pipe, Queue
from ranks._trace.clock import Clock
from ranks._trace.log import Log
from ranks._trace.timeline import Category, Span, Track


class Notebook:
    """One rank's record.

    Attributes:
        logs: By core, for the present launch, and under None for the rank's own program.
        sees_landings: Whether a listener is told when operations land. If not, they are taken to
            land within their calls.
    """

    def __init__(self, backend: Backend, now: Callable[[], float], sees_landings: bool) -> None:
        self.rank = backend.rank
        self.track = Track(self.rank, backend.nodes[self.rank])
        self.clock = Clock(now)
        self.sees_landings = sees_landings
        self.logs: dict[int | None, Log] = {}
        self._backend = backend
        self.logs[None] = Log(self.rank, None, self.track.spans, self.clock)

    @property
    def log(self) -> Log:
        """That of the running thread."""
        core = self._backend.running.core
        if core is not None and core not in self.logs:
            spans = self.track.cores.setdefault(core, [])
            self.logs[core] = Log(self.rank, core, spans, self.clock)
        return self.logs[core]

    def call(self, category: Category, name: str, **details: Any) -> AbstractContextManager[Span]:
        details |= {"source": caller("").source_line, "phase": self._backend.running.phase}
        return self.log.during(category, name, details)

    @contextmanager
    def issuing(self, call: Span, queue: Queue) -> Iterator[None]:
        """Gives an operation on a pipe its flight there."""
        pipes = self.log.pipes
        if isinstance(queue, Pipe):
            pipes.issue(call, queue)
        try:
            yield
        finally:
            if call.parts and not self.sees_landings:
                pipes.land(call)

    def end_launch(self) -> None:
        for core in [core for core in self.logs if core is not None]:
            self.logs.pop(core).close()
