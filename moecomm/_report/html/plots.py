"""Where the marks of a chart go, as shares of its width and height. The templates draw them."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, floor, log2, log10

from moecomm._report.lists import name_of
from moecomm._scenario.figures import Result
from moecomm._units import byte_unit, counted

_MOST_COLUMNS = 256


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    label: str


@dataclass(frozen=True, kw_only=True)
class Plot:
    series: dict[str, list[Mark]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


@dataclass(frozen=True, kw_only=True)
class Columns(Plot):
    """Each column is the busiest of `block` neighbours."""

    block: int
    mean: float


def in_time(seconds: float) -> str:
    for unit, name in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")):
        if seconds >= 0.9995 * unit:
            return f"{float(f'{seconds / unit:.3g}'):,g} {name}"
    return f"{seconds * 1e6:.2g} µs" if seconds else "0"


def round_ticks(largest: float, *, least_step: float = 0) -> list[float]:
    """Up to six round numbers, from 0 to `largest` or just past it."""
    largest = largest or 1
    power = 10.0 ** floor(log10(largest / 5))
    step = max(least_step, next(power * n for n in (1, 2, 5, 10) if largest <= 5 * power * n))
    return [step * n for n in range(ceil(largest / step) + 1)]


def columns(rows: list[int], noun: str) -> Columns:
    ticks, block = round_ticks(max(rows), least_step=1), ceil(len(rows) / _MOST_COLUMNS)
    starts = range(0, len(rows), block)
    busiest = [max(range(at, min(at + block, len(rows))), key=rows.__getitem__) for at in starts]
    marks = [
        Mark(n / len(starts), rows[at] / ticks[-1], f"{noun} {at}: {counted(rows[at], 'row')}")
        for n, at in enumerate(busiest)
    ]
    labelled = range(0, len(rows), 1 << ((len(rows) - 1) // 8).bit_length())
    return Columns(
        series={noun: marks},
        x_ticks=[((at + 0.5) / block / len(starts), str(at)) for at in labelled],
        y_ticks=[(tick / ticks[-1], f"{tick:,.0f}") for tick in ticks],
        block=block,
        mean=sum(rows) / len(rows) / ticks[-1],
    )


def curves(summaries: list[Result], values: list[float], varied: list[str], unit: str) -> Plot:
    """`values`, in "s", "us", "B" or whole "MiB", against the logarithm of the number of ranks."""
    counts = sorted({summary.ranks for summary in summaries})
    place = {n: 0.05 + 0.9 * log2(n / counts[0]) / log2(counts[-1] / counts[0]) for n in counts}
    size, as_text = _scale(max(values), unit)
    ticks = round_ticks(max(values) / size, least_step=1 if unit == "MiB" else 0)
    series: dict[str, list[Mark]] = {}
    others = [key for key in varied if key != "ranks"]
    for summary, value in sorted(zip(summaries, values, strict=True), key=lambda p: p[0].ranks):
        label = f"{name_of(summary, varied)}: {as_text(value / size)}"
        mark = Mark(place[summary.ranks], value / size / ticks[-1], label)
        series.setdefault(name_of(summary, others), []).append(mark)
    return Plot(
        series=series,
        x_ticks=[(place[n], str(n)) for n in counts],
        y_ticks=[(tick / ticks[-1], as_text(tick)) for tick in ticks],
    )


def _scale(largest: float, unit: str) -> tuple[float, Callable[[float], str]]:
    """The amount in which ticks are round, and how to write a number of those."""
    if unit == "MiB":  # a size to set, so every digit counts
        return 1, "{:,.0f}".format
    if unit == "B":
        name, size = byte_unit(largest * 10)
        return size, lambda number: f"{number:.4g} {name}" if number else "0"
    return 1e6 if unit == "us" else 1, in_time
