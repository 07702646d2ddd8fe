"""A run as plain data: what `--json` prints, and what every report is drawn from."""

import dataclasses

import numpy as np

from moecomm._arrays import Ints
from moecomm._run.experiment import Experiment
from moecomm._run.program import RankResult
from moecomm._run.verify import Verdict
from moecomm._scenario.figures import Summary, load, traffic
from moecomm._transport.wire import dispatch_wire


def summarize(
    experiment: Experiment, backend: str, results: list[RankResult], verdict: Verdict
) -> Summary:
    spec, nodes, ids = experiment.spec, results[0].nodes, verdict.expert_ids
    workload = experiment.workload
    wire = dispatch_wire(spec)
    return {
        "verified": verdict.mismatch is None,
        "mismatch": verdict.mismatch,
        "backend": backend,
        "ranks": experiment.ranks,
        "nodes": len(set(nodes)),
        "node_of_rank": list(nodes),
        "model": dataclasses.asdict(experiment.model),
        "layer": experiment.layer,
        "routing": workload.routing,
        "balance": workload.balance,
        "exchange_only": experiment.exchange_only,
        "exchange_only_reason": experiment.exchange_only_reason,
        "notes": list(workload.notes),
        "tokens": experiment.tokens,
        "rounds": experiment.rounds,
        "seed": experiment.seed,
        "dtype": spec.dtype.name,
        "quant": spec.quant,
        "norm": experiment.norm,
        "protocol": spec.protocol,
        "rounding": spec.rounding,
        "relative_error": verdict.errors,
        "gross_error": verdict.gross_error,
        "host_seconds": _seconds(results, experiment.rounds),
        "dispatch_row_bytes": wire.row_bytes,
        "dispatch": traffic(_bytes(results, "dispatch") // experiment.rounds, nodes),
        "combine": traffic(_bytes(results, "combine") // experiment.rounds, nodes),
        "rank_load": load(np.array([result.counts.sum() for result in results])),
        "expert_load": load(np.bincount(ids[ids >= 0], minlength=spec.num_experts)),
    }


def _bytes(results: list[RankResult], phase: str) -> Ints:
    matrix = np.zeros((len(results), len(results)), np.int64)
    for rank, result in enumerate(results):
        for name, profile in result.profile.items():
            if name.partition("/")[0] == phase:
                matrix[rank, list(profile.bytes_put)] += np.fromiter(
                    profile.bytes_put.values(), int
                )
                matrix[list(profile.bytes_got), rank] += np.fromiter(
                    profile.bytes_got.values(), int
                )
    return matrix


def _seconds(results: list[RankResult], rounds: int) -> dict[str, list[float]]:
    """For each phase, each rank's mean time in a round. Only the first round runs the router."""
    runs = {"norm": rounds, "router": 1, "dispatch": rounds, "experts": rounds, "combine": rounds}
    return {
        phase: [result.profile[phase].seconds / count for result in results]
        for phase, count in runs.items()
        if phase in results[0].profile
    }
