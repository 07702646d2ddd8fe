"""Time our code against a baseline in one run, so that only the ratio need be trusted."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import median
from time import perf_counter
from typing import TypeVar

from rich.console import Console
from rich.table import Table
from rich.text import Text

Ours = TypeVar("Ours")
Theirs = TypeVar("Theirs")


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Median seconds per call."""

    name: str
    baseline_name: str
    seconds: float
    baseline_seconds: float

    @property
    def speedup(self) -> float:
        return self.baseline_seconds / self.seconds


def compare(
    name: str,
    ours: Callable[[], Ours],
    baseline_name: str,
    baseline: Callable[[], Theirs],
    *,
    agree: Callable[[Ours, Theirs], bool],
    repeats: int = 9,
) -> Comparison:
    """Check that both give one result, which also warms them up, then time them in turns."""
    if not agree(ours(), baseline()):
        raise SystemExit(f"{name} and {baseline_name} give different results")
    turns = [(_seconds(ours), _seconds(baseline)) for _ in range(repeats)]
    seconds, baseline_seconds = map(median, zip(*turns, strict=True))
    return Comparison(
        name=name, baseline_name=baseline_name, seconds=seconds, baseline_seconds=baseline_seconds
    )


def show(title: str, comparisons: Iterable[Comparison]) -> None:
    table = Table("case", "baseline", title=Text(title), box=None)
    for heading in ("ours, ms", "baseline, ms", "speed-up"):
        table.add_column(heading, justify="right")
    for row in comparisons:
        times = (f"{1e3 * seconds:.1f}" for seconds in (row.seconds, row.baseline_seconds))
        table.add_row(Text(row.name), Text(row.baseline_name), *times, f"{row.speedup:.1f}x")
    Console().print(table)


def _seconds(call: Callable[[], object]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start
