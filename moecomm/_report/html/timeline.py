"""A trace, reduced to a lane for each rank: its phases, and when it waited."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from moecomm._report.html.plots import in_time, round_ticks

_MOST_LANES = 64
_WIDTH = 1000  # of a lane, in the units of its outlines

Span = tuple[float, float]


@dataclass(frozen=True)
class Lane:
    """`phases` and `waits` hold SVG outlines, and `totals` each phase's time, as text."""

    rank: int
    phases: dict[str, str]
    totals: dict[str, str]
    waits: str
    waiting_share: float


@dataclass(frozen=True, kw_only=True)
class Timeline:
    lanes: list[Lane]
    ranks: int
    phases: list[str]
    ticks: list[tuple[float, str]]
    in_steps: bool


def timeline(trace: dict[str, Any]) -> Timeline | None:
    phases, waits = _spans(trace)
    spans = [span for rank in phases.values() for each in rank.values() for span in each]
    if not spans:
        return None
    start = min(begin for begin, _ in spans)
    length = max(end for _, end in spans) - start or 1
    in_steps = trace["metadata"]["time_unit"] == "step"
    unit = " steps" if in_steps else ""

    def as_text(time: float) -> str:
        return f"{time:,.0f}" if in_steps else in_time(time / 1e6)

    lanes = [
        Lane(
            rank,
            {name: _outline(each, start, length) for name, each in named.items()},
            {name: as_text(_total(each)) + unit for name, each in named.items()},
            _outline(waits[rank], start, length),
            _total(waits[rank]) / (sum(map(_total, named.values())) or 1),
        )
        for rank, named in sorted(phases.items())[:_MOST_LANES]
    ]
    return Timeline(
        lanes=lanes,
        ranks=len(phases),
        phases=list(dict.fromkeys(name for lane in lanes for name in lane.phases)),
        ticks=[(at / length, as_text(at)) for at in round_ticks(length) if at < 0.95 * length],
        in_steps=in_steps,
    )


def _spans(trace: dict[str, Any]) -> tuple[dict[int, dict[str, list[Span]]], dict[int, list[Span]]]:
    """Each rank's outermost phases and the waits within them, in order, after set-up."""
    phases: dict[int, dict[str, list[Span]]] = defaultdict(lambda: defaultdict(list))
    waits: dict[int, list[Span]] = defaultdict(list)
    tid_of_rank_0 = 0 if trace["metadata"].get("version", 1) == 1 else 1
    last_tid = trace["metadata"].get("ranks", math.inf)  # those of cores and pipes come after it
    # The slice that arrows land on lies within a wait, which counts already.
    slices = (e for e in trace["traceEvents"] if e["ph"] == "X" and "arrows" not in e["args"])
    for event in sorted(slices, key=lambda e: e["ts"]):
        outer, _, inner = (event["args"].get("phase") or "").partition("/")
        if outer in ("", "setup") or event["tid"] > last_tid:
            continue
        rank, span = event["tid"] - tid_of_rank_0, (event["ts"], event["ts"] + event["dur"])
        if event["cat"] == "wait":
            waits[rank].append(span)
        elif event["cat"] == "phase" and not inner:
            phases[rank][outer].append(span)
    return phases, waits


def _total(spans: list[Span]) -> float:
    return sum(end - begin for begin, end in spans)


def _outline(spans: list[Span], start: float, length: float) -> str:
    """Spans that begin within one unit become one as long as their sum, which bounds the size."""
    merged: dict[int, list[float]] = {}
    for begin, end in spans:
        at = (begin - start) / length * _WIDTH
        merged.setdefault(int(at), [at, 0])[1] += (end - begin) / length * _WIDTH
    return "".join(f"M{at:.2f} 0v1h{width:.2f}v-1z" for at, width in merged.values())
