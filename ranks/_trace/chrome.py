"""Writes a timeline in Chrome's trace event format, which Perfetto opens."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ranks._host.atomic import replacing
from ranks._trace.layout import Layout, Row
from ranks._trace.timeline import SHORTEST, Arrow, Span, Timeline

FORMAT_VERSION = 2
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
    write_events(path, _events(timeline), metadata)


def write_events(path: Path, events: Iterable[Event], metadata: dict[str, Any]) -> None:
    # Half a surrogate pair, as in a file's name that is no text, becomes its JSON escape.
    with (
        replacing(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.write('{"traceEvents": [')
        for number, event in enumerate(events):
            file.write(f"{',' if number else ''}\n{_json(event)}")
        file.write(f'\n],\n"metadata": {_json(metadata)}}}\n')


def _json(value: object) -> str:
    """Perfetto shows a name's escapes as they stand, so there are as few as can be.

    It refuses the whole file if a string ends in the usual escape of a backslash.
    """
    return json.dumps(value, ensure_ascii=False).replace(r"\\", r"\u005c")


class _Axis:
    """Times from the run's start, in whole nanoseconds so that nested spans stay nested."""

    def __init__(self, timeline: Timeline, layout: Layout) -> None:
        spans = [span for row in layout.rows for span in row.spans]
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
    layout = Layout(timeline)
    axis = _Axis(timeline, layout)
    for name, first in layout.groups:
        yield _event("M", "process_name", first, args={"name": name})
        if layout.has_cores:
            yield _event("M", "process_sort_index", first, args={"sort_index": first.pid - 1})
    for row in layout.rows:
        yield from _track(row, axis)
    yield from _arrows([*timeline.arrows, *layout.flag_arrows()], layout, axis)
    scope = "g" if layout.has_cores else "p"  # a finding is no one rank's
    for kind, message, time in timeline.marks:
        name, when = f"{kind}: {message.splitlines()[0]}", axis.at(time) / 1000
        details = {"kind": kind, "message": message}
        yield _event("i", name, layout.rows[0], cat="finding", ts=when, s=scope, args=details)


def _track(row: Row, axis: _Axis) -> Iterator[Event]:
    yield _event("M", "thread_name", row, args={"name": row.name})
    yield _event("M", "thread_sort_index", row, args={"sort_index": row.tid - 1})
    if row.spans:
        yield from (_span(span, row, axis) for span in row.spans)
    else:  # Perfetto shows no track that is empty
        yield _slice("nothing recorded", row, "note", (0, axis.at(None)), {})


def _arrows(arrows: list[Arrow], layout: Layout, axis: _Axis) -> Iterator[Event]:
    """Perfetto points an arrow at whichever of its two slices starts later.

    A call that blocked started first, so its arrows land on a short slice at its end.
    """
    arrows = list(dict.fromkeys(arrows))
    seen_by: dict[Span, list[Arrow]] = defaultdict(list)
    for arrow in arrows:
        if arrow.head.category != "mark":
            seen_by[arrow.head].append(arrow)
    for call, its in seen_by.items():
        start, end = axis.bounds(call)
        last_tail = max(axis.at(arrow.tail.start) for arrow in its) + 1
        landing = max((start + end) // 2, end - _LANDING_NS, last_tail + 1), end
        names = ", ".join(dict.fromkeys(arrow.name for arrow in its))
        details = call.details | {"arrows": len(its)}
        yield _slice(f"saw {names}", layout.row_of(call), call.category, landing, details)
    for number, (name, tail, head, through) in enumerate(arrows, 1):
        # An end binds to the slice around it, so each lies just inside its own.
        leaves, arrives = (axis.at(tail.start) + 1) / 1000, (axis.at(head.end) - 1) / 1000
        yield _event("s", name, layout.row_of(tail), cat=through, id=number, ts=leaves)
        yield _event("f", name, layout.row_of(head), cat=through, id=number, ts=arrives, bp="e")


def _span(span: Span, row: Row, axis: _Axis) -> Event:
    name, details = span.name, span.details
    if span.category != "phase" and (span.cut_short or span.end is None):
        name, details = f"{name} (never ended)", details | {"never_ended": True}
    return _slice(name, row, span.category, axis.bounds(span), details)


def _slice(
    name: str, row: Row, category: str, bounds: tuple[int, int], details: dict[str, Any]
) -> Event:
    start, end = bounds
    return _event(
        "X", name, row, cat=category, ts=start / 1000, dur=(end - start) / 1000, args=details
    )


def _event(kind: str, name: str, row: Row, **fields: Any) -> Event:
    return {"ph": kind, "name": name, "pid": row.pid, "tid": row.tid, **fields}
