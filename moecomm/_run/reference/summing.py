"""Combine's sum, a term at a time."""

from typing import Any

import ml_dtypes
import numpy as np

from moecomm._arrays import Array, Floats, Ints
from moecomm._run.reference.kernels import Kernels


def weighted_sum(terms: Array, factors: Floats, chosen: Array) -> Floats:
    """Of [tokens, k, hidden] terms, those that are `chosen`, in order of k."""
    total = np.zeros(terms[:, 0].shape, np.float32)
    for k in range(chosen.shape[1]):
        tokens = np.flatnonzero(chosen[:, k])
        total[tokens] += terms[tokens, k].astype(np.float32) * factors[tokens, k, None]
    return total


def sum_of_parts(
    terms: Array, factors: Floats, chosen: Array, homes: Ints, combine: Kernels
) -> Floats:
    """The terms that have one home, a rank or a node, are summed there and travel as one row."""
    total = np.zeros(terms[:, 0].shape, np.float32)
    for home in np.unique(homes[chosen]):
        part = weighted_sum(terms, factors, chosen & (homes == home))
        total += combine.received(part.astype(terms.dtype)).astype(np.float32)
    return total


def rounded(total: Floats, dtype: np.dtype[Any], rounding: str) -> Array:
    if rounding == "rint":
        return total.astype(dtype)
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    size = np.abs(total.astype(np.float64))
    spacing = np.ldexp(1.0, np.maximum(np.frexp(size)[1] - 1, info.minexp) - info.nmant)
    return np.asarray(np.copysign(np.floor(size / spacing + 0.5) * spacing, total).astype(dtype))
