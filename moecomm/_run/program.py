"""What each rank of a run does."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import ranks
from moecomm._arrays import Array, Ints
from moecomm._layer.layer import Layer, LayerOutput, ProbedLayer
from moecomm._run.bits import digest
from moecomm._run.experiment import CHECK, Experiment
from moecomm._run.starting import run_ranks
from moecomm._workload.tensors import Batch


@dataclass(frozen=True, eq=False)
class RankResult:
    """The first round's results, and what is needed to verify the later ones.

    Attributes:
        digests: The results of each probe, from the first round that had it.
        differing_round: The first round that had a probe again, and gave other results.
    """

    output: Array
    residual: Array | None
    expert_ids: Ints
    counts: Ints
    digests: dict[int, bytes]
    differing_round: int | None
    profile: dict[str, ranks.Profile]
    nodes: tuple[int, ...]


def execute(experiment: Experiment, trace: Path | None) -> list[RankResult]:
    # Rounds are counted, so only a user's protocol could go on for ever.
    calls_a_round = experiment.ranks**2 + experiment.tokens
    return run_ranks(run_rank, experiment, 100 * experiment.rounds * calls_a_round, trace)


def run_rank(rank: ranks.Rank, experiment: Experiment, blas_threads: int | None) -> RankResult:
    if blas_threads:
        threadpool_limits(blas_threads)
    with rank.phase("setup"):
        layer = ProbedLayer(
            rank,
            experiment.spec,
            model=experiment.model,
            weights=experiment.weights,
            expert_quant=experiment.expert_quant,
            norm=experiment.norm or False,
            exchange_only=experiment.exchange_only,
            micro_batches=experiment.micro_batches,
            smooth=experiment.smooth,
        )
        batch = experiment.tokens_of(rank.id).narrowed(experiment.spec.dtype)
        rank.barrier()  # so that waiting for a slow loader does not count as dispatch
    first = _one_round(layer, batch)
    digests, differing_round = _later_rounds(rank, experiment, layer, first.expert_ids)
    return RankResult(
        output=first.output,
        residual=first.residual,
        expert_ids=first.expert_ids,
        counts=first.counts,
        digests=digests,
        differing_round=differing_round,
        profile=rank.profile(),
        nodes=rank.nodes,
    )


def _later_rounds(
    rank: ranks.Rank, experiment: Experiment, layer: ProbedLayer, expert_ids: Ints
) -> tuple[dict[int, bytes], int | None]:
    digests: dict[int, bytes] = {}
    differing_round = None
    if experiment.exchange_only:
        layer.scale_by(experiment.probe_gains)
    for number in range(1, 1 + experiment.later_rounds):
        probe = experiment.probe_of(number)
        # In another order each time, so that a stale origin cannot pass for a new one either.
        order = np.roll(np.arange(len(expert_ids)), number)
        with rank.phase("check") if probe == CHECK else nullcontext():
            result = _one_round(layer, experiment.probe(probe, expert_ids, rank.id).take(order))
        back = np.argsort(order)
        residual = None if result.residual is None else result.residual[back]
        found = digest(result.output[back], residual, result.counts)
        if found != digests.setdefault(probe, found) and differing_round is None:
            differing_round = number
    return digests, differing_round


def _one_round(layer: Layer, batch: Batch) -> LayerOutput:
    return layer(
        batch.hidden_states,
        residual=batch.residual,
        expert_ids=batch.topk_ids,
        weights=batch.topk_weights,
    )
