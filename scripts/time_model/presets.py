"""Which series become presets, and the manual's tables about them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import moecomm
from moecomm._fit.cases import Timing
from moecomm._fit.devices import starting_topology
from moecomm._fit.model import Work
from moecomm._fit.validation import LEFT_OUT, Errors, held_out_us
from moecomm._plan.topology_file import as_toml

# Every series of these devices that has more than four rows.
SERIES = (
    "h100/deepep-ll",
    "h100/deepep-ll-2025",
    "h200/deepep-ll",
    "b200/deepep-ll",
    "gb200/deepep-ll",
    "h100/deepep-normal",
    "h100/deepep-normal-2025",
    "gb200/deepep-normal",
    "mi300x/mori-intranode",
)
_PROTOCOLS = {"expert": "counter", "rank": "dedup", "node": "hierarchical"}


def preset_name(series: str) -> str:
    return series.replace("/", "-")


def fit_all(table: Path) -> dict[str, moecomm.Fit]:
    return {preset_name(series): moecomm.fit(table, series=series) for series in SERIES}


def preset_text(name: str, fit: moecomm.Fit) -> str:
    remarks = [
        f"Written by scripts/time_model from {fit.rows} rows of {fit.series}.",
        f"Fitted: {', '.join(fit.parameters)}.",
    ]
    return as_toml(replace(fit.topology, name=name), remarks)


def range_rows(fits: dict[str, moecomm.Fit]) -> Iterator[str]:
    for name, fit in fits.items():
        fitted = fit.topology.fitted
        sizes = fitted.ranks, fitted.nodes, fitted.tokens, fitted.hidden, fitted.experts
        spans = (
            " to ".join(f"{end:,}" for end in sorted({*ends})) for ends in (*sizes, fitted.top_k)
        )
        yield _row(f"`{name}`", f"`{_PROTOCOLS[fitted.once_per[0]]}`", *spans)


def error_rows(fits: dict[str, moecomm.Fit], timings: list[Timing]) -> Iterator[str]:
    for name, fit in fits.items():
        errors = (_cell(fit.cross_validated_error.get(left_out)) for left_out in LEFT_OUT)
        yield _row(f"`{name}`", str(fit.rows), *errors)
    pooled = (_cell(_pooled(left_out, fits, timings)) for left_out in LEFT_OUT)
    yield _row("all of these", str(sum(fit.rows for fit in fits.values())), *pooled)


def _pooled(left_out: str, fits: dict[str, moecomm.Fit], timings: list[Timing]) -> Errors:
    pairs = []
    for fit in fits.values():
        _, cases, times_us = zip(*(row for row in timings if row.series == fit.series), strict=True)
        start = starting_topology(fit.series, fit.topology.ranks_per_node)
        predicted = held_out_us(left_out, cases, Work.of(cases), np.array(times_us), start)
        if predicted is not None:
            pairs.append((predicted, times_us))
    return Errors._of(*np.hstack(pairs))


def _cell(errors: Errors | None) -> str:
    return "n/a" if errors is None else f"{errors.median:.1%}, {errors.p90:.0%}"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
