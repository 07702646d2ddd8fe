"""What torch_npu's operators compute beyond `quant`. Arguments must have been checked."""

import numpy as np
from numpy.typing import DTypeLike

import quant
from moecomm._arrays import Array, Floats


def static_codes(
    x: Array, scale: Array | None, offset: Array | None, *, divide: bool, bits: int = 8
) -> Array:
    """`rint(x / scale + offset)` in float32 steps, clamped to `bits` and held as int8. NaN gives 0.

    Without `divide`, it multiplies by the scale.
    """
    values, limit = x.astype(np.float32, order="C"), 1 << (bits - 1)
    with np.errstate(all="ignore"):
        if scale is not None:
            step = np.divide if divide else np.multiply
            step(values, scale, out=values)
        if offset is not None:
            values += offset
        codes: Array = np.rint(np.nan_to_num(values)).clip(-limit, limit - 1)
    return codes.astype(np.int8)


def dequantized_sums(
    sums: Array, channel_scale: Floats | None, token_scale: Floats | None, bias: Array | None
) -> Floats:
    """A matmul's int32 sums [M, N] as float32. An int32 bias comes first, and a float one last."""
    if bias is not None and bias.dtype == np.int32:
        sums, bias = sums.astype(np.int64) + bias, None
    values: Floats = sums.astype(np.float32)
    with np.errstate(all="ignore"):
        if channel_scale is not None:
            values *= channel_scale
        if token_scale is not None:
            values *= token_scale[:, None]
        if bias is not None:
            values += bias.astype(np.float32)
    return values


def int8_by_int4(
    a: Array, b: Array, *, words: Array, token_scale: Floats, bias: Floats, dtype: DTypeLike
) -> Array:
    """About `((a - 8) @ (b * scales) + bias) * token_scale`, for a [M, K] and b [K, N].

    The device multiplies int4 by int4, so it splits each element of `a` into two signed nibbles,
    which takes 8 off it. It adds up each nibble's scaled groups in float16.

    Args:
        words: [G, N] from `quant.pack_scale`, one for every K / G rows of `b`.
    """
    nibbles = np.concatenate([a >> 4, (a & 15) - 8])
    sums = np.zeros((len(nibbles), b.shape[1]), np.float16)
    groups = zip(np.hsplit(nibbles, len(words)), np.vsplit(b, len(words)), words, strict=True)
    with np.errstate(all="ignore"):
        for left, right, scale in groups:
            sums += quant.quant_matmul(left, right, b_scale=scale, dtype=np.float16)
        high, low = np.vsplit(sums.astype(np.float32), 2)
        out: Array = (high * 16 + low + bias) * token_scale[:, None]
        return out.astype(dtype)
