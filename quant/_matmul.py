"""The experts' matmul: each group of rows against a weight matrix of its own."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from quant._arrays import (
    BFLOAT16,
    FLOATS,
    SIXTEEN_BIT,
    Array,
    integer_vector,
    one_of,
    require_shape,
    row_blocks,
    typed_array,
)
from quant._formats import format_named
from quant._quantized import Quantized

_INT32 = np.dtype(np.int32)
# 1024 products of two int8 codes sum to at most 2**24, so float32 BLAS adds them exactly.
_EXACT_DEPTH = 1024
# Elements widened at a time. Weights are widened again for each block of x, so its are larger.
_X_ELEMENTS = 1 << 21
_WEIGHT_ELEMENTS = 1 << 18


def grouped_matmul(
    x: ArrayLike | Quantized,
    weight: ArrayLike | Quantized,
    *,
    counts: ArrayLike,
    bias: ArrayLike | None = None,
    dtype: DTypeLike = BFLOAT16,
) -> Array:
    """Return [M, N]: the `counts[g]` rows of each group g, times `weight[g].T`.

    Integer products are exact, and are scaled by channel first and by token second. 16-bit
    products are summed in float64. Either is rounded to float32 and at last to `dtype`.

    Args:
        x: [M, K], sorted by group. A 16-bit float array or a symmetric `Quantized`.
        weight: [G, N, K], as checkpoints store it. Quantised if and only if `x` is:
            `dynamic_quant(weight)` gives a scale per output channel.
        counts: Integers [G] that sum to M. A group may be empty.
        bias: [G, N]. int32 is added to an integer product before the scales, a float after them.
        dtype: bfloat16, float16 or float32.
    """
    x, weight = _checked_operands(x, weight)
    groups, channels, depth = weight.shape
    sizes = _checked_counts(counts, groups, x.shape[0])
    if bias is not None:
        bias = typed_array("bias", bias, (*FLOATS, _INT32) if isinstance(x, Quantized) else FLOATS)
        require_shape("bias", bias, (groups, channels), "one per group and output channel")
    if np.dtype(dtype) not in FLOATS:
        raise ValueError(f"dtype is {np.dtype(dtype)}, but must be {one_of(FLOATS)}")
    early_bias, late_bias = (bias, None) if bias is None or bias.dtype == _INT32 else (None, bias)

    out = np.empty((x.shape[0], channels), dtype)
    with np.errstate(all="ignore"):
        for group, rows in _group_blocks(sizes, depth):
            left = _widen(x, rows)
            for block in row_blocks(0, channels, max(depth, len(left)), _WEIGHT_ELEMENTS):
                right = _widen(weight, (group, block))
                if isinstance(x, Quantized) and isinstance(weight, Quantized):
                    exact = _integer_product(left, right)
                    if early_bias is not None:
                        exact += early_bias[group, block]
                    tile = exact.astype(np.float32)
                    tile *= weight.scale[group, block]
                    tile *= x.scale[rows, None]
                else:
                    # BLAS routines disagree on the sign of a zero sum; adding 0 settles it.
                    tile = (left @ right.T + 0.0).astype(np.float32)
                if late_bias is not None:
                    tile += late_bias[group, block].astype(np.float32)
                out[rows, block] = tile
    return out


def _group_blocks(sizes: NDArray[np.int64], depth: int) -> Iterator[tuple[int, slice]]:
    ends = np.cumsum(sizes)
    for group in np.flatnonzero(sizes).tolist():
        for rows in row_blocks(ends[group] - sizes[group], ends[group], depth, _X_ELEMENTS):
            yield group, rows


def _widen(operand: Array | Quantized, part: slice | tuple[int, slice]) -> Array:
    """Some rows of an operand, unscaled, in the type that BLAS multiplies them in."""
    if isinstance(operand, Quantized):
        return format_named(operand.format).decode(operand.codes[part])
    return operand[part].astype(np.float64, order="C")


def _integer_product(left: Array, right: Array) -> NDArray[np.float64]:
    """`left @ right.T`, exactly. NumPy's integer matmul has no BLAS and is far slower."""
    total = np.zeros((len(left), len(right)), np.float64)
    for chunk in row_blocks(0, left.shape[1], 1, _EXACT_DEPTH):
        total += left[:, chunk] @ right[:, chunk].T
    return total


def _checked_operands(
    x: ArrayLike | Quantized, weight: ArrayLike | Quantized
) -> tuple[Array | Quantized, Array | Quantized]:
    if isinstance(x, Quantized) != isinstance(weight, Quantized):
        plain = "weight" if isinstance(x, Quantized) else "x"
        raise ValueError(
            f"{plain} is not quantised, but the other operand is; pass dynamic_quant({plain})"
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
    if isinstance(operand, Quantized) and operand.offset is not None:
        raise ValueError(f"{name} has offsets, but must be symmetric; use symmetric=True")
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
