"""The experts' matmul: each group of rows against a weight matrix of its own."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from quant._arguments import integer_vector, require_shape, typed_array
from quant._arrays import BFLOAT16, SIXTEEN_BIT, Array
from quant._matmul.checks import (
    checked_bias,
    require_int32_inputs,
    require_same_kind,
    result_dtype,
)
from quant._matmul.core import INT32, Epilogue, Operand, multiply
from quant._quantized import Quantized, row_scales


def grouped_matmul(
    x: ArrayLike | Quantized,
    weight: ArrayLike | Quantized,
    *,
    counts: ArrayLike,
    bias: ArrayLike | None = None,
    dtype: DTypeLike = BFLOAT16,
) -> Array:
    """Return [M, N]: the `counts[g]` rows of each group g, times `weight[g].T`.

    Integer products are exact, and are scaled by channel first and by token second. Float
    products are summed in float64. Either is rounded to float32 and at last to `dtype`.

    Args:
        x: [M, K], sorted by group. A 16-bit float array, or a `Quantized` from symmetric
            `dynamic_quant`, `block_quant` in FP8, `mx_quant` or `nvfp4_quant`.
        weight: [G, N, K], as checkpoints store it, from the same quantiser as `x`. Its format
            may differ: int8 by int4, or e4m3 by e2m1.
        counts: Integers [G] that sum to M. A group may be empty.
        bias: [G, N]. int32 is added to an integer product before the scales, a float after them.
        dtype: bfloat16, float16 or float32; or int32, the exact sum of integer codes and an int32
            bias, to which no scale is applied.
    """
    x, weight = _checked_operands(x, weight)
    groups, channels, _ = weight.shape
    sizes = _checked_counts(counts, groups, x.shape[0])
    bias = checked_bias(bias, x, (groups, channels), "one per group and output channel")
    early_bias, late_bias = (bias, None) if bias is None or bias.dtype == INT32 else (None, bias)

    out = np.empty((x.shape[0], channels), result_dtype(dtype))
    if out.dtype == INT32:
        require_int32_inputs(x, bias)
    ends = np.cumsum(sizes)
    for group in np.flatnonzero(sizes).tolist():
        rows = slice(ends[group] - sizes[group], ends[group])
        epilogue = Epilogue(
            early_bias=None if early_bias is None else early_bias[group],
            channel_scale=_row_scale(weight, group),
            token_scale=_row_scale(x, rows),
            late_bias=None if late_bias is None else late_bias[group],
            keeps_integers=out.dtype == INT32,
        )
        multiply(Operand.of(x, rows), Operand.of(weight, group), epilogue, out[rows])
    return out


def _row_scale(operand: Array | Quantized, part: slice | int) -> Array | None:
    scales = row_scales(operand) if isinstance(operand, Quantized) else None
    return None if scales is None else scales[part]


def _checked_operands(
    x: ArrayLike | Quantized, weight: ArrayLike | Quantized
) -> tuple[Array | Quantized, Array | Quantized]:
    if isinstance(x, Quantized) and isinstance(weight, Quantized):
        require_same_kind(x=x, weight=weight)
    elif isinstance(x, Quantized) or isinstance(weight, Quantized):
        plain = "weight" if isinstance(x, Quantized) else "x"
        raise ValueError(
            f"{plain} is not quantised, but the other operand is; use one quantiser for both"
        )
    left, right = _checked_operand("x", x, "MK"), _checked_operand("weight", weight, "GNK")
    if left.shape[-1] != right.shape[-1]:
        raise ValueError(
            f"x has shape {left.shape} and weight {right.shape}, but their last axes must agree; "
            "weight is [groups, out, in]"
        )
    return left, right


def _checked_operand(name: str, value: ArrayLike | Quantized, axes: str) -> Array | Quantized:
    operand = value if isinstance(value, Quantized) else typed_array(name, value, SIXTEEN_BIT)
    if len(operand.shape) != len(axes):
        raise ValueError(f"{name} has shape {operand.shape}, but must be [{', '.join(axes)}]")
    return operand


def _checked_counts(counts: ArrayLike, groups: int, rows: int) -> NDArray[np.int64]:
    sizes = integer_vector("counts", counts)
    require_shape("counts", sizes, (groups,), "one per group of weight")
    if (sizes < 0).any():
        at = int(np.argmax(sizes < 0))
        raise ValueError(f"counts[{at}] is {sizes[at]}, but must be 0 or more")
    if sizes.sum() != rows:
        raise ValueError(
            f"counts sum to {sizes.sum()}, but x has {rows} rows; "
            "pass the rows per group, not cumulative ends"
        )
    return sizes
