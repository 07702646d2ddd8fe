"""`moecomm run`"""

import json
import operator
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import ranks
from moecomm._cli.experiments import experiments
from moecomm._cli.leader import is_leader, once, once_for_all
from moecomm._cli.main import FAULT, FINE
from moecomm._cli.output import console, print_json, progress
from moecomm._cli.tracing import scratch_trace, trace_file
from moecomm._report.terminal import print_comparison, print_run
from moecomm._run.experiment import Experiment
from moecomm._run.program import RankResult, run_rank
from moecomm._run.summary import summarize
from moecomm._run.verify import verify
from moecomm._scenario.figures import Summary
from moecomm._units import counted
from moecomm._workload.tensors import write_output


def main(options: Namespace) -> int:
    if options.backend == "mpi" and ranks.launcher():
        return _run_all(options, once_for_all)
    return once(partial(_run_all, options, operator.call))


def _run_all(options: Namespace, on_leader: Callable[[Callable[[], Any]], Any]) -> int:
    """Under a launcher's MPI all processes are here, and `on_leader` does a step on one of them."""
    # BLAS threads spin while they wait, so with one on every core any other load stalls them all.
    with threadpool_limits(ranks.thread_share(2)):
        first, *others = on_leader(partial(experiments, options))
        results, timeline = _execute_first(first, options)
        runs = [on_leader(partial(_conclude, first, results, options))]
        for experiment in others:
            results = _execute(experiment, options, None)
            runs.append(on_leader(partial(_conclude, experiment, results, options)))
        return int(on_leader(partial(_show, runs, options, timeline)))


def _execute_first(experiment: Experiment, options: Namespace) -> tuple[list[RankResult], Any]:
    """The run that is traced. Also returns its trace, if this process is to draw it in a report."""
    draws = options.report and is_leader()
    with scratch_trace() if draws and not options.trace else trace_file(options.trace) as trace:
        results = _execute(experiment, options, trace)
        return results, json.loads(trace.read_bytes()) if draws and trace else None


def _execute(experiment: Experiment, options: Namespace, trace: Path | None) -> list[RankResult]:
    blas_threads = ranks.thread_share(experiment.ranks) if options.backend == "mpi" else None
    calls_a_round = experiment.ranks**2 + experiment.tokens
    with progress(f"Running {experiment.spec.quant} on {counted(experiment.ranks, 'rank')}"):
        return ranks.run(
            run_rank,
            experiment.ranks,
            args=(experiment, blas_threads),
            backend=options.backend,
            seed=options.seed,
            ranks_per_node=options.ranks_per_node,
            # Rounds are counted, so only a user's protocol could go on for ever.
            max_steps=1_000_000 + 100 * experiment.rounds * calls_a_round,
            trace=trace,
        )


def _conclude(experiment: Experiment, results: list[RankResult], options: Namespace) -> Summary:
    with progress("Verifying", experiment.spec.num_experts) as advance:
        verdict = verify(experiment, results, advance)
    summary = summarize(experiment, options.backend, results, verdict)
    if options.output and summary["verified"]:
        write_output(options.output, np.concatenate([result.output for result in results]))
    return summary


def _show(runs: list[Summary], options: Namespace, timeline: Any) -> int:
    if options.report:
        from moecomm._report.html import write_report

        write_report(options.report, kind="run", summaries=runs, command=sys.argv, trace=timeline)
    verified = all(run["verified"] for run in runs)
    if options.json:
        common = {key: runs[0][key] for key in ("ranks", "nodes", "backend")}
        print_json(runs[0] if len(runs) == 1 else {"verified": verified, **common, "runs": runs})
    elif len(runs) == 1:
        print_run(console(), runs[0])
    else:
        print_comparison(console(), runs)
    return FINE if verified else FAULT
