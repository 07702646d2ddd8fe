"""A plan's timeline and critical path on a terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from moecomm._plan.timeline import Timeline
from moecomm._report.critical_path import CAVEAT, legs
from moecomm._report.lanes import Span, lanes
from moecomm._report.plan_words import in_us
from moecomm._report.screen import print_trimmed
from moecomm._units import counted

_MOST_LANES = 8
_MOST_LEGS = 12
_WIDEST_LANE = 60
# The mark of each kind of span, the same in ASCII, and its colour.
_MARKS = {"fixed": ("░", ".", "dim"), "dispatch": ("█", "#", "blue"), "combine": ("▓", "=", "cyan")}


def print_timeline(console: Console, timeline: Timeline, name: str = "") -> None:
    """`name` tells a plan from the others of its list."""
    times = (
        f"{name and f' of {name}'}: {in_us(timeline.dispatch_us)} dispatch + "
        f"{in_us(timeline.combine_us)} combine = {in_us(timeline.total_us)}"
    )
    console.print(Text.assemble("\n", ("Estimated timeline", "bold"), times), soft_wrap=True)
    marks = {
        kind: Text(plain if console.options.ascii_only else mark, colour)
        for kind, (mark, plain, colour) in _MARKS.items()
    }
    shown = lanes(timeline, _MOST_LANES)
    margin = max(map(len, shown)) + 3
    width = max(min(_WIDEST_LANE, console.width - margin), 1)
    for label, spans in shown.items():
        lane = _lane(spans, timeline.total_us / width, width, marks)
        console.print(Text(f"  {label}".ljust(margin)) + lane, soft_wrap=True)
    legend = Text("  ").join(mark + Text(f" {kind}", "default") for kind, mark in marks.items())
    console.print(Text(" " * margin) + legend, soft_wrap=True)
    _print_path(console, timeline)
    console.print(Text(CAVEAT), soft_wrap=True)


def _lane(spans: list[Span], step_us: float, width: int, marks: dict[str, Text]) -> Text:
    """A column shows what is going on at its middle. A rank that is done is blank."""
    lane = Text()
    for column in range(width):
        middle = (column + 0.5) * step_us
        lane += next((marks[s.kind] for s in spans if s.start_us <= middle < s.end_us), " ")
    lane.rstrip()
    return lane


def _print_path(console: Console, timeline: Timeline) -> None:
    shown, others = legs(timeline, _MOST_LEGS)
    table = Table(box=None, pad_edge=False)
    for header in ("from us", "to us"):
        table.add_column(header, justify="right", no_wrap=True)
    for header in ("critical path", "where", "source"):
        table.add_column(header, overflow="fold")
    for leg in shown:
        times = f"{leg.start_us:,.1f}", f"{leg.end_us:,.1f}"
        table.add_row(*times, *map(Text, (leg.what, leg.where, leg.source)))
    print_trimmed(console, table)
    if others:
        console.print(f"Left out: {counted(others, 'shorter leg')}. --json has every event.")
