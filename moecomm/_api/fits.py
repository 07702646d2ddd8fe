"""`moecomm.fit`: reads the tables, fits one series, and writes the topology file."""

import difflib
import os
from collections import Counter
from collections.abc import Callable
from functools import partial

from moecomm._api.stages import Stage, blaming_the_input, calling
from moecomm._errors import InputError, require_path, shown
from moecomm._fit.cases import Case, Timing
from moecomm._fit.expected import MOST_SAMPLED_LAYOUTS, sampled_layouts
from moecomm._fit.fit import FEWEST_CASES, MOST_ROWS, STEPS, Fit, make_fit
from moecomm._fit.table import read_timings
from moecomm._io.atomic import check_writable, replacing
from moecomm._io.distinct import require_distinct
from moecomm._io.reading import PathLike
from moecomm._plan.topology_file import as_toml
from moecomm._units import counted

_MOST_LISTED = 30


def fit(
    timings: PathLike,
    *,
    series: str | None = None,
    output: PathLike | None = None,
    predict: PathLike | None = None,
    progress: Callable[[], object] | None = None,
) -> Fit:
    """Fits the link model to measured times, as `moecomm fit` does. It prints nothing.

    Args:
        timings: A table with one measured dispatch or combine in each row.
        series: The machine and kernel to fit. It may be left out if the table has only one.
        output: Where to write the topology file, for `plan`.
        predict: A table of the same form, which needs no `time_us`, to estimate times for.
        progress: Called with no arguments after each kind of cross-validation.

    Raises:
        InputError: A value or a file breaks a rule, or the rows are too few.
    """
    with blaming_the_input():
        return fit_series(timings, series, output, predict, calling(progress))


def fit_series(
    timings: PathLike,
    series: str | None,
    output: PathLike | None,
    predict: PathLike | None,
    stage: Stage,
) -> Fit:
    if (source := require_path("the timing table", timings)) is None:
        raise InputError("the timing table is None, but it must be a path")
    output, predict = require_path("--output", output), require_path("--predict", predict)
    if output is not None:
        check_writable(output)
        read = [("the timing table", source), ("--predict", predict)]
        require_distinct(written=[("--output", output)], read=read)
    rows = _rows_to_fit(source, series)
    _check_layouts(source, [row.case for row in rows])
    name, wanted = rows[0].series, None
    if predict is not None:
        others = read_timings(predict, timed=False, unnamed=name)
        wanted = [row.case for row in others if row.series == name]
        _check_layouts(predict, wanted)
    with stage(f"Fitting {name}", STEPS) as advance:
        result = make_fit(rows, wanted, advance)
    if output is not None:
        with replacing(output) as temporary:
            temporary.write_text(as_toml(result.topology, _remarks(result)), encoding="utf-8")
    return result


def _rows_to_fit(source: str, series: str | None) -> list[Timing]:
    if series is not None and not (isinstance(series, str) and series and series.isprintable()):
        raise InputError(f"--series is {shown(series)}, but it must be a name")
    file = repr(os.fspath(source))
    check_sizes = partial(_require_few_rows, file, series)
    timings = read_timings(source, timed=True, unnamed=series, check_sizes=check_sizes)
    names = list(dict.fromkeys(timing.series for timing in timings))
    if series is None and len(names) > 1:
        raise InputError(f"{file} has {len(names)} series: give --series one of {_listed(names)}")
    if series is not None and series not in names:
        close = difflib.get_close_matches(series, names, n=1)
        guess = f"did you mean {close[0]}? It has" if close else "use one of"
        raise InputError(f"{file} has no series {series!r:.60}: {guess} {_listed(names)}")
    name = series or names[0]
    rows = [timing for timing in timings if timing.series == name]
    if (count := len({row.case for row in rows})) < FEWEST_CASES:
        raise InputError(
            f"{file} has {counted(count, 'different row')} of {name!r}, which is too few to fit: "
            f"give at least {FEWEST_CASES}, and better 10 or more"
        )
    return rows


def _require_few_rows(file: str, series: str | None, sizes: Counter[str]) -> None:
    name = series or next(iter(sizes))
    if (series or len(sizes) == 1) and sizes[name] > MOST_ROWS:
        raise InputError(
            f"{file} has too many rows of {name!r:.210}, since a fit's limit is "
            f"{MOST_ROWS:,}: give the median of repeated measurements"
        )


def _check_layouts(source: str, cases: list[Case]) -> None:
    if (count := sampled_layouts(cases)) > MOST_SAMPLED_LAYOUTS:
        raise InputError(
            f"{source!r} has {count:,} different sets of ranks, experts, top_k and groups under a "
            f"group limit, but a series may have {MOST_SAMPLED_LAYOUTS}: give fewer at a time"
        )


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_LISTED]) + (", ..." if len(names) > _MOST_LISTED else "")


def _remarks(result: Fit) -> list[str]:
    error = result.cross_validated_error["rows"]
    return [
        f"Written by moecomm fit from {result.rows:,} rows of {result.series}.",
        f"Fitted: {', '.join(result.parameters)}.",
        *([f"Left open: {', '.join(result.open_parameters)}."] if result.open_parameters else []),
        f"Cross-validated error: median {error.median:.1%}, 90th percentile {error.p90:.1%}.",
    ]
