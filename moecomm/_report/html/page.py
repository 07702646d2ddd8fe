"""Fills the templates and writes the file."""

import platform
import shlex
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import jinja2

import ranks
from moecomm import __version__
from moecomm import _units as units
from moecomm._io.atomic import replacing
from moecomm._io.reading import PathLike
from moecomm._plan.plan import Plan
from moecomm._plan.refused import Refused
from moecomm._report import critical_path, plan_words
from moecomm._report.html import plots
from moecomm._report.html.heat import heat_map
from moecomm._report.html.timeline import timeline
from moecomm._report.lanes import lanes
from moecomm._report.lists import name_of, varied_in
from moecomm._report.remarks import after_a_label
from moecomm._report.verdict import (
    error_scope,
    is_far_from_input,
    notes_beside_verdicts,
    verdict_sentence,
)
from moecomm._report.words import arrangement, quantised, quantised_steps, step_formats
from moecomm._run.result import RunResult
from moecomm._scenario.figures import Result, without_version

FORMAT_VERSION = 1
_MOST_RANKS_EMBEDDED = 128  # a matrix of 1,024 ranks is 5 MB of JSON
_LIBRARIES = ("numpy", "ml_dtypes", "mpi4py", "mpich")


def write_report(
    path: PathLike,
    points: Sequence[RunResult] | Sequence[Plan | Refused],
    *,
    origin: list[str] | str,
    trace: dict[str, Any] | None = None,
) -> None:
    """Replace `path` with a report.

    Args:
        origin: The command, as in `sys.argv`, or the Python call.
        trace: The Chrome trace of the first run.
    """
    results = [point for point in points if not isinstance(point, Refused)]
    kind = "plan" if isinstance(results[0], Plan) else "run"
    # The program's own path would only give away its user's folders.
    command = [origin] if isinstance(origin, str) else ["moecomm", *origin[1:]]
    data = {
        "format": "moecomm-report",
        "version": FORMAT_VERSION,
        "kind": kind,
        "command": command,
        "versions": _versions(),
        "summaries": [_embedded(result) for result in results],
        "refused": [without_version(point) for point in points if isinstance(point, Refused)],
    }
    plans = [result for result in results if isinstance(result, Plan)]
    limits = dict.fromkeys(limit for plan in plans for limit in plan.operator_limits)
    runs = [result for result in results if isinstance(result, RunResult)]
    plan_notes = dict.fromkeys(note for plan in plans for note in plan.notes if note not in limits)
    template = _environment().get_template(f"{kind}.html")
    page = template.render(
        summaries=results,
        first=results[0],
        points=points,
        varied=varied_in(points),
        limits=list(limits),
        notes=[*notes_beside_verdicts(runs), *plan_notes],
        timeline=timeline(trace) if trace else None,
        command=origin if isinstance(origin, str) else shlex.join(command),
        launcher=ranks.launcher(),
        data=data,
    )
    with replacing(path) as temporary:
        # A file's name can hold bytes that are no text.
        temporary.write_text(page, encoding="utf-8", errors="backslashreplace")


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        bytes=units.in_bytes,
        seconds=plots.in_time,
        error=units.as_error,
        buffer_mib=plan_words.buffer_mib,
        prefill_note=plan_words.prefill_note,
        counted=units.counted,
        after_a_label=after_a_label,
        grouped="{:,}".format,
        percent=lambda share: f"{100 * share:.5g}%",
    )
    environment.globals.update(
        heat_map=heat_map,
        columns=plots.columns,
        curves=plots.curves,
        round_ticks=plots.round_ticks,
        plan_lanes=lanes,
        legs=critical_path.legs,
        clock_caveat=critical_path.CAVEAT,
        name_of=name_of,
        words=plan_words,
        by_verdict=_by_verdict,
        arrangement=arrangement,
        error_scope=error_scope,
        quantised=quantised,
        quantised_steps=quantised_steps,
        step_formats=step_formats,
        is_far_from_input=is_far_from_input,
    )
    return environment


def _by_verdict(runs: list[RunResult]) -> dict[str, list[RunResult]]:
    """Failures come first."""
    alike: dict[str, list[RunResult]] = {}
    for run in sorted(runs, key=lambda run: run.verified):
        alike.setdefault(verdict_sentence(run), []).append(run)
    return alike


def _embedded(result: Result) -> dict[str, Any]:
    summary = without_version(result)
    if result.ranks > _MOST_RANKS_EMBEDDED:
        summary["dispatch"]["matrix"] = summary["combine"]["matrix"] = None
    return summary


def _versions() -> dict[str, str]:
    found = {"moecomm": __version__, "Python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found | {"system": f"{platform.system()} {platform.machine()}"}
