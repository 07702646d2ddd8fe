"""`moecomm matmul`"""

import re
from argparse import Namespace
from dataclasses import fields
from functools import partial

import ranks
from moecomm._cli.output import console, print_json
from moecomm._cli.progress import progress
from moecomm._cli.status import FAULT, FINE
from moecomm._errors import InputError, as_flag, require_path
from moecomm._fused.tiling import Tiling
from moecomm._io.atomic import check_writable
from moecomm._io.distinct import require_distinct
from moecomm._io.rank_zero import is_rank_zero, on_rank_zero, only_on_rank_zero
from moecomm._report.matmul import print_matmul
from moecomm._run.matmul.execute import RankResult, execute
from moecomm._run.matmul.experiment import MatmulExperiment, require_memory
from moecomm._run.matmul.verify import conclude
from moecomm._run.rank_count import default_ranks, require_ranks
from moecomm._run.starting import few_blas_threads
from moecomm._run.trace_file import trace_file
from moecomm._units import counted

_TILING_FIELD = re.compile(r"\b(head_slices|tail_slices|tail_rows|^cores)\b")


def main(options: Namespace) -> int:
    experiment = _experiment(options)
    require_ranks(experiment.ranks, experiment.backend)
    trace = require_path("--trace", options.trace)
    report = partial(_report, experiment, as_json=options.json)
    if experiment.backend == "mpi" and ranks.launcher():
        # The launcher ends the job at the first failing exit, so all wait until rank 0 has spoken.
        on_rank_zero(partial(_check_trace, trace))
        return on_rank_zero(partial(report, _run(experiment, trace if is_rank_zero() else None)))

    def alone() -> int:
        _check_trace(trace)
        require_memory(experiment)
        return report(_run(experiment, trace))

    return only_on_rank_zero(alone)


def _experiment(options: Namespace) -> MatmulExperiment:
    given = vars(options).copy()
    if options.ranks is None:
        given["ranks"] = default_ranks(options.backend)
    try:
        given["tiling"] = Tiling(**{field.name: given[field.name] for field in fields(Tiling)})
        return MatmulExperiment(**{f.name: given[f.name] for f in fields(MatmulExperiment)})
    except InputError as error:
        as_flags = _TILING_FIELD.sub(lambda name: as_flag(name[0]), str(error))
        raise InputError(as_flags) from None


def _check_trace(path: str | None) -> None:
    if path is not None:
        check_writable(path)
        require_distinct(written=[("--trace", path)], read=[])


def _run(experiment: MatmulExperiment, path: str | None) -> list[RankResult]:
    what = f"Running {experiment.operator} on {counted(experiment.ranks, 'rank')}"
    with trace_file(path) as trace, progress(what), few_blas_threads():
        return execute(experiment, trace)


def _report(experiment: MatmulExperiment, results: list[RankResult], *, as_json: bool) -> int:
    with progress("Verifying"), few_blas_threads():
        result = conclude(experiment, results)
    if as_json:
        print_json(result.to_json())
    else:
        print_matmul(console(), result)
    return FAULT if result.mismatch else FINE
