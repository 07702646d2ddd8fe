"""The same layer in one process, with plain loops. It shares no exchange code with the ranks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

import quant
from moecomm._arrays import Array, Floats, Ints
from moecomm._exchange.spec import ExchangeSpec
from moecomm._exchange.wire import Rows
from moecomm._layer.experts import Experts
from moecomm._layer.model import Weights


@dataclass(frozen=True, eq=False)
class Reference:
    """`bits` is what the ranks must produce; `float32` is the layer with nothing quantised."""

    bits: Array
    float32: Floats


def reference_layer(
    spec: ExchangeSpec,
    weights: Weights,
    x: Floats,
    wire: Rows,
    expert_ids: Ints,
    factors: Floats,
    *,
    advance: Callable[[], None] = lambda: None,
) -> Reference:
    """Works through one expert at a time, and calls `advance` after each.

    `x` is the tokens as they are, and `wire` the same tokens in the format `spec.quant`.
    """
    results = np.zeros((*expert_ids.shape, spec.hidden), spec.dtype)
    precise = np.zeros(x.shape, np.float32)
    with np.errstate(all="ignore"):
        for number in range(spec.num_experts):
            tokens, ks = np.nonzero(expert_ids == number)
            if len(tokens):
                matrices = weights.expert(number)
                expert = Experts([matrices], spec.quant, spec.dtype)
                results[tokens, ks] = expert(_take(wire, tokens), np.array([len(tokens)]))
                precise[tokens] += factors[tokens, ks, None] * _swiglu(x[tokens], *matrices)
            advance()
        total = np.zeros(x.shape, np.float32)
        for k in range(spec.top_k):
            tokens = np.flatnonzero(expert_ids[:, k] >= 0)
            total[tokens] += results[tokens, k].astype(np.float32) * factors[tokens, k, None]
        return Reference(_round(total, spec.dtype, spec.rounding), precise)


def _take(rows: Rows, tokens: Ints) -> Rows:
    if not isinstance(rows, quant.Quantized):
        return rows[tokens]
    shape = (len(tokens), rows.shape[1])
    return replace(rows, codes=rows.codes[tokens], scale=rows.scale[tokens], shape=shape)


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
