"""A backend that passes each call on to another, and notes it. Untraced runs never meet it."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from ranks._backend import (
    Allocation,
    Area,
    Array,
    Backend,
    Counters,
    Formula,
    Loan,
    Memory,
    Slots,
    Team,
    Update,
    Values,
)
from ranks._region import Payload, Region
from ranks._site import caller
from ranks._threads import Flag, Queue, Thread
from ranks._trace.timeline import SHORTEST, Access, Category, Counter, Span, Track

_MOST_LISTED = 16


class Recorder(Backend):
    def __init__(self, inner: Backend, now: Callable[[], float]) -> None:
        self.rank, self.nodes = inner.rank, inner.nodes
        self.track = Track(inner.rank, inner.nodes[inner.rank])
        self._inner = inner
        self._now = now
        self._latest = self._phase_ended = -math.inf
        self._phases: list[Span] = []

    @property
    def running(self) -> Thread:  # type: ignore[override]
        return self._inner.running

    def clock(self) -> float:
        return self._inner.clock()

    def begin_phase(self, path: str) -> None:
        outer = self.running.phase
        name = path.removeprefix(f"{outer}/") if outer else path
        self._phases.append(self._begin("phase", name, {"phase": path}))
        self._inner.begin_phase(path)

    def end_phase(self, outer: str) -> None:
        self._phase_ended = self._end(self._phases.pop())
        self._inner.end_phase(outer)

    def window(self, team: Team, request: Allocation) -> Memory:
        with self.call("wait", f"allocate {request.name}", call=str(request)):
            return _Memory(self, self._inner.window(team, request), request)

    def signal(self, team: Team, request: Allocation) -> Counters:
        assert request.fill is not None
        limits = np.iinfo(request.dtype)
        counter = Counter(request.fill.ravel().tolist(), limits.min, limits.max)
        self.track.signals[request.name] = counter
        with self.call("wait", f"allocate {request.name}", call=str(request)):
            return _Counters(self, self._inner.signal(team, request), request.name)

    def fence(self, queue: Queue) -> None:
        with self.call("op", "fence", queue=_named(queue)):
            self._inner.fence(queue)

    def quiet(self, queue: Queue | None) -> None:
        with self.call("wait", "quiet", queue="all" if queue is None else _named(queue)):
            self._inner.quiet(queue)

    def sync(self, team: Team) -> None:
        with self.call("wait", "sync"):
            self._inner.sync(team)

    def team(self, members: tuple[int, ...]) -> Team:
        with self.call("wait", "team"):
            return self._inner.team(members)

    def idle(self) -> None:
        with self.call("wait", "idle"):
            self._inner.idle()

    def launch(self, kernel: Callable[[], Any], cores: int) -> list[Any]:
        return self._inner.launch(kernel, cores)

    def scratch(self, request: Allocation) -> Memory:
        return _Memory(self, self._inner.scratch(request), request)

    def set_flag(self, flag: Flag) -> None:
        self._inner.set_flag(flag)

    def wait_flag(self, flag: Flag) -> None:
        self._inner.wait_flag(flag)

    def order(self, flag: Flag) -> None:
        self._inner.order(flag)

    def sync_cores(self) -> None:
        self._inner.sync_cores()

    def call(self, category: Category, name: str, **details: Any) -> AbstractContextManager[Span]:
        details |= {"source": caller("").source_line, "phase": self.running.phase}
        return self._ending(self._begin(category, name, details))

    @contextmanager
    def _ending(self, span: Span) -> Iterator[Span]:
        try:
            yield span
        except BaseException as error:
            # Both backends unwind a rank that cannot go on with something that is no Exception.
            span.cut_short = not isinstance(error, Exception)
            raise
        finally:
            self._end(span)

    def fold_repeat(self) -> None:
        """Makes the last call part of the one before if they are alike, as in a polling loop."""
        earlier, last = self.track.spans[-2:]
        times = earlier.details.get("times", 1)
        alike = earlier.details | {"times": times} == last.details | {"times": times}
        # Where a phase ended between the two, one span would stick out of it.
        if alike and earlier.name == last.name and earlier.start >= self._phase_ended:
            earlier.end, earlier.details["times"] = last.end, times + 1
            self.track.spans.pop()

    def move_past(self, span: Span) -> None:
        """Whatever is noted from now on comes after the span's start."""
        self._latest = max(self._latest, span.start + SHORTEST)

    def _begin(self, category: Category, name: str, details: dict[str, Any]) -> Span:
        span = Span(self.rank, category, name, details, self._time())
        self.track.spans.append(span)
        return span

    def _end(self, span: Span) -> float:
        self.move_past(span)
        span.end = self._time()
        return span.end

    def _time(self) -> float:
        self._latest = max(self._latest, self._now())
        return self._latest


