"""Smoothing, which moves the range of tokens' outlying columns into the first matmul's weights."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

import numpy as np

from moecomm._arrays import Array, Floats
from moecomm._model.expert import Expert, dequantized, routed_expert
from moecomm._model.model import Model, Weights

_LEAST_MAXIMUM = np.float32(1e-5)  # so that a column of zeros has a finite factor


def smoothing_table(model: Model, weights: Weights, tokens: Iterable[Array]) -> Floats:
    """[num_experts, hidden]. A column of tokens times it, and of weights over it, peak alike."""
    of_tokens = reduce(np.maximum, map(_column_maxima, tokens), np.array(_LEAST_MAXIMUM))
    experts = (routed_expert(model, weights, number) for number in range(model.num_experts))
    of_weights = np.array([_column_maxima(dequantized(expert.gate_up)) for expert in experts])
    return np.asarray(np.sqrt(of_weights / of_tokens))


def folded(expert: Expert, factors: Floats) -> Expert:
    """The expert that gives the same results for tokens that were multiplied by `factors`."""
    return replace(expert, gate_up=dequantized(expert.gate_up).astype(np.float32) / factors)


def _column_maxima(rows: Array) -> Floats:
    sizes = np.abs(rows.astype(np.float32))
    return np.asarray(sizes.max(axis=0, initial=_LEAST_MAXIMUM, where=np.isfinite(sizes)))
