"""A backend that passes each call on to another, and notes it. Untraced runs never meet it."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from ranks._backend import Allocation, Array, Backend, Counters, Loan, Memory, Slots, Update, Values
from ranks._region import Payload, Region
from ranks._site import caller
from ranks._trace.timeline import SHORTEST, Access, Category, Counter, Span, Track

_MOST_LISTED = 16


class Recorder(Backend):
    def __init__(self, inner: Backend, now: Callable[[], float]) -> None:
        super().__init__(inner.rank, inner.nodes)
        self.track = Track(inner.rank, inner.nodes[inner.rank])
        self._inner = inner
        self._now = now
        self._latest = self._phase_ended = -math.inf
        self._phases: list[Span] = []

    def clock(self) -> float:
        return self._inner.clock()

    def begin_phase(self, path: str) -> None:
        name = path.removeprefix(f"{self.phase}/") if self.phase else path
        self._phases.append(self._begin("phase", name, {"phase": path}))
        super().begin_phase(path)
        self._inner.begin_phase(path)

    def end_phase(self, outer: str) -> None:
        self._phase_ended = self._end(self._phases.pop())
        super().end_phase(outer)
        self._inner.end_phase(outer)

    def window(self, request: Allocation) -> Memory:
        with self.call("wait", f"allocate {request.name}", call=str(request)):
            return _Memory(self, self._inner.window(request), request)

    def signal(self, request: Allocation) -> Counters:
        assert request.fill is not None
        limits = np.iinfo(request.dtype)
        counter = Counter(request.fill.ravel().tolist(), limits.min, limits.max)
        self.track.signals[request.name] = counter
        with self.call("wait", f"allocate {request.name}", call=str(request)):
            return _Counters(self, self._inner.signal(request), request.name)

    def fence(self, queue: int) -> None:
        with self.call("op", "fence", queue=queue):
            self._inner.fence(queue)

    def quiet(self, queue: int | None) -> None:
        with self.call("wait", "quiet", queue="all" if queue is None else queue):
            self._inner.quiet(queue)

    def sync(self) -> None:
        with self.call("wait", "sync"):
            self._inner.sync()

    def call(self, category: Category, name: str, **details: Any) -> AbstractContextManager[Span]:
        details |= {"source": caller("").source_line, "phase": self.phase}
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
        self, peer: int, region: Region, payload: Payload, queue: int, then: Update | None
    ) -> None:
        with self._call("put_signal" if then else "put", peer, region) as span:
            span.details["queue"] = queue
            if then:
                assert isinstance(then.counters, _Counters)
                then = then.counters.issuing(span, peer, then)
            self._inner.put(peer, region, payload, queue, then)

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

    def update(self, peer: int, update: Update, queue: int) -> None:
        with self._call("op", update.op, update.slots, peer=peer, queue=queue) as span:
            self._inner.update(peer, self.issuing(span, peer, update), queue)

    def issuing(self, span: Span, peer: int, update: Update) -> Update:
        """Notes an update, and returns it as the inner backend knows it."""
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

    def read(self, slots: Slots) -> Array:
        with self._call("op", "read", slots) as span:
            held = self._inner.read(slots)
        span.details["saw"] = _brief(held)
        self._recorder.fold_repeat()
        return held

    def write(self, slots: Slots, values: Values) -> None:
        with self._call("op", "write", slots, value=_brief(values)) as span:
            self._note(span, self._rank, "write", slots, values)
            self._inner.write(slots, values)

    def wait(self, slots: Slots, cmp: str, values: Values) -> Array:
        with self._call("wait", "wait", slots, condition=_condition(cmp, values)) as span:
            seen = self._inner.wait(slots, cmp, values)
        span.details["saw"] = _brief(seen)
        self._note(span, self._rank, cmp, slots, values, seen.tolist())
        return seen

    def wait_any(self, slots: Slots, cmp: str, values: Values) -> Slots:
        with self._call("wait", "wait_any", slots, condition=_condition(cmp, values)) as span:
            met = self._inner.wait_any(slots, cmp, values)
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
