"""Fills the templates and writes the file."""

import platform
import shlex
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

import jinja2

from moecomm import __version__
from moecomm import _units as units
from moecomm._io.atomic import replacing
from moecomm._io.reading import PathLike
from moecomm._report.html import plots
from moecomm._report.html.heat import heat_map
from moecomm._report.html.timeline import timeline
from moecomm._report.verdict import error_scope, verdict_sentence
from moecomm._scenario.figures import Summary

FORMAT_VERSION = 1
_MOST_RANKS_EMBEDDED = 128  # a matrix of 1,024 ranks is 5 MB of JSON
_OPTIONS = ("ranks", "protocol", "quant")
_LIBRARIES = ("numpy", "ml_dtypes", "mpi4py", "mpich")


def write_report(
    path: PathLike,
    *,
    kind: Literal["run", "plan"],
    summaries: list[Summary],
    command: list[str],
    trace: dict[str, Any] | None = None,
) -> None:
    """Replace `path` with a report.

    Args:
        summaries: What `--json` prints, one for each run or plan.
        command: As in `sys.argv`.
        trace: The Chrome trace of the first run.
    """
    varied = [key for key in _OPTIONS if len({summary[key] for summary in summaries}) > 1]
    # The program's own path would only give away its user's folders.
    command = ["moecomm", *command[1:]]
    data = {
        "format": "moecomm-report",
        "version": FORMAT_VERSION,
        "kind": kind,
        "command": command,
        "versions": _versions(),
        "summaries": [_embedded(summary) for summary in summaries],
    }
    limits = _gathered(summaries, "operator_limits") if kind == "plan" else []
    template = _environment().get_template(f"{kind}.html")
    page = template.render(
        summaries=summaries,
        first=summaries[0],
        varied=varied,
        limits=limits,
        notes=[note for note in _gathered(summaries, "notes") if note not in limits],
        timeline=timeline(trace) if trace else None,
        command=shlex.join(command),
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
        counted=units.counted,
        grouped="{:,}".format,
        percent=lambda share: f"{100 * share:.5g}%",
    )
    environment.globals.update(
        heat_map=heat_map,
        columns=plots.columns,
        curves=plots.curves,
        name_of=plots.name_of,
        by_verdict=_by_verdict,
        error_scope=error_scope,
    )
    return environment


def _by_verdict(runs: list[Summary]) -> dict[str, list[Summary]]:
    """Failures come first."""
    alike: dict[str, list[Summary]] = {}
    for run in sorted(runs, key=lambda run: run["verified"]):
        alike.setdefault(verdict_sentence(run), []).append(run)
    return alike


def _gathered(summaries: list[Summary], key: str) -> list[str]:
    return list(dict.fromkeys(sentence for summary in summaries for sentence in summary[key]))


def _embedded(summary: Summary) -> Summary:
    if summary["ranks"] <= _MOST_RANKS_EMBEDDED:
        return summary
    return summary | {phase: summary[phase] | {"matrix": None} for phase in ("dispatch", "combine")}


def _versions() -> dict[str, str]:
    found = {"moecomm": __version__, "Python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found | {"system": f"{platform.system()} {platform.machine()}"}
