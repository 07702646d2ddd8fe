"""What `moecomm.fit` returns, and how it is made."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from moecomm._defaults import SCHEMA_VERSION
from moecomm._fit import forms
from moecomm._fit.cases import Case, Timing
from moecomm._fit.devices import starting_topology
from moecomm._fit.model import Work
from moecomm._fit.solve import Solution, open_parameters, solve
from moecomm._fit.validation import LEFT_OUT, Errors, held_out_us
from moecomm._plan.fitted_range import outside
from moecomm._plan.timing import PHASES
from moecomm._plan.topology import SIZES, FittedRange, Topology
from moecomm._scenario.figures import as_json
from moecomm._units import counted

FEWEST_CASES, MOST_ROWS = 4, 10_000
STEPS = len(LEFT_OUT)
_CASES_A_PARAMETER = 2
_POOR_MEDIAN = 0.2


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
    """What `fit` returns. Every key of its JSON is an attribute.

    Attributes:
        rows: How many rows of the table belong to `series`.
        topology: What `output` holds.
        parameters: The fitted numbers, at most five. `fixed_us` is the fixed cost of both phases.
        open_parameters: Those that the rows do not settle, and whose start values count for much.
        fitted_error: On the rows that were fitted.
        cross_validated_error: On rows that a fit left out, by what was left out together: "rows",
            "token_counts", "shapes" and "rank_counts", each if the table has several.
        predicted_us: An estimate for each row of `predict` that belongs to `series`, in order.
        time_is_estimate: Always true: a predicted time was not measured.
        notes: What you should know about this fit.
    """

    schema_version: int = SCHEMA_VERSION
    series: str
    rows: int
    topology: Topology
    parameters: dict[str, float]
    open_parameters: list[str]
    fitted_error: Errors
    cross_validated_error: dict[str, Errors]
    predicted_us: list[float] | None = field(repr=False)
    time_is_estimate: bool = True
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints, as a new dict."""
        return dict(as_json(self))


def make_fit(
    timings: Sequence[Timing], wanted: Sequence[Case] | None, advance: Callable[[], None]
) -> Fit:
    """`timings` are of one series. `advance` is called `STEPS` times."""
    series, cases = timings[0].series, [timing.case for timing in timings]
    work, times_us = Work.of(cases), np.array([timing.time_us for timing in timings])
    start = starting_topology(series, max(case.ranks_per_node for case in cases))
    solution = solve(work, times_us, start)
    fitted = _range_of(cases)
    topology = replace(solution.topology, fitted=fitted)
    validated = {}
    for left_out in LEFT_OUT:
        if (predicted := held_out_us(left_out, cases, work, times_us, start)) is not None:
            validated[left_out] = Errors._of(predicted, times_us)
        advance()
    left_open = open_parameters(solution, work)
    error = Errors._of(work.times_us(topology), times_us)
    return Fit(
        series=series,
        rows=len(cases),
        topology=topology,
        parameters=solution.parameters,
        open_parameters=left_open,
        fitted_error=error,
        cross_validated_error=validated,
        predicted_us=None if wanted is None else Work.of(wanted).times_us(topology).tolist(),
        notes=[*_fit_notes(cases, solution, left_open, error), *_prediction_notes(wanted, fitted)],
    )


def _range_of(cases: Sequence[Case]) -> FittedRange:
    sizes = {name: [getattr(case, name) for case in cases] for name in SIZES}
    return FittedRange(
        **{name: (min(values), max(values)) for name, values in sizes.items()},
        once_per=tuple(sorted({case.once_per for case in cases})),
    )


def _fit_notes(
    cases: Sequence[Case], solution: Solution, left_open: list[str], error: Errors
) -> Iterator[str]:
    count, parameters = len(set(cases)), len(solution.parameters)
    if count < _CASES_A_PARAMETER * parameters:
        yield (
            f"{count} different rows are too few to fit {parameters} parameters well: measure at "
            f"least {_CASES_A_PARAMETER * parameters}, over several token counts"
        )
    if left_open:
        yield (
            f"the rows leave {', '.join(left_open)} open, so start values count for much: measure "
            "more token counts, row sizes and rank counts"
        )
    for phase in sorted({*PHASES} - {case.phase for case in cases}):
        yield f"no row is of {phase}, so {phase}_fixed_us is open, and is set to the other phase's"
    if forms.BETWEEN not in solution.parameters:
        yield (
            f"no row has several nodes, so {forms.BETWEEN} is open: it is set to a nominal "
            f"{solution.topology.between_nodes_gb_per_s:g}, with no latency"
        )
    if error.median > _POOR_MEDIAN:
        yield (
            f"half of the fitted rows are off by {error.median:.0%} or more: check that all are of "
            "one machine and kernel, and that their times are in microseconds"
        )


def _prediction_notes(wanted: Sequence[Case] | None, fitted: FittedRange) -> Iterator[str]:
    if wanted is None:
        return
    if not wanted:
        yield "the table to predict has no row of this series"
    passed = [outside(fitted, {name: getattr(case, name) for name in SIZES}) for case in wanted]
    if count := sum(map(bool, passed)):
        names = [name for name in SIZES if any(name in each for each in passed)]
        yield (
            f"{count:,} of {counted(len(wanted), 'predicted row')} lie outside the fitted range of "
            f"{', '.join(names)}, where errors may be larger"
        )
