"""Residual add, RMS norm and MX quantisation in one kernel."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from quant._arguments import require_shape, typed_array
from quant._arrays import FLOAT32_MAX, FLOATS, SIXTEEN_BIT, Array, Rows, as_rows, row_blocks
from quant._casts import widen
from quant._mx import MxRule
from quant._norm_math import Floats, folded_sum, pair_sum, rsqrt
from quant._norm_plan import NormPlan, plan_norm
from quant._platform import Platform
from quant._quantized import Quantized

_MAX_AXES = 7  # the device's limit


@dataclass(frozen=True, kw_only=True, eq=False)
class Normalized:
    """The results of `add_rms_norm_mx_quant`.

    Attributes:
        y: The normalised sum, in MX.
        x: `x1 + x2`, rounded to their dtype: the next residual.
        rstd: float32 [..., 1], the reciprocal of each row's root mean square.
    """

    y: Quantized
    x: Array
    rstd: Floats


def add_rms_norm_mx_quant(
    x1: ArrayLike,
    x2: ArrayLike,
    gamma: ArrayLike,
    beta: ArrayLike | None = None,
    *,
    epsilon: float = 1e-6,
    format: str = "e4m3",
    scale_alg: str = "ocp",
    rounding: str = "rint",
    platform: Platform | None = None,
) -> Normalized:
    """Normalise `x1 + x2` along the last axis, round to their dtype and quantise as `mx_quant`.

    A row that holds inf has rstd 0. One that holds NaN, or no elements, has rstd NaN.

    Args:
        x1: bfloat16 or float16 [..., R], with 1 to 7 axes.
        x2: Of x1's shape and dtype.
        gamma: [R], bfloat16, float16 or float32. Multiplies the normalised values.
        beta: [R], of gamma's dtype. Added last.
        epsilon: Added to the mean square. Finite, and 0 or more.
        format: As in `mx_quant`, and so are `scale_alg` and `rounding`.
        platform: `Platform()` if None. Its buffer decides whether rows are split (`plan_norm`),
            and with that the last bits of rstd.
    """
    x1, x2, gamma, beta = _checked_arrays(x1, x2, gamma, beta)
    rule = MxRule.checked(format, scale_alg, rounding)
    _check_epsilon(epsilon)
    left, right = Rows(x1), Rows(x2)
    plan = plan_norm(
        *left.shape,
        format=format,
        gamma_dtype=gamma.dtype,
        has_beta=beta is not None,
        platform=platform,
    )
    rstd = np.full((*x1.shape[:-1], 1), np.nan, np.float32)
    out = Normalized(y=rule.allocate(x1.shape), x=np.empty(x1.shape, x1.dtype), rstd=rstd)
    if plan.mode == "reduce-empty":
        return out

    count, width = left.shape
    tiles = list(row_blocks(0, width, 1, plan.tile_length))
    with np.errstate(all="ignore"):
        gain, shift = widen(gamma), None if beta is None else widen(beta)
        for rows in row_blocks(0, count, plan.tile_length):
            whole = _add(left[rows], right[rows]) if plan.mode == "full-load" else None
            if whole is None:
                squares = _split_sum_of_squares(left[rows], right[rows], tiles, plan)
            else:
                squares = folded_sum(whole * whole)
            mean = squares * (1 / np.float32(width))
            as_rows(rstd)[rows, 0] = rsqrt(mean + np.float32(epsilon))
            for columns in tiles:
                values = _add(left[rows, columns], right[rows, columns]) if whole is None else whole
                as_rows(out.x)[rows, columns] = values
                values *= as_rows(rstd)[rows]
                values *= gain[columns]
                if shift is not None:
                    values += shift[columns]
                rule.fill(out.y, rows, columns, values.astype(x1.dtype))
    return out


def _add(left: Array, right: Array) -> Floats:
    total = widen(left)
    total += widen(right)
    return total


def _split_sum_of_squares(left: Array, right: Array, tiles: list[slice], plan: NormPlan) -> Floats:
    """The first pass over split rows: fold the later tiles onto the earlier ones, and sum."""
    sums = np.empty((len(left), plan.fold_tiles), np.float32)
    for first in range(plan.fold_tiles):
        folded = np.zeros((len(left), plan.tile_length), np.float32)
        for columns in tiles[first :: plan.fold_tiles]:
            values = _add(left[:, columns], right[:, columns])
            folded[:, : values.shape[1]] += values * values
        sums[:, first] = folded_sum(folded)
    return pair_sum(sums)


def _checked_arrays(
    x1: ArrayLike, x2: ArrayLike, gamma: ArrayLike, beta: ArrayLike | None
) -> tuple[Array, Array, Array, Array | None]:
    """Ranks, then shapes, then dtypes: the order in which the device complains."""
    x1, x2, gamma = np.asarray(x1), np.asarray(x2), np.asarray(gamma)
    for name, array in (("x1", x1), ("x2", x2)):
        if not 1 <= array.ndim <= _MAX_AXES:
            raise ValueError(
                f"{name} has {array.ndim} axes, but must have 1 to {_MAX_AXES}; reshape it"
            )
    require_shape("x2", x2, x1.shape, "that of x1")
    require_shape("gamma", gamma, x1.shape[-1:], "one per column of x1")
    if beta is not None:
        require_shape("beta", np.asarray(beta), gamma.shape, "that of gamma")
    typed_array("x1", x1, SIXTEEN_BIT)
    typed_array("x2", x2, [x1.dtype])
    typed_array("gamma", gamma, FLOATS)
    return x1, x2, gamma, None if beta is None else typed_array("beta", beta, [gamma.dtype])


def _check_epsilon(epsilon: object) -> None:
    """The device takes any number, and then gives NaN or zeros without a word."""
    value = np.asarray(epsilon)
    if value.ndim or not (value.dtype.kind in "fiu" or value.dtype in FLOATS):
        raise ValueError(f"epsilon is {epsilon!r}, but must be a number, such as 1e-6")
    if not 0 <= float(value) <= FLOAT32_MAX:
        raise ValueError(
            f"epsilon is {epsilon!r}, but must be 0 or more, and finite in float32; try 1e-6"
        )
