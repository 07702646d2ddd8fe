"""Holds the ranks' results against the single-process reference."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from moecomm._arrays import Array, Ints, locate
from moecomm._exchange.wire import Rows, quantize
from moecomm._experiment.experiment import Experiment
from moecomm._experiment.program import RankResult, differing_rows
from moecomm._files.tensors import Batch
from moecomm._layer.norm import Norm
from moecomm._layer.reference import Routed, reference_layer
from moecomm._layer.router import Router
from moecomm._protocols import protocol_class


@dataclass(frozen=True, eq=False)
class Verdict:
    """What verification found.

    Attributes:
        mismatch: What differs from the reference, or None if nothing does.
        errors: Relative L2 error of the output, by what it was compared with.
    """

    mismatch: str | None
    errors: dict[str, float | None]
    expert_ids: Ints


def verify(
    experiment: Experiment, results: list[RankResult], advance: Callable[[], None] = lambda: None
) -> Verdict:
    batch, spec = experiment.tokens_of(), experiment.spec
    wire, precise = _routed(experiment, batch)
    by_node = protocol_class(spec.protocol).sums_by_node
    reference = reference_layer(
        spec,
        None if experiment.exchange_only else experiment.weights,
        wire,
        precise,
        pair_nodes=_pair_nodes(experiment, wire.expert_ids, results[0].nodes) if by_node else None,
        advance=advance,
    )
    output = np.concatenate([result.output for result in results])
    errors = {"float32": relative_error(output, reference.float32)}
    if batch.output is not None:
        errors["input_file"] = relative_error(output, batch.output)
    return Verdict(_mismatch(experiment, results, output, reference.bits), errors, wire.expert_ids)


def _routed(experiment: Experiment, batch: Batch) -> tuple[Routed, Routed]:
    """The tokens as they travel and in float32. After the norm, the two may be routed apart."""
    spec, model, weights = experiment.spec, experiment.model, experiment.weights
    narrow = batch.narrowed(spec.dtype)
    if experiment.norm:
        norm = Norm(spec, model, weights)
        x = norm.in_float32(batch.hidden_states, batch.residual)
        rows: Rows = norm(narrow.hidden_states, narrow.residual)[0]
    else:
        x, rows = batch.hidden_states.astype(np.float32), quantize(narrow.hidden_states, spec.quant)
    if batch.topk_ids is not None and batch.topk_weights is not None:
        given = batch.topk_ids, batch.topk_weights
        return Routed(rows, *given), Routed(x, *given)
    router = Router(model, weights)
    if experiment.norm:
        return Routed(rows, *router(rows)), Routed(x, *router(x))
    chosen = router(narrow.hidden_states)
    return Routed(rows, *chosen), Routed(x, *chosen)


def _pair_nodes(experiment: Experiment, expert_ids: Ints, nodes: tuple[int, ...]) -> Ints:
    """The node that each pair goes to, worked out afresh and not by the exchange's own code."""
    spec, size = experiment.spec, experiment.ranks
    placement = spec.placement or np.array_split(np.arange(spec.num_experts), size)
    senders = np.repeat(np.arange(size), experiment.tokens_per_rank)
    found = np.full(expert_ids.shape, -1)
    for expert in range(spec.num_experts):
        homes = [nodes[rank] for rank, held in enumerate(placement) for e in held if e == expert]
        tokens, ks = np.nonzero(expert_ids == expert)
        found[tokens, ks] = np.array(homes)[senders[tokens] % len(homes)]
    return found


def relative_error(output: Array, exact: Array) -> float | None:
    """|output - exact| / |exact| in the L2 norm, or None if that is no number."""
    with np.errstate(all="ignore"):
        exact = exact.astype(np.float64)
        distance = np.linalg.norm(output.astype(np.float64) - exact)
        error = distance and distance / np.linalg.norm(exact)
    return float(error) if np.isfinite(error) else None


def _mismatch(
    experiment: Experiment, results: list[RankResult], output: Array, expected: Array
) -> str | None:
    if (wrong := differing_rows(output, expected)).size:
        rank, token = locate(wrong[0], experiment.tokens_per_rank)
        return (
            f"{wrong.size} of {len(output)} tokens differ from the reference, "
            f"first token {token} of rank {rank}"
        )
    for rank, result in enumerate(results):
        if result.differing_round is not None:
            return f"round {result.differing_round + 1} differs from the reference on rank {rank}"
    return None
