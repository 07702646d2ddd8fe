"""The device's 64-bit scale word: a float32 cut to 19 bits, and a 9-bit offset."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quant._arguments import typed_array
from quant._arrays import BFLOAT16, FLOAT32, UINT8, Array, DType, e8m0_as_bytes
from quant._matmul.core import OFFSET_RANGE

PACKED: DType = np.dtype(np.uint64)
_KEPT_BITS = np.uint32(0xFFFFE000)  # sign, exponent and ten bits of the fraction
_OFFSET_SHIFT = 37
_OFFSET_MASK = 0x1FF
_MARKER = 1 << 46


def pack_scale(
    scale: ArrayLike, *, offset: ArrayLike = 0, truncate: bool = True
) -> NDArray[np.uint64]:
    """Return the uint64 words, of `scale`'s shape, that `quant_matmul` takes as `b_scale`.

    Args:
        scale: float32 or bfloat16, or a Python number. Ten bits of its fraction are kept.
        offset: Added to an int8 result. One number, or one per scale; rounded with ties to even
            and clamped to -256..255.
        truncate: If false, round the scale to nearest with ties to even, and flush subnormals.
    """
    factor = scale_array("scale", scale).astype(np.float32)
    steps = np.asarray(offset)
    if steps.dtype.kind not in "iuf" and steps.dtype != BFLOAT16:
        raise ValueError(f"offset has dtype {steps.dtype}, but must be an integer or a float")
    if steps.shape not in ((), factor.shape):
        raise ValueError(
            f"offset has shape {steps.shape}, but must be one number or {factor.shape}, like scale"
        )
    steps = steps.astype(np.float64)
    if np.isnan(steps).any():
        raise ValueError("offset holds NaN, but must be a number")
    field = np.rint(steps).clip(*OFFSET_RANGE).astype(np.int64) & _OFFSET_MASK
    bits = cut(factor if truncate else _nudged_to_nearest(factor)).view(np.uint32)
    return np.asarray(bits | (field << _OFFSET_SHIFT) | _MARKER).astype(np.uint64)


def unpack_scale(words: Array) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The scale and the offset in each word."""
    field = (words >> _OFFSET_SHIFT).astype(np.int64) & _OFFSET_MASK
    offset = np.where(field > OFFSET_RANGE[1], field - (_OFFSET_MASK + 1), field)
    return cut(words.astype(np.uint32).view(np.float32)), offset


def cut(scale: Array) -> NDArray[np.float32]:
    """Truncate float32 toward zero, to what the word holds."""
    return np.asarray(scale.view(np.uint32) & _KEPT_BITS).view(np.float32)


def _nudged_to_nearest(scale: Array) -> Array:
    """Add just enough that `cut` then rounds to nearest, ties to even."""
    bits = scale.view(np.uint32).astype(np.int64)
    is_subnormal = (bits & 0x7F800000) == 0
    nudged = np.where(is_subnormal, bits & 0x80000000, bits + 0xFFF + ((bits >> 13) & 1))
    return np.where(np.isnan(scale), scale, nudged.astype(np.uint32).view(np.float32))


def scale_array(name: str, value: ArrayLike, *also: DType) -> Array:
    """A Python number counts as float32. An array must be float32, bfloat16 or one of `also`."""
    if type(value) is int and value >= _MARKER:
        raise ValueError(
            f"{name} is {value:#x}, which looks like a packed word; only b_scale takes one, as "
            f"np.uint64({value:#x}). For a factor, pass a float"
        )
    if type(value) in (int, float):
        with np.errstate(over="ignore"):
            return np.asarray(value, np.float32)
    array = e8m0_as_bytes(value) if UINT8 in also else np.asarray(value)
    fix = "convert factors to float32"
    if PACKED in also:
        fix += " and packed words to uint64"
    return typed_array(name, array, (FLOAT32, BFLOAT16, *also), fix)
