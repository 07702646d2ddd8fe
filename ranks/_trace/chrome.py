"""Writes a timeline in Chrome's trace event format, which Perfetto opens."""

import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ranks._trace.timeline import Span, Timeline

FORMAT_VERSION = 1
_PROCESS = 1

Event = dict[str, Any]


def destination(trace: str | os.PathLike[str] | None) -> Path | None:
    """Checked before the run, which may be long, and which may change the current folder."""
    if trace is None:
        return None
    if not isinstance(trace, str | os.PathLike):
        raise TypeError(f"trace is {trace!r}, but it must be a path, as in trace='trace.json'")
    path, named = Path(trace).expanduser().resolve(), f"trace is {os.fspath(trace)!r}"
    if path.exists() and not path.is_file():
        raise ValueError(f"{named}, which is not a regular file: name one, such as trace.json")
    if not path.parent.is_dir():
        raise ValueError(f"{named}, but there is no folder {path.parent}: create it first")
    if not os.access(path.parent, os.W_OK):
        raise ValueError(f"{named}, but {path.parent} cannot be written to: choose another folder")
    return path


def write(path: Path, timeline: Timeline) -> None:
    """Replaces the file whole, so that a reader never finds half of one."""
    simulated = timeline.backend == "sim"
    metadata = {
        "format": "ranks-trace",
        "version": FORMAT_VERSION,
        "program": timeline.program,
        "ranks": timeline.size,
        "backend": timeline.backend,
        "time_unit": "step" if simulated else "us",
        "arrows": "exact" if simulated else "inferred",
    }
    events = ",\n".join(map(json.dumps, _events(timeline)))
    draft = path.with_name(f".trace-{uuid.uuid4().hex}")
    try:
        draft.write_text(
            f'{{"traceEvents": [\n{events}\n],\n"metadata": {json.dumps(metadata)}}}\n'
        )
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class _Axis:
    """Times from the run's start, in whole nanoseconds so that nested spans stay nested."""

    def __init__(self, timeline: Timeline) -> None:
        spans = [span for track in timeline.tracks for span in track.spans]
        self._origin = min((span.start for span in spans), default=0)
        times = [span.start if span.end is None else span.end for span in spans]
        times += [mark.time for mark in timeline.marks if mark.time is not None]
        self._last = max(times, default=0)

    def at(self, time: float | None) -> int:
        """None stands for the end."""
        return max(0, round(1000 * ((self._last if time is None else time) - self._origin)))

    def bounds(self, span: Span) -> tuple[int, int]:
        return self.at(span.start), self.at(span.end)


def _events(timeline: Timeline) -> Iterator[Event]:
    axis = _Axis(timeline)
    yield _event("M", "process_name", 0, args={"name": f"{timeline.program} ({timeline.backend})"})
    nodes = {track.rank: track.node for track in timeline.tracks}
    for rank in range(timeline.size):
        node = f" (node {nodes[rank]})" if rank in nodes and any(nodes.values()) else ""
        yield _event("M", "thread_name", rank, args={"name": f"rank {rank}{node}"})
        yield _event("M", "thread_sort_index", rank, args={"sort_index": rank})
    for track in timeline.tracks:
        yield from (_slice(span, axis) for span in track.spans)
    for number, (signal, update, wait) in enumerate(dict.fromkeys(timeline.arrows), 1):
        # An end binds to the slice around it, so each lies just inside its own.
        tail, head = axis.at(update.start) + 1, axis.at(wait.end) - 1
        yield _event("s", signal, update.rank, cat="signal", id=number, ts=tail / 1000)
        yield _event("f", signal, wait.rank, cat="signal", id=number, ts=head / 1000, bp="e")
    for kind, message, time in timeline.marks:
        name, when = f"{kind}: {message.splitlines()[0]}", axis.at(time) / 1000
        details = {"kind": kind, "message": message}
        yield _event("i", name, 0, cat="finding", ts=when, s="p", args=details)


def _slice(span: Span, axis: _Axis) -> Event:
    name, details = span.name, span.details
    if span.category != "phase" and (span.cut_short or span.end is None):
        name, details = f"{name} (never ended)", details | {"never_ended": True}
    start, end = axis.bounds(span)
    times = {"ts": start / 1000, "dur": (end - start) / 1000}
    return _event("X", name, span.rank, cat=span.category, **times, args=details)


def _event(kind: str, name: str, rank: int, **fields: Any) -> Event:
    return {"ph": kind, "name": name, "pid": _PROCESS, "tid": rank, **fields}
