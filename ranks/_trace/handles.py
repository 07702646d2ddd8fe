"""Windows and signals that pass each call on to a backend's own, and note it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from ranks._backend import (
    Allocation,
    Area,
    Array,
    Cells,
    Counters,
    Formula,
    Loan,
    Memory,
    Slots,
    Update,
    Values,
)
from ranks._region import Payload, Region
from ranks._threads import Queue
from ranks._trace import details
from ranks._trace.details import brief
from ranks._trace.notebook import Notebook
from ranks._trace.timeline import Access, Category, SignalKey, Span


class RecordedMemory(Memory):
    def __init__(
        self, notebook: Notebook, inner: Memory, request: Allocation, team: dict[str, Any]
    ) -> None:
        self.inner = inner
        self.name = request.name
        self._notebook = notebook
        self._rank = notebook.rank
        self._request = request
        self._team = team
        self._is_scratch = request.kind == "scratch"

    def load(self, peer: int, region: Region, out: Array) -> None:
        with self._call("read" if peer == self._rank else "get", peer, region) as span:
            self.inner.load(peer, region, out)
        span.foldable = True
        self._notebook.log.folder.fold_load()

    def fetch(self, peer: int, region: Region) -> None:
        """Leaves every read to `load`, which notes it."""

    def view(self, region: Region) -> Array | None:
        if (view := self.inner.view(region)) is not None:
            with self._call("read", self._rank, region) as span:
                span.foldable = True  # only its start is seen
        return view

    def scatter(self, peers: Slots, rows: Slots, data: Array) -> bool:
        sent = {"peer": brief(np.unique(peers)), "rows": len(rows), "bytes": data.nbytes}
        name = self.name
        with self._notebook.call("op", f"scatter {name}", window=name, **sent, **self._team):
            done = self.inner.scatter(peers, rows, data)
        if not done:
            self._notebook.log.spans.pop()  # the puts that stand in for it are noted instead
        return done

    def lend(self, region: Region, rows: Array) -> Loan:
        return self.inner.lend(region, rows)

    def store(self, region: Region, payload: Payload) -> None:
        with self._call("write", self._rank, region) as span:
            span.foldable = self._is_scratch
            self.inner.store(region, payload)

    def put(
        self, peer: int, region: Region, payload: Payload, queue: Queue, then: Update | None
    ) -> None:
        with self._call("put_signal" if then else "put", peer, region) as span:
            span.details["queue"] = details.queue_name(queue)
            with self._notebook.issuing(span, queue):
                self.inner.put(peer, region, payload, queue, _following(span, peer, then))

    def copy(
        self, call: str, peer: int, region: Region, data: Formula, queue: Queue, then: Update | None
    ) -> None:
        polls = any(isinstance(each, Cells) for each in data.sources)
        with self._call(call, peer, region) as span:
            span.details |= {"queue": details.queue_name(queue), "to": self.place(peer, region)}
            if data.sources:
                span.name += f" ← {_names(data)}"
                span.details["from"] = _places(data)
            is_unwatched = peer == self._rank and not (then or self._request.unit_bytes)
            span.foldable = self._is_scratch or (polls and is_unwatched)
            formula = _passed_on(data, partial(_evaluate_copy, span, data))
            with self._notebook.issuing(span, queue):
                self.inner.copy(call, peer, region, formula, queue, _following(span, peer, then))
        if polls:
            self._notebook.log.folder.fold_turn()

    def poll(self, region: Region) -> Array:
        with self._call("poll", self._rank, region) as span:
            span.details["from"], span.foldable = self.place(self._rank, region), True
            seen = self.inner.poll(region)
        span.details["saw"] = brief(seen)
        _fold_poll(self._notebook)
        return seen

    def wait(self, region: Region, cmp: str, values: Array, timeout: float | None) -> Array | None:
        with self._call("wait", self._rank, region, "wait") as span:
            span.details["from"] = self.place(self._rank, region)
            span.details |= details.of_wait(cmp, values, timeout)
            seen = self.inner.wait(region, cmp, values, timeout)
        _note_outcome(span, "saw", seen)
        return seen

    def place(self, peer: int, region: Region) -> str:
        where = "" if peer == self._rank else f" on rank {peer}"
        return f"{self.name}{details.index(region, self._request.shape)}{where}"

    def _call(
        self, verb: str, peer: int, region: Region, category: Category = "op"
    ) -> AbstractContextManager[Span]:
        size = {"rows": region.block[0], "bytes": region.size * self._request.dtype.itemsize}
        return self._notebook.call(
            category, f"{verb} {self.name}", window=self.name, peer=peer, **size, **self._team
        )


class RecordedCounters(Counters):
    def __init__(self, notebook: Notebook, inner: Counters, key: SignalKey) -> None:
        self.inner = inner
        self.name = key.name
        self._notebook = notebook
        self._rank = notebook.rank
        self._key = key
        self._team = details.of_team(key.team)
        self._last_copied: dict[tuple[int | None, int, bytes], bytes] = {}  # by core, rank, slots

    def update(self, peer: int, update: Update, queue: Queue) -> None:
        name = details.queue_name(queue)
        with (
            self._call("op", update.op, update.slots, peer=peer, queue=name) as span,
            self._notebook.issuing(span, queue),
        ):
            self.inner.update(peer, self.note_update(span, peer, update), queue)

    def fetch_add(self, peer: int, slots: Slots, values: Values) -> Array:
        with self._call("op", "fetch_add", slots, peer=peer, value=brief(values)) as span:
            old = self.inner.fetch_add(peer, slots, values)
        return self._fetched(span, peer, slots, old, values, values != 0)

    def compare_swap(self, peer: int, slots: Slots, expected: Values, values: Values) -> Array:
        arguments = {"peer": peer, "expected": brief(expected), "value": brief(values)}
        with self._call("op", "compare_swap", slots, **arguments) as span:
            old = self.inner.compare_swap(peer, slots, expected, values)
        steps = values.astype(object) - old.astype(object)
        return self._fetched(span, peer, slots, old, steps, old == expected)

    def read(self, peer: int, slots: Slots) -> Array:
        remote = {} if peer == self._rank else {"peer": peer}
        with self._call("op", "read", slots, **remote) as span:
            held = self.inner.read(peer, slots)
        span.details["saw"], span.foldable = brief(held), True
        if remote:
            _fold_poll(self._notebook)
        else:
            self._notebook.log.folder.fold_load()
        return held

    def write(self, slots: Slots, values: Values) -> None:
        with self._call("op", "write", slots, value=brief(values)) as span:
            self._note(span, self._rank, "write", slots, values)
            self.inner.write(slots, values)

    def wait(self, slots: Slots, cmp: str, values: Values, timeout: float | None) -> Array | None:
        with self._call("wait", "wait", slots, **details.of_wait(cmp, values, timeout)) as span:
            seen = self.inner.wait(slots, cmp, values, timeout)
        _note_outcome(span, "saw", seen)
        if seen is not None:
            self._note(span, self._rank, cmp, slots, values, seen.tolist())
        return seen

    def wait_any(
        self, slots: Slots, cmp: str, values: Values, timeout: float | None
    ) -> Slots | None:
        with self._call("wait", "wait_any", slots, **details.of_wait(cmp, values, timeout)) as span:
            met = self.inner.wait_any(slots, cmp, values, timeout)
        _note_outcome(span, "met", met)
        if met is not None:
            observed = np.isin(slots, met)
            self._note(span, self._rank, cmp, slots[observed], values[observed])
        return met

    def place(self, peer: int, slots: Slots) -> str:
        return f"{self.name}[{brief(slots)}]" + ("" if peer == self._rank else f" on rank {peer}")

    def note_update(self, span: Span, peer: int, update: Update) -> Update:
        """Returns it as the inner backend knows it. A place's value is noted when it is read."""

        def note(values: Values) -> Values:
            span.details["value"] = brief(values)
            self._note(span, peer, update.op, update.slots, values)
            return values

        span.details |= {"signal": self.name, "slot": brief(update.slots)}
        if not isinstance(given := update.values, Formula):
            return update._replace(counters=self.inner, values=note(given))
        span.details["value_from"] = _places(given)
        formula = _passed_on(given, lambda loaded: note(given.evaluate(loaded)))
        return update._replace(counters=self.inner, values=formula)

    def note_copy(self, span: Span, cells: Cells, seen: Array) -> None:
        """Only a copy that sees a new value is kept for the inference of arrows."""
        key = span.core, cells.peer, cells.slots.tobytes()
        if self._last_copied.get(key) != seen.tobytes():
            self._last_copied[key], span.foldable = seen.tobytes(), False
            self._note(span, cells.peer, "copy", cells.slots, seen.ravel())

    def _call(
        self, category: Category, verb: str, slots: Slots, **arguments: Any
    ) -> AbstractContextManager[Span]:
        arguments = {"signal": self.name, "slot": brief(slots)} | arguments | self._team
        return self._notebook.call(category, f"{verb} {self.name}", **arguments)

    def _fetched(
        self, span: Span, peer: int, slots: Slots, old: Array, steps: Values, changed: Array
    ) -> Array:
        span.details["saw"] = brief(old)
        if changed.any():
            self._note(span, peer, "add", slots[changed], steps[changed])
        else:
            span.foldable = True
            self._notebook.log.folder.fold_load()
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
        access = Access(span, self._key, owner, verb, slots.tolist(), values.tolist(), seen)
        self._notebook.track.accesses.append(access)


