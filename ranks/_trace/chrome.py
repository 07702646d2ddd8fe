"""Writes a timeline in Chrome's trace event format, which Perfetto opens."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ranks._host.atomic import replacing
from ranks._trace.timeline import SHORTEST, Arrow, Span, Timeline

FORMAT_VERSION = 2
_PROCESS = 1
_LANDING_NS = 500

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
    events = ",\n".join(map(_json, _events(timeline)))
    text = f'{{"traceEvents": [\n{events}\n],\n"metadata": {_json(metadata)}}}\n'
    with replacing(path) as draft:
        # Half a surrogate pair, as in a file's name that is no text, becomes its JSON escape.
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def _json(value: object) -> str:
    """Perfetto shows a name's escapes as they stand, so there are as few as can be.

    It refuses the whole file if a string ends in the usual escape of a backslash.
    """
    return json.dumps(value, ensure_ascii=False).replace(r"\\", r"\u005c")


class _Axis:
    """Times from the run's start, in whole nanoseconds so that nested spans stay nested."""

    def __init__(self, timeline: Timeline) -> None:
        spans = [span for track in timeline.tracks for span in track.spans]
        self._origin = min((span.start for span in spans), default=0)
        times = [span.start + SHORTEST if span.end is None else span.end for span in spans]
        times += [mark.time for mark in timeline.marks if mark.time is not None]
        self._last = max([*times, self._origin + SHORTEST])

    def at(self, time: float | None) -> int:
        """None stands for the end."""
        return max(0, round(1000 * ((self._last if time is None else time) - self._origin)))

    def bounds(self, span: Span) -> tuple[int, int]:
        return self.at(span.start), self.at(span.end)


def _events(timeline: Timeline) -> Iterator[Event]:
    axis = _Axis(timeline)
    yield _event("M", "process_name", 0, args={"name": f"{timeline.program} ({timeline.backend})"})
    yield from _tracks(timeline, axis)
    yield from _arrows(timeline.arrows, axis)
    for kind, message, time in timeline.marks:
        name, when = f"{kind}: {message.splitlines()[0]}", axis.at(time) / 1000
        details = {"kind": kind, "message": message}
        yield _event("i", name, 0, cat="finding", ts=when, s="p", args=details)


def _tracks(timeline: Timeline, axis: _Axis) -> Iterator[Event]:
    tracks = {track.rank: track for track in timeline.tracks}
    several_nodes = any(track.node for track in timeline.tracks)
    for rank in range(timeline.size):
        track = tracks.get(rank)
        node = f" (node {track.node})" if track and several_nodes else ""
        yield _event("M", "thread_name", rank, args={"name": f"rank {rank}{node}"})
        yield _event("M", "thread_sort_index", rank, args={"sort_index": rank})
        if track and track.spans:
            yield from (_span(span, axis) for span in track.spans)
        else:  # Perfetto shows no track that is empty
            yield _slice("nothing recorded", rank, "note", (0, axis.at(None)), {})


def _arrows(arrows: list[Arrow], axis: _Axis) -> Iterator[Event]:
    """Perfetto points an arrow at whichever of its two slices starts later.

    A wait that blocked started first, so its arrows land on a short slice at its end.
    """
    arrows = list(dict.fromkeys(arrows))
    seen_by: dict[tuple[Span, str], list[Span]] = defaultdict(list)
    for signal, update, wait in arrows:
        seen_by[wait, signal].append(update)
    for (wait, signal), updates in seen_by.items():
        start, end = axis.bounds(wait)
        last_tail = max(axis.at(update.start) for update in updates) + 1
        landing = max((start + end) // 2, end - _LANDING_NS, last_tail + 1), end
        details = wait.details | {"arrows": len(updates)}
        yield _slice(f"saw {signal}", wait.rank, "wait", landing, details)
    for number, (signal, update, wait) in enumerate(arrows, 1):
        # An end binds to the slice around it, so each lies just inside its own.
        tail, head = axis.at(update.start) + 1, axis.at(wait.end) - 1
        yield _event("s", signal, update.rank, cat="signal", id=number, ts=tail / 1000)
        yield _event("f", signal, wait.rank, cat="signal", id=number, ts=head / 1000, bp="e")


def _span(span: Span, axis: _Axis) -> Event:
    name, details = span.name, span.details
    if span.category != "phase" and (span.cut_short or span.end is None):
        name, details = f"{name} (never ended)", details | {"never_ended": True}
    return _slice(name, span.rank, span.category, axis.bounds(span), details)


def _slice(
    name: str, rank: int, category: str, bounds: tuple[int, int], details: dict[str, Any]
) -> Event:
    start, end = bounds
    return _event(
        "X", name, rank, cat=category, ts=start / 1000, dur=(end - start) / 1000, args=details
    )


def _event(kind: str, name: str, rank: int, **fields: Any) -> Event:
    # Perfetto takes a tid of 0 to mean the pid, which would pour rank 0 into another track.
    return {"ph": kind, "name": name, "pid": _PROCESS, "tid": rank + 1, **fields}
