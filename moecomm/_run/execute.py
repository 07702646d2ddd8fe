"""Starts an experiment's ranks."""

from dataclasses import replace
from pathlib import Path

import ranks
from moecomm._run.experiment import Experiment
from moecomm._run.program import RankResult, run_rank


def execute(experiment: Experiment, trace: Path | None) -> list[RankResult]:
    blas_threads = ranks.thread_share(experiment.ranks) if experiment.backend == "mpi" else None
    calls_a_round = experiment.ranks**2 + experiment.tokens
    try:
        return ranks.run(
            run_rank,
            experiment.ranks,
            args=(experiment, blas_threads),
            backend="mpi" if experiment.backend == "mpi" else "sim",
            seed=experiment.seed,
            ranks_per_node=experiment.ranks_per_node,
            # Rounds are counted, so only a user's protocol could go on for ever.
            max_steps=1_000_000 + 100 * experiment.rounds * calls_a_round,
            trace=trace,
        )
    except ranks.ProtocolError as error:
        # Nothing takes the token of a whole run, and its seed gives the same schedule again.
        again = "run this command again, with the same --seed"
        error.findings = [replace(each, replay=each.replay and again) for each in error.findings]
        raise
