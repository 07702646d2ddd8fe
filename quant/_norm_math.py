"""The norm's sum and reciprocal square root, in the device's order of operations."""

import numpy as np
from numpy.typing import NDArray

from quant._arrays import round_up
from quant._norm_plan import LANES, power_below

Floats = NDArray[np.float32]


def pair_sum(values: Floats) -> Floats:
    """Add neighbours until one is left, along a last axis whose length is a power of two."""
    while values.shape[-1] > 1:
        values = values[..., 0::2] + values[..., 1::2]
    return values[..., 0]


def folded_sum(values: Floats) -> Floats:
    """Sum each row: fold it at a power of two, sum each vector, then do the same with the sums."""
    count, width = values.shape
    half = max(LANES, power_below(round_up(width, LANES)))
    folded = np.zeros((count, half), np.float32)
    folded[:, :width] = values[:, :half]
    folded[:, : max(0, width - half)] += values[:, half:]
    sums = pair_sum(folded.reshape(count, -1, LANES))
    if sums.shape[1] > LANES:
        sums = sums[:, :LANES] + sums[:, LANES:]
    return pair_sum(sums)


def rsqrt(v: Floats) -> Floats:
    """1 / sqrt(v), by a Newton step and a correction. 0 gives inf, and inf gives 0."""
    reciprocal = np.float32(1) / v
    guess = np.sqrt(reciprocal)
    better = guess * _fma((v * -0.5) * guess, guess, 1.5)
    residual = _fma(v, _fma(-better, better, reciprocal), _fma(-v, reciprocal, 1))
    result = _fma(residual * better, 0.5, better)
    result[v == 0] = np.inf
    result[v == np.inf] = 0
    return result


def _fma(a: Floats, b: Floats | float, c: Floats | float) -> Floats:
    """a * b + c, as if fused: the product is exact in float64."""
    return (a.astype(np.float64) * b + c).astype(np.float32)
