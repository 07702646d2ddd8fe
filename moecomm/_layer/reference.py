"""The same layer in one process, with plain loops. It shares no exchange code with the ranks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from moecomm._arrays import Array, Floats, Ints
from moecomm._exchange.spec import ExchangeSpec
from moecomm._exchange.wire import Rows, take_rows
from moecomm._layer.experts import Experts, StandIns, stand_in_gain
from moecomm._layer.model import Weights


class Routed(NamedTuple):
    """Tokens, with each one's experts and their weights."""

    x: Any
    expert_ids: Ints
    factors: Floats


@dataclass(frozen=True, eq=False)
class Reference:
    """`bits` is what the ranks must produce; `float32` is the layer with nothing quantised."""

    bits: Array
    float32: Floats


def reference_layer(
    spec: ExchangeSpec,
    weights: Weights | None,
    wire: Routed,
    precise: Routed,
    *,
    pair_nodes: Ints | None = None,
    advance: Callable[[], None] = lambda: None,
) -> Reference:
    """Works through one expert at a time, and calls `advance` after each.

    Args:
        weights: None for the stand-in experts of an exchange-only run.
        wire: The tokens in the format `spec.quant`.
        precise: The same tokens in float32.
        pair_nodes: [tokens, top_k], the node of each pair's expert, if sums are made by node.
    """
    results = np.zeros((*wire.expert_ids.shape, spec.hidden), spec.dtype)
    in_float32 = np.zeros(precise.x.shape, np.float32)
    with np.errstate(all="ignore"):
        for number in range(spec.num_experts):
            if (wire.expert_ids == number).any() or (precise.expert_ids == number).any():
                matrices = weights.expert(number) if weights else None
                tokens, ks = np.nonzero(wire.expert_ids == number)
                results[tokens, ks] = _expert(spec, number, matrices, take_rows(wire.x, tokens))
                tokens, ks = np.nonzero(precise.expert_ids == number)
                x = precise.x[tokens]
                y = _swiglu(x, *matrices) if matrices else x * stand_in_gain(np.array(number))
                in_float32[tokens] += precise.factors[tokens, ks, None] * y
            advance()
        total = _total(results, wire, pair_nodes)
        if shared := weights and weights.shared():
            total += _expert(spec, 0, shared, wire.x).astype(np.float32)
            in_float32 += _swiglu(precise.x, *shared)
        return Reference(_round(total, spec.dtype, spec.rounding), in_float32)


def _expert(
    spec: ExchangeSpec, number: int, matrices: tuple[Array, Array] | None, rows: Rows
) -> Array:
    expert = (
        Experts([matrices], spec.quant, spec.dtype)
        if matrices
        else StandIns(np.array([number]), spec.dtype)
    )
    return expert(rows, np.array([rows.shape[0]]))


def _total(results: Array, routed: Routed, pair_nodes: Ints | None) -> Floats:
    active = routed.expert_ids >= 0
    if pair_nodes is None:
        return _weighted_sum(results, routed.factors, active)
    total = np.zeros(results[:, 0].shape, np.float32)
    for node in np.unique(pair_nodes[active]):
        partial = _weighted_sum(results, routed.factors, active & (pair_nodes == node))
        total += partial.astype(results.dtype).astype(np.float32)
    return total


def _weighted_sum(results: Array, factors: Floats, chosen: Array) -> Floats:
    total = np.zeros(results[:, 0].shape, np.float32)
    for k in range(chosen.shape[1]):
        tokens = np.flatnonzero(chosen[:, k])
        total[tokens] += results[tokens, k].astype(np.float32) * factors[tokens, k, None]
    return total


def _swiglu(x: Floats, gate_up: Array, down: Array) -> Floats:
    gate, up = np.split(x @ gate_up.astype(np.float32).T, 2, axis=1)
    return np.asarray((gate / (1 + np.exp(-gate)) * up) @ down.astype(np.float32).T)


def _round(total: Floats, dtype: np.dtype[Any], rounding: str) -> Array:
    if rounding == "rint":
        return total.astype(dtype)
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    size = np.abs(total.astype(np.float64))
    spacing = np.ldexp(1.0, np.maximum(np.frexp(size)[1] - 1, info.minexp) - info.nmant)
    return np.asarray(np.copysign(np.floor(size / spacing + 0.5) * spacing, total).astype(dtype))
