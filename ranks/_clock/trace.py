"""Writes a timed run for Perfetto, with a track for each core, each port and the critical path.

The usual recorder stretches a call of no length so that it can be seen. Here every time is exact,
and what takes none is left out.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ranks._clock.backend import TimedBackend
from ranks._clock.events import Event, name_of
from ranks._clock.result import PathStep
from ranks._clock.scheduler import Clock
from ranks._findings import Finding
from ranks._sim.listener import Listener
from ranks._sim.operation import Operation
from ranks._site import Site
from ranks._trace import chrome

_FORMAT_VERSION = 1


class _Slice(NamedTuple):
    category: str
    name: str
    start: float
    end: float
    details: dict[str, Any]


class Tracer(Listener):
    """Notes how long each thread was blocked, and on what."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._blocked: dict[int, tuple[Operation, float, int]] = {}  # on how many, since when
        self._threads: defaultdict[int, defaultdict[int | None, list[_Slice]]]
        self._threads = defaultdict(lambda: defaultdict(list))  # by rank and core

    def blocked(self, operations: list[Operation]) -> None:
        self._blocked[operations[0].actor] = operations[0], self._clock.now, len(operations)

    def happened(self, operation: Operation) -> None:
        if operation.does.is_step and not operation.does.lands_later:
            first, since, left = self._blocked[operation.actor]
            self._blocked[operation.actor] = first, since, left - 1
            if left == 1:
                self._end(operation.actor)

    def cancelled(self, operations: list[Operation]) -> None:
        if operations:
            self._end(operations[0].actor, " (cut short)")

    def write(
        self,
        path: Path,
        program: str,
        backends: Sequence[TimedBackend],
        critical_path: list[PathStep],
        findings: list[Finding],
    ) -> None:
        for actor in list(self._blocked):
            self._end(actor, " (never ended)")
        metadata = {"format": "ranks-estimate", "version": _FORMAT_VERSION, "program": program}
        metadata |= {"ranks": len(backends), "time_unit": "us", "time_is_estimate": True}
        groups = [(f"{program} (estimate)", [("critical path", _path(critical_path))])]
        several_nodes = any(backends[0].nodes)
        for backend in backends:
            node = f" (node {backend.nodes[backend.rank]})" if several_nodes else ""
            groups.append((f"rank {backend.rank}{node}", list(self._tracks(backend))))
        events = itertools.chain(_events(groups), map(self._finding, findings))
        chrome.write_events(path, events, metadata)

    def _end(self, actor: int, suffix: str = "") -> None:
        operation, since, _ = self._blocked.pop(actor)
        if since < self._clock.now or suffix:
            name = name_of(operation) + suffix
            category = "compute" if operation.call == "compute" else "wait"
            blocked = _Slice(category, name, since, self._clock.now, _where(operation.site))
            self._threads[operation.rank][operation.core].append(blocked)

    def _tracks(self, backend: TimedBackend) -> Iterator[tuple[str, Iterable[_Slice]]]:
        threads = self._threads[backend.rank]
        phases: defaultdict[int | None, list[_Slice]] = defaultdict(list)
        for core, phase, start, end in reversed(backend.stays):  # so the outer comes first
            name = phase.rpartition("/")[2]
            if start < end:
                phases[core].append(_Slice("phase", name, start, end, {"phase": phase}))
        for core in sorted({*threads, *phases}, key=lambda core: -1 if core is None else core):
            slices = sorted(phases[core] + threads[core], key=lambda each: (each.start, -each.end))
            yield f"rank {backend.rank}" if core is None else f"core {core}", slices
        for (core, pipe), unit in sorted(backend.units.items()):
            if unit.log:
                yield f"core {core} {pipe}", (_busy("compute", event) for event in unit.log)
        for port in self._clock.network.ports_of(backend.rank):
            if port.log:
                yield port.name, (_busy("transfer", event) for event in port.log)

    def _finding(self, finding: Finding) -> chrome.Event:
        name = f"{finding.kind}: {finding.message.splitlines()[0]}"
        details = {"kind": finding.kind, "message": finding.message}
        where = {"pid": 1, "tid": 1, "s": "g", "ts": round(self._clock.now, 3)}
        return {"ph": "i", "name": name, "cat": "finding", **where, "args": details}


def _where(site: Site) -> dict[str, Any]:
    return {"source": site.source_line, "phase": site.phase}


def _busy(category: str, event: Event) -> _Slice:
    call = event.call
    details = _where(call.site) | {"rank": call.rank, "issued_us": call.issued}
    if call.peer is not None:
        details |= {"peer": call.peer, "bytes": call.bytes}
    return _Slice(category, call.name, event.start, event.end, details)


def _path(steps: list[PathStep]) -> Iterable[_Slice]:
    for step in steps:
        if step.start_us < step.end_us:
            details = {key: value for key, value in vars(step).items() if value is not None}
            yield _Slice("critical", step.operation, step.start_us, step.end_us, details)


def _events(groups: list[tuple[str, list[tuple[str, Iterable[_Slice]]]]]) -> Iterator[chrome.Event]:
    # Perfetto takes a track whose tid is a pid for that group's main one.
    tids = itertools.count(len(groups) + 1)
    for pid, (group, tracks) in enumerate(groups, 1):
        yield _label("process", pid, pid, "name", group)
        yield _label("process", pid, pid, "sort_index", pid)
        for number, (name, slices) in enumerate(tracks):
            tid = next(tids) if number else pid
            yield _label("thread", pid, tid, "name", name)
            yield _label("thread", pid, tid, "sort_index", number)
            for category, name, start, end, details in slices:
                # In whole nanoseconds, so that nested slices stay nested.
                first, last = round(1000 * start), round(1000 * end)
                times = {"ts": first / 1000, "dur": (last - first) / 1000}
                where = {"pid": pid, "tid": tid, "cat": category}
                yield {"ph": "X", "name": name, **where, **times, "args": details}


def _label(owner: str, pid: int, tid: int, key: str, value: object) -> chrome.Event:
    return {"ph": "M", "name": f"{owner}_{key}", "pid": pid, "tid": tid, "args": {key: value}}