def _fold_poll(notebook: Notebook) -> None:
    if not notebook.log.folder.fold_load():
        notebook.log.folder.fold_turn()


def _note_outcome(wait: Span, key: str, result: Array | None) -> None:
    if result is None:
        wait.name += " (timed out)"
        wait.details["timed_out"] = True
    else:
        wait.details[key] = brief(result)


def _following(span: Span, peer: int, then: Update | None) -> Update | None:
    """The signal of a `put_signal`."""
    return _counters(then).note_update(span, peer, then) if then else None


def _memory(area: Area) -> RecordedMemory:
    assert isinstance(area.memory, RecordedMemory)
    return area.memory


def _counters(cells: Cells | Update) -> RecordedCounters:
    assert isinstance(cells.counters, RecordedCounters)
    return cells.counters


def _names(formula: Formula) -> str:
    handles = (_memory(s) if isinstance(s, Area) else _counters(s) for s in formula.sources)
    return ", ".join(handle.name for handle in handles)


def _places(formula: Formula) -> str:
    return ", ".join(
        _memory(each).place(each.peer, each.region)
        if isinstance(each, Area)
        else _counters(each).place(each.peer, each.slots)
        for each in formula.sources
    )


def _passed_on(formula: Formula, evaluate: Callable[[Sequence[Array]], Array]) -> Formula:
    """With the inner backend's own handles in its sources."""
    sources = tuple(
        each._replace(memory=_memory(each).inner)
        if isinstance(each, Area)
        else each._replace(counters=_counters(each).inner)
        for each in formula.sources
    )
    return Formula(sources, evaluate)


def _evaluate_copy(copy: Span, formula: Formula, loaded: Sequence[Array]) -> Array:
    """Notes first what the copy has loaded from signals, since `via` may overwrite that."""
    seen = []
    for source, values in zip(formula.sources, loaded, strict=True):
        if isinstance(source, Cells):
            _counters(source).note_copy(copy, source, values)
            seen.append(brief(values))
    if seen:
        copy.details["saw"] = seen[0] if len(seen) == 1 else "; ".join(map(str, seen))
    return formula.evaluate(loaded)