class _Memory(Memory):
    def __init__(self, recorder: Recorder, inner: Memory, request: Allocation) -> None:
        self._recorder = recorder
        self._inner = inner
        self._request = request

    def load(self, peer: int, region: Region, out: Array) -> None:
        with self._call("read" if peer == self._recorder.rank else "get", peer, region):
            self._inner.load(peer, region, out)
        self._recorder.fold_repeat()

    def view(self, region: Region) -> Array | None:
        if (view := self._inner.view(region)) is not None:
            with self._call("read", self._recorder.rank, region):
                pass  # only its start is seen
        return view

    def scatter(self, peers: Slots, rows: Slots, data: Array) -> bool:
        name = self._request.name
        details = {"peer": _brief(np.unique(peers)), "rows": len(rows), "bytes": data.nbytes}
        with self._recorder.call("op", f"scatter {name}", window=name, **details):
            done = self._inner.scatter(peers, rows, data)
        if not done:
            self._recorder.track.spans.pop()  # the puts that stand in for it are noted instead
        return done

    def lend(self, region: Region, rows: Array) -> Loan:
        return self._inner.lend(region, rows)

    def store(self, region: Region, payload: Payload) -> None:
        with self._call("write", self._recorder.rank, region):
            self._inner.store(region, payload)

    def put(
        self, peer: int, region: Region, payload: Payload, queue: Queue, then: Update | None
    ) -> None:
        with self._call("put_signal" if then else "put", peer, region) as span:
            span.details["queue"] = _named(queue)
            if then:
                assert isinstance(then.counters, _Counters)
                then = then.counters.issuing(span, peer, then)
            self._inner.put(peer, region, payload, queue, then)

    def copy(
        self, call: str, peer: int, region: Region, data: Formula, queue: Queue, then: Update | None
    ) -> None:
        with self._call(call, peer, region) as span:
            if then:
                assert isinstance(then.counters, _Counters)
                then = then.counters.issuing(span, peer, then)
            self._inner.copy(call, peer, region, _unwrapped(data), queue, then)

    def poll(self, region: Region) -> Array:
        with self._call("poll", self._recorder.rank, region):
            return self._inner.poll(region)

    def wait(self, region: Region, cmp: str, values: Array, timeout: float | None) -> Array | None:
        with self._call("wait", self._recorder.rank, region):
            return self._inner.wait(region, cmp, values, timeout)

    def _call(self, verb: str, peer: int, region: Region) -> AbstractContextManager[Span]:
        name, nbytes = self._request.name, region.size * self._request.dtype.itemsize
        return self._recorder.call(
            "op", f"{verb} {name}", window=name, peer=peer, rows=region.block[0], bytes=nbytes
        )


