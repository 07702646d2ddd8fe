"""Holds the ranks' results against the single-process reference."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from moecomm._arrays import Array, Ints, locate
from moecomm._exchange.wire import Rows, quantize
from moecomm._experiment.experiment import Experiment
from moecomm._experiment.program import RankResult, differing_rows
from moecomm._layer.norm import Norm
from moecomm._layer.reference import reference_layer
from moecomm._layer.router import Router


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
    model, weights, narrow = experiment.model, experiment.weights, batch.narrowed(spec.dtype)
    if experiment.norm:
        norm = Norm(spec, model, weights)
        x = norm.in_float32(batch.hidden_states, batch.residual)
        wire: Rows = norm(narrow.hidden_states, narrow.residual)[0]
    else:
        x, wire = batch.hidden_states.astype(np.float32), quantize(narrow.hidden_states, spec.quant)
    ids, factors = batch.topk_ids, batch.topk_weights
    if ids is None or factors is None:
        ids, factors = Router(model, weights)(wire if experiment.norm else narrow.hidden_states)
    reference = reference_layer(spec, weights, x, wire, ids, factors, advance=advance)
    output = np.concatenate([result.output for result in results])
    errors = {"float32": relative_error(output, reference.float32)}
    if batch.output is not None and (batch.residual is not None) == experiment.norm:
        errors["input_file"] = relative_error(output, batch.output)
    return Verdict(_mismatch(experiment, results, output, reference.bits), errors, ids)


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
