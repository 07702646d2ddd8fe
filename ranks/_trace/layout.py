"""Puts each span on a row, as Perfetto wants them: in groups, and nested within a row."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ranks._trace.timeline import Arrow, Span, Timeline, Track


class Row(NamedTuple):
    """What Perfetto takes for a thread of a process."""

    pid: int
    tid: int
    name: str
    spans: list[Span]


class Layout:
    """All ranks are one group, unless there are cores. Then each rank is a group of its own.

    Attributes:
        groups: The name and the first row of each.
    """

    def __init__(self, timeline: Timeline) -> None:
        self.has_cores = any(track.cores for track in timeline.tracks)
        self._rows: dict[tuple[int, int | None, str | None], Row] = {}
        self._tids = itertools.count(timeline.size + 1)
        tracks = {track.rank: track for track in timeline.tracks}
        several_nodes = any(track.node for track in timeline.tracks)
        for rank in range(timeline.size):
            track = tracks.get(rank)
            name = f"rank {rank}" + (f" (node {track.node})" if track and several_nodes else "")
            # Perfetto takes a tid of 0 to mean the pid, which would pour rank 0 into another track.
            pid, tid = rank + 1 if self.has_cores else 1, rank + 1
            self._rows[rank, None, None] = Row(pid, tid, name, track.spans if track else [])
            if track:
                self._add_cores(track, pid)
        self.rows = list(self._rows.values())
        self.groups = [(f"{timeline.program} ({timeline.backend})", self.rows[0])]
        if self.has_cores:
            self.groups = [(row.name, row) for row in self.rows if row.tid == row.pid]

    def row_of(self, span: Span) -> Row:
        return self._rows[span.rank, span.core, span.pipe]

    def flag_arrows(self) -> Iterator[Arrow]:
        for row in self.rows:
            for wait in row.spans:
                if its_set := wait.released_by:
                    name = f"{wait.details['src']}→{wait.details['dst']}"
                    yield Arrow(name, its_set.folded_into or its_set, wait, "flag")

    def _add_cores(self, track: Track, pid: int) -> None:
        for core, calls in sorted(track.cores.items()):
            own = Row(pid, next(self._tids), f"core {core} scalar", calls)
            self._rows[track.rank, core, None] = own
            pipes: dict[str | None, list[Span]] = defaultdict(list)
            for part in (part for call in calls for part in call.parts):
                if part.category == "flight" or part.end is not None:  # or it was never reached
                    pipes[part.pipe].append(part)
            for pipe in sorted(pipes, key=str):
                row = Row(pid, next(self._tids), f"core {core} {pipe}", _nested(pipes[pipe]))
                self._rows[track.rank, core, pipe] = row


def _nested(parts: list[Span]) -> list[Span]:
    """One pipe's parts, which are given in order of issue, so that no two partly overlap.

    A flight that is issued while an earlier one is under way, and lands after it, is drawn from
    that one's landing. One that overtakes an earlier one lies within it.
    """
    drawn = [part for part in parts if part.category != "flight"]
    flights = [part for part in parts if part.category == "flight"]
    outermost: list[tuple[int, float]] = []  # number and landing, of those that have landed so far
    # Of those that never land, the later lie within the earlier.
    for number in sorted(range(len(flights)), key=lambda n: (_landing(flights[n]), -n)):
        flight = flights[number]
        while outermost and outermost[-1][0] > number:
            outermost.pop()
        start = max(flight.start, outermost[-1][1]) if outermost else flight.start
        drawn.append(dataclasses.replace(flight, start=start))
        outermost.append((number, _landing(flight)))
    return sorted(drawn, key=lambda span: (span.start, -_landing(span)))


def _landing(span: Span) -> float:
    return math.inf if span.end is None else span.end
