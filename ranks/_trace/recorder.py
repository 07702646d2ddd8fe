"""A backend that passes each call on to another, and notes it. Untraced runs never meet it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from ranks._backend import Allocation, Backend, Counters, Memory, Team, Work
from ranks._threads import Flag, Pipe, Queue, Thread
from ranks._trace import details
from ranks._trace.handles import RecordedCounters, RecordedMemory
from ranks._trace.notebook import Notebook
from ranks._trace.timeline import Category, Counter, SignalKey, Span


class Recorder(Backend):
    def __init__(
        self, inner: Backend, now: Callable[[], float], *, sees_landings: bool = False
    ) -> None:
        self.rank, self.nodes = inner.rank, inner.nodes
        self.notebook = Notebook(inner, now, sees_landings)
        self.track = self.notebook.track
        self._inner = inner

    @property
    def running(self) -> Thread:  # type: ignore[override]  # only the inner backend switches cores
        return self._inner.running

    def clock(self) -> float:
        return self._inner.clock()

    def begin_phase(self, path: str) -> None:
        outer = self.running.phase
        self.notebook.log.begin_phase(path.removeprefix(f"{outer}/") if outer else path, path)
        self._inner.begin_phase(path)

    def end_phase(self, outer: str) -> None:
        self.notebook.log.end_phase()
        self._inner.end_phase(outer)

    def compute(self, work: Work, pipe: Pipe | None) -> None:
        self._inner.compute(work, pipe)

    def team(self, members: tuple[int, ...]) -> Team:
        with self.notebook.call("wait", "team", **details.of_team(Team(members, 1))) as span:
            team = self._inner.team(members)
        span.details |= details.of_team(team)
        return team

    def window(self, team: Team, request: Allocation) -> Memory:
        with self._allocating(team, request):
            memory = self._inner.window(team, request)
        return RecordedMemory(self.notebook, memory, request, details.of_team(team))

    def signal(self, team: Team, request: Allocation) -> Counters:
        assert request.fill is not None
        key, limits = SignalKey(team, request.name), np.iinfo(request.dtype)
        self.track.signals[key] = Counter(request.fill.ravel().tolist(), limits.min, limits.max)
        with self._allocating(team, request):
            return RecordedCounters(self.notebook, self._inner.signal(team, request), key)

    def fence(self, queue: Queue) -> None:
        with self._ordering("op", "fence", queue=details.queue_name(queue)):
            self._inner.fence(queue)

    def quiet(self, queue: Queue | None) -> None:
        name = "all" if queue is None else details.queue_name(queue)
        with self._ordering("wait", "quiet", queue=name):
            self._inner.quiet(queue)

    def sync(self, team: Team) -> None:
        with self.notebook.call("wait", "sync", **details.of_team(team)):
            self._inner.sync(team)

    def idle(self) -> None:
        with self._ordering("wait", "idle"):
            self._inner.idle()
        self.notebook.log.folder.fold_turn()

    def launch(self, kernel: Callable[[], Any], cores: int) -> list[Any]:
        with self.notebook.call("wait", "launch", cores=cores) as launch:

            def recorded() -> Any:
                with self.notebook.log.during("kernel", "kernel", launch.details):
                    return kernel()

            try:
                return self._inner.launch(recorded, cores)
            finally:
                self.notebook.end_launch()

    def scratch(self, request: Allocation) -> Memory:
        return RecordedMemory(self.notebook, self._inner.scratch(request), request, {})

    def set_flag(self, flag: Flag) -> None:
        with self._on_flag("op", "set_flag", flag) as span:
            self._inner.set_flag(flag)
            self.notebook.log.pipes.set_flag(span, flag)

    def wait_flag(self, flag: Flag) -> None:
        with self._on_flag("op" if flag.dst else "wait", "wait_flag", flag) as span:
            self._inner.wait_flag(flag)
            self.notebook.log.pipes.wait_flag(span, flag)

    def order(self, flag: Flag) -> None:
        with self._on_flag("op" if flag.dst else "wait", "order", flag) as span:
            self.notebook.log.pipes.set_flag(span, flag)
            self._inner.order(flag)
            self.notebook.log.pipes.wait_flag(span, flag)

    def sync_cores(self) -> None:
        with self.notebook.call("wait", "core.sync"):
            self._inner.sync_cores()

    def _allocating(self, team: Team, request: Allocation) -> AbstractContextManager[Span]:
        name = f"allocate {request.name}"
        return self.notebook.call("wait", name, call=str(request), **details.of_team(team))

    def _on_flag(self, category: Category, verb: str, flag: Flag) -> AbstractContextManager[Span]:
        ends = details.of_flag(flag)
        return self._ordering(category, f"{verb} {ends['src']}→{ends['dst']}", **ends)

    @contextmanager
    def _ordering(self, category: Category, name: str, **arguments: Any) -> Iterator[Span]:
        """A call that touches no memory, and so may be part of any polling loop."""
        with self.notebook.call(category, name, **arguments) as span:
            span.foldable = True
            yield span
