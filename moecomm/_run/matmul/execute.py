"""Starts the ranks of a fused matmul's run."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from threadpoolctl import threadpool_limits

import ranks
from moecomm._arrays import Array
from moecomm._fused.all_gather import AllGatherMatmul
from moecomm._fused.names import ALL_GATHER
from moecomm._fused.reduce_scatter import MatmulReduceScatter
from moecomm._run.matmul.experiment import MatmulExperiment
from moecomm._run.starting import run_ranks
from moecomm._transport.wire import quantize


@dataclass(frozen=True, kw_only=True)
class RankResult:
    """A digest stands for each round's output, so that the outputs need not be kept."""

    digests: list[bytes]
    bytes_put: list[int]
    nodes: tuple[int, ...]


def execute(experiment: MatmulExperiment, trace: Path | None) -> list[RankResult]:
    return run_ranks(_run_rank, experiment, 10 * experiment.rounds * experiment.steps, trace)


def digest(output: Array) -> bytes:
    return hashlib.sha256(output.tobytes()).digest()


def _run_rank(
    rank: ranks.Rank, experiment: MatmulExperiment, blas_threads: int | None
) -> RankResult:
    if blas_threads:
        threadpool_limits(blas_threads)
    kind = AllGatherMatmul if experiment.operator == ALL_GATHER else MatmulReduceScatter
    operator, b, digests = kind(rank, experiment.tiling), experiment.b_of(rank.id), []
    for round in range(experiment.rounds):
        a = quantize(experiment.a_of(rank.id, round), experiment.quant)
        digests.append(digest(operator(a, b, transpose_b=True, dtype=experiment.dtype)))
    phases = rank.profile().values()
    sent = [sum(phase.bytes_put[peer] for phase in phases) for peer in range(rank.size)]
    return RankResult(digests=digests, bytes_put=sent, nodes=rank.nodes)
