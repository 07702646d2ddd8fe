"""Compares the ranks' outputs with whole matmuls, which know no slices, tiles or windows."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import reduce
from typing import Any

import numpy as np

import quant
from moecomm._arrays import Array
from moecomm._fused.names import ALL_GATHER
from moecomm._run.matmul.execute import RankResult, digest
from moecomm._run.matmul.experiment import MatmulExperiment
from moecomm._scenario.figures import Traffic
from moecomm._transport.wire import Rows, quantize


@dataclass(frozen=True, kw_only=True)
class MatmulResult:
    """`mismatch` says why the run is not verified, or is None. `traffic` is one round's."""

    experiment: MatmulExperiment
    mismatch: str | None
    node_of_rank: list[int]
    traffic: Traffic

    @property
    def nodes(self) -> int:
        return len(set(self.node_of_rank))

    def to_json(self) -> dict[str, Any]:
        settings = asdict(self.experiment)
        del settings["ranks_per_node"]  # `node_of_rank` tells what came of it
        verdict = {"verified": self.mismatch is None, "mismatch": self.mismatch}
        where = {"nodes": self.nodes, "node_of_rank": self.node_of_rank}
        return verdict | settings | where | {"traffic": asdict(self.traffic)}


def conclude(experiment: MatmulExperiment, results: list[RankResult]) -> MatmulResult:
    nodes = results[0].nodes
    matrix = np.array([result.bytes_put for result in results], np.int64) // experiment.rounds
    return MatmulResult(
        experiment=experiment,
        mismatch=_first_mismatch(experiment, results),
        node_of_rank=list(nodes),
        traffic=Traffic._of(matrix, nodes),
    )


def _first_mismatch(experiment: MatmulExperiment, results: list[RankResult]) -> str | None:
    weights = [experiment.b_of(rank) for rank in range(experiment.ranks)]
    for round in range(experiment.rounds):
        for rank, expected in enumerate(_expected(experiment, weights, round)):
            if results[rank].digests[round] != digest(expected):
                return f"the output of rank {rank} in round {round} differs from the reference"
    return None


def _expected(experiment: MatmulExperiment, weights: list[Rows], round: int) -> Iterator[Array]:
    """Each rank's output, from whole matmuls."""
    inputs = (experiment.a_of(rank, round) for rank in range(experiment.ranks))
    if experiment.operator == ALL_GATHER:
        a = quantize(np.concatenate(list(inputs)), experiment.quant)
        for b in weights:
            yield quant.quant_matmul(a, b, transpose_b=True, dtype=experiment.dtype)
        return
    parts = (
        quant.quant_matmul(quantize(x, experiment.quant), b, transpose_b=True, dtype=np.float32)
        for x, b in zip(inputs, weights, strict=True)
    )
    yield from np.split(reduce(np.add, parts).astype(experiment.dtype), experiment.ranks)
