"""What each rank of a run does."""

from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

import ranks
from moecomm._arrays import Array, Ints
from moecomm._experiment.experiment import Experiment
from moecomm._layer.layer import Layer


@dataclass(frozen=True, eq=False)
class RankResult:
    """The first round's output and counts, and the first later round that differed from it."""

    output: Array
    counts: Ints
    differing_round: int | None
    profile: dict[str, ranks.Profile]
    nodes: tuple[int, ...]


def run_rank(rank: ranks.Rank, experiment: Experiment, blas_threads: int | None) -> RankResult:
    if blas_threads:
        threadpool_limits(blas_threads)
    with rank.phase("setup"):
        layer = Layer(
            rank,
            experiment.spec,
            model=experiment.model,
            weights=experiment.weights,
            norm=experiment.norm,
            exchange_only=experiment.exchange_only,
        )
        batch = experiment.tokens_of(rank.id).narrowed(experiment.spec.dtype)
        rank.barrier()  # so that waiting for a slow loader does not count as dispatch
    first, differing_round = None, None
    for number in range(experiment.rounds):
        # Each round has the tokens in another order, so that a stale row cannot pass for a new one.
        order = np.roll(np.arange(len(batch.hidden_states)), number)
        turned = batch.take(order)
        result = layer(
            turned.hidden_states,
            residual=turned.residual,
            expert_ids=turned.topk_ids,
            weights=turned.topk_weights,
        )
        first = first or result
        if differing_round is None and differing_rows(result.output, first.output[order]).size:
            differing_round = number
    assert first
    return RankResult(first.output, first.counts, differing_round, rank.profile(), rank.nodes)


def differing_rows(left: Array, right: Array) -> Ints:
    """The rows of two 16-bit arrays whose bits differ. One NaN is as good as another."""
    rows = np.flatnonzero((left.view(np.uint16) != right.view(np.uint16)).any(axis=1))
    left, right = left[rows], right[rows]
    with np.errstate(invalid="ignore"):
        same = (left.view(np.uint16) == right.view(np.uint16)) | (np.isnan(left) & np.isnan(right))
    return np.asarray(rows[~same.all(axis=1)])
