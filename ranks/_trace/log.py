"""The phases and calls of one thread: a rank's own program, or a core."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ranks._trace.clock import Clock
from ranks._trace.folding import Folder
from ranks._trace.pipes import Pipes
from ranks._trace.timeline import Category, Span


class Log:
    """Appends to `spans`, which the cores of one index share from launch to launch."""

    def __init__(self, rank: int, core: int | None, spans: list[Span], clock: Clock) -> None:
        self.spans = spans
        self.folder = Folder(spans)
        self.pipes = Pipes(clock)
        self._rank = rank
        self._core = core
        self._clock = clock
        self._open: list[Span] = []  # from the outermost in

    def begin_phase(self, name: str, path: str) -> None:
        self._begin("phase", name, {"phase": path})

    def end_phase(self) -> None:
        if self._open and self._open[-1].category == "phase":
            self._end(self._open[-1])

    @contextmanager
    def during(self, category: Category, name: str, details: dict[str, Any]) -> Iterator[Span]:
        span = self._begin(category, name, details)
        try:
            yield span
        except BaseException as error:
            # Both backends unwind a thread that cannot go on with something that is no Exception.
            span.cut_short = not isinstance(error, Exception)
            raise
        finally:
            self._end(span)

    def close(self) -> None:
        """Ends what an abandoned core has left open, so that its next kernel does not lie in it."""
        while self._open:
            self._open[-1].cut_short = True
            self._end(self._open[-1])

    def _begin(self, category: Category, name: str, details: dict[str, Any]) -> Span:
        span = Span(self._rank, category, name, details, self._clock.time(), core=self._core)
        self.spans.append(span)
        self._open.append(span)
        return span

    def _end(self, span: Span) -> None:
        """Also ends any phase that is still open within it."""
        while span.end is None:
            innermost = self._open.pop()
            self._clock.move_past(innermost)
            innermost.end = self._clock.time()
            if innermost.category == "phase":
                self.folder.phase_ended = innermost.end