class _Counters(Counters):
    def __init__(self, recorder: Recorder, inner: Counters, name: str) -> None:
        self._recorder = recorder
        self._inner = inner
        self._name = name
        self._rank = recorder.rank

    def update(self, peer: int, update: Update, queue: Queue) -> None:
        with self._call("op", update.op, update.slots, peer=peer, queue=_named(queue)) as span:
            self._inner.update(peer, self.issuing(span, peer, update), queue)

    def issuing(self, span: Span, peer: int, update: Update) -> Update:
        """Notes an update, and returns it as the inner backend knows it."""
        if isinstance(update.values, Formula):
            return update._replace(counters=self._inner, values=_unwrapped(update.values))
        span.details |= {
            "signal": self._name,
            "slot": _brief(update.slots),
            "value": _brief(update.values),
        }
        self._note(span, peer, update.op, update.slots, update.values)
        return update._replace(counters=self._inner)

    def fetch_add(self, peer: int, slots: Slots, values: Values) -> Array:
        with self._call("op", "fetch_add", slots, peer=peer, value=_brief(values)) as span:
            old = self._inner.fetch_add(peer, slots, values)
        return self._fetched(span, peer, slots, old, values, values != 0)

    def compare_swap(self, peer: int, slots: Slots, expected: Values, values: Values) -> Array:
        details = {"peer": peer, "expected": _brief(expected), "value": _brief(values)}
        with self._call("op", "compare_swap", slots, **details) as span:
            old = self._inner.compare_swap(peer, slots, expected, values)
        steps = values.astype(object) - old.astype(object)
        return self._fetched(span, peer, slots, old, steps, old == expected)

    def read(self, peer: int, slots: Slots) -> Array:
        with self._call("op", "read", slots) as span:
            held = self._inner.read(peer, slots)
        span.details["saw"] = _brief(held)
        self._recorder.fold_repeat()
        return held

    def write(self, slots: Slots, values: Values) -> None:
        with self._call("op", "write", slots, value=_brief(values)) as span:
            self._note(span, self._rank, "write", slots, values)
            self._inner.write(slots, values)

    def wait(self, slots: Slots, cmp: str, values: Values, timeout: float | None) -> Array | None:
        with self._call("wait", "wait", slots, condition=_condition(cmp, values)) as span:
            seen = self._inner.wait(slots, cmp, values, timeout)
        if seen is None:
            return None
        span.details["saw"] = _brief(seen)
        self._note(span, self._rank, cmp, slots, values, seen.tolist())
        return seen

    def wait_any(
        self, slots: Slots, cmp: str, values: Values, timeout: float | None
    ) -> Slots | None:
        with self._call("wait", "wait_any", slots, condition=_condition(cmp, values)) as span:
            met = self._inner.wait_any(slots, cmp, values, timeout)
        if met is None:
            return None
        span.details["met"] = _brief(met)
        observed = np.isin(slots, met)
        self._note(span, self._rank, cmp, slots[observed], values[observed])
        return met

    def _call(
        self, category: Category, verb: str, slots: Slots, **details: Any
    ) -> AbstractContextManager[Span]:
        return self._recorder.call(
            category, f"{verb} {self._name}", signal=self._name, slot=_brief(slots), **details
        )

    def _fetched(
        self, span: Span, peer: int, slots: Slots, old: Array, steps: Values, changed: Array
    ) -> Array:
        span.details["saw"] = _brief(old)
        if changed.any():
            self._note(span, peer, "add", slots[changed], steps[changed])
        else:
            self._recorder.fold_repeat()
        return old

    def _note(
        self,
        span: Span,
        owner: int,
        verb: str,
        slots: Slots,
        values: Values,
        seen: list[int] | None = None,
    ) -> None:
        access = Access(span, self._name, owner, verb, slots.tolist(), values.tolist(), seen)
        self._recorder.track.accesses.append(access)


def _brief(numbers: Array) -> int | str:
    """One number as it is. Several are text, and so is one that Perfetto's int64 cannot hold."""
    if len(numbers) == 1 and -(2**63) <= int(numbers[0]) < 2**63:
        return int(numbers[0])
    rest = f", ... ({len(numbers)} in all)" if len(numbers) > _MOST_LISTED else ""
    return ", ".join(map(str, numbers[:_MOST_LISTED].tolist())) + rest


def _condition(cmp: str, values: Values) -> str:
    return f"{cmp} {_brief(values[:1] if (values == values[0]).all() else values)}"


def _named(queue: Queue) -> int | str:
    return queue if isinstance(queue, int) else queue.name


def _unwrapped(formula: Formula) -> Formula:
    sources: list[Any] = []
    for each in formula.sources:
        if isinstance(each, Area):
            assert isinstance(each.memory, _Memory)
            sources.append(each._replace(memory=each.memory._inner))
        else:
            assert isinstance(each.counters, _Counters)
            sources.append(each._replace(counters=each.counters._inner))
    return formula._replace(sources=tuple(sources))
