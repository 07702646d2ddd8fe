"""int8 tokens by int4 weights that have a scale for each group along K."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from quant._arrays import BFLOAT16, FLOATS, Array, dtype_among, typed_array
from quant._matmul.core import INT8
from quant._matmul.dense import quant_matmul
from quant._matmul.scales import PACKED
from quant._matmul.sums import optional_vector


def a8w4_matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    b_scale: ArrayLike,
    a_scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    dtype: DTypeLike = BFLOAT16,
) -> Array:
    """Return [M, N], about `((a - 8) @ (b * b_scale) + bias) * a_scale`.

    The device multiplies int4 by int4, so it splits each element of `a` into two signed nibbles,
    which takes 8 off it. It adds up each nibble's scaled groups in float16.

    Args:
        a: int8 [M, K].
        b: int8 [K, N], each from -8 to 7.
        b_scale: uint64 [G, N] from `pack_scale`: one for every K / G rows of `b`.
        a_scale: float32 [M].
        bias: float32 [N]. To get the product of `a` itself, pass 8 times each column's sum of
            `b * b_scale`.
        dtype: bfloat16, float16 or float32.
    """
    a, b = typed_array("a", a, [INT8]), typed_array("b", b, [INT8])
    words = typed_array("b_scale", b_scale, [PACKED], "pass the words of pack_scale")
    _check_operands(a, b, words)
    token_scale = optional_vector("a_scale", a_scale, len(a), "token")
    bias = optional_vector("bias", bias, b.shape[1], "output channel")
    result = dtype_among("dtype", dtype, FLOATS)

    nibbles = np.concatenate([a >> 4, (a & 15) - 8])
    sums = np.zeros((len(nibbles), b.shape[1]), np.float16)
    groups = zip(np.hsplit(nibbles, len(words)), np.vsplit(b, len(words)), words, strict=True)
    with np.errstate(all="ignore"):
        for left, right, scale in groups:
            sums += quant_matmul(left, right, b_scale=scale, dtype=np.float16)
        high, low = np.vsplit(sums.astype(np.float32), 2)
        out: Array = high * 16 + low
        if bias is not None:
            out += bias
        if token_scale is not None:
            out *= token_scale[:, None]
        return out.astype(result)


def _check_operands(a: Array, b: Array, words: Array) -> None:
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != len(b):
        raise ValueError(f"a has shape {a.shape} and b {b.shape}, but they must be [M, K], [K, N]")
    if words.shape[1:] != b.shape[1:] or not len(words) or len(b) % len(words):
        raise ValueError(
            f"b_scale has shape {words.shape}, but must be [G, {b.shape[1]}], "
            f"where G divides K = {len(b)}"
        )
    if b.min(initial=0) < -8 or b.max(initial=0) > 7:
        raise ValueError(f"b holds {b.min()} to {b.max()}, but int4 is -8 to 7; quantise it")
