"""`moecomm run`"""

import json
import os
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from threadpoolctl import threadpool_limits

import ranks
from moecomm._cli.experiments import experiments
from moecomm._cli.leader import once
from moecomm._cli.main import FAULT, FINE
from moecomm._cli.output import console, print_json, progress
from moecomm._cli.tracing import trace_file
from moecomm._exchange.figures import Summary
from moecomm._experiment.experiment import Experiment
from moecomm._experiment.program import RankResult, run_rank
from moecomm._experiment.summary import summarize
from moecomm._experiment.verify import verify
from moecomm._files.tensors import write_output
from moecomm._report.terminal import print_comparison, print_run
from moecomm._report.units import counted


def main(options: Namespace) -> int:
    # BLAS threads spin while they wait, so with one on every core any other load stalls them all.
    half_the_cores = threadpool_limits(max(1, (os.cpu_count() or 1) // 2))
    with half_the_cores, TemporaryDirectory(prefix="moecomm-") as folder:
        # A report draws its timeline from a trace of the first run.
        trace = options.trace or (options.report and str(Path(folder, "trace.json")))
        runs: list[Summary] = []
        for experiment in once(lambda: experiments(options)):
            results = _execute(experiment, options, None if runs else trace)
            runs.append(once(partial(_conclude, experiment, results, options)))
        return once(lambda: _show(runs, options, trace))


def _execute(experiment: Experiment, options: Namespace, trace: str | None) -> list[RankResult]:
    on_mpi = options.backend == "mpi"
    blas_threads = max(1, (os.cpu_count() or 1) // experiment.ranks) if on_mpi else None
    calls_a_round = experiment.ranks**2 + experiment.tokens

    def run() -> list[RankResult]:
        with trace_file(trace) as path:
            return ranks.run(
                run_rank,
                experiment.ranks,
                args=(experiment, blas_threads),
                backend=options.backend,
                seed=options.seed,
                ranks_per_node=options.ranks_per_node,
                # Rounds are counted, so only a user's protocol could go on for ever.
                max_steps=1_000_000 + 100 * experiment.rounds * calls_a_round,
                trace=path,
            )

    with progress(f"Running {experiment.spec.quant} on {counted(experiment.ranks, 'rank')}"):
        return run() if on_mpi else once(run)


def _conclude(experiment: Experiment, results: list[RankResult], options: Namespace) -> Summary:
    with progress("Verifying", experiment.spec.num_experts) as advance:
        verdict = verify(experiment, results, advance)
    summary = summarize(experiment, options.backend, results, verdict)
    if options.output and summary["verified"]:
        write_output(options.output, np.concatenate([result.output for result in results]))
    return summary


def _show(runs: list[Summary], options: Namespace, trace: str | None) -> int:
    if options.report and trace:
        from moecomm._report.html import write_report

        events = json.loads(Path(trace).expanduser().read_bytes())
        write_report(options.report, kind="run", summaries=runs, command=sys.argv, trace=events)
    verified = all(run["verified"] for run in runs)
    if options.json:
        common = {key: runs[0][key] for key in ("ranks", "nodes", "backend")}
        print_json(runs[0] if len(runs) == 1 else {"verified": verified, **common, "runs": runs})
    elif len(runs) == 1:
        print_run(console(), runs[0])
    else:
        print_comparison(console(), runs)
    return FINE if verified else FAULT
