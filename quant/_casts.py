"""Casts by table look-up, several times as fast as `astype`. Tables are built on first use.

A table is indexed by the 16 bits of a bfloat16. A wider value gets there by rounding to odd: any
bit that is dropped sets the last bit that is kept. It then lies on the same side of every code
and every tie as before, so that the two roundings give the result of one.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from quant._arrays import BFLOAT16, FLOAT16, Array, DType
from quant._formats import FloatFormat, Format

Bits = NDArray[np.uint16]
Codes = NDArray[np.uint8]

MAGNITUDE = 0x7FFF  # all but the sign of a 16-bit float; as integers, these sort with NaN on top
_LOOK_UP_ELEMENTS = 1 << 15  # `take` widens its indices to 8 bytes, which should stay in the cache


def encode(values: NDArray[np.float64], element: FloatFormat, rounding: str) -> Codes:
    """The device's cast, a byte per element: it saturates, keeps the sign and turns NaN into 0."""
    sign_bit = 1 << (element.bits - 1)
    steps = element.values[:sign_bit]
    steps = steps[np.isfinite(steps)].astype(np.float64)
    size, negative = np.minimum(np.abs(values), element.highest), np.signbit(values)
    below = np.minimum(np.searchsorted(steps, size, side="right") - 1, len(steps) - 2)
    low, high = steps[below], steps[below + 1]
    middle = (low + high) / 2
    goes_up = {
        "rint": np.where(below % 2, size >= middle, size > middle),
        "round": size >= middle,
        "floor": np.where(negative, size > low, size == high),
    }[rounding]
    return np.where(np.isnan(values), 0, below + goes_up + sign_bit * negative).astype(np.uint8)


def nearest_codes(values: NDArray[np.float32], element: FloatFormat) -> Codes:
    """`encode` with ties to even, by table."""
    return look_up(code_table(element, "rint"), round_to_odd(values))


def saturate(values: NDArray[np.float32], element: Format) -> NDArray[np.float32]:
    """Clamp in place as the device's cast does: NaN becomes 0."""
    values[np.isnan(values)] = 0
    return np.clip(values, element.lowest, element.highest, out=values)


def look_up(table: Array, indices: Array) -> Array:
    """`table[indices]`, for indices that are all in range, as a new C-contiguous array."""
    out = np.empty(indices.shape, table.dtype)
    source, target = indices.ravel(), out.ravel()
    for start in range(0, len(source), _LOOK_UP_ELEMENTS):
        part = slice(start, start + _LOOK_UP_ELEMENTS)
        table.take(source[part], out=target[part], mode="wrap")  # "raise" would buffer `out`
    return out


@cache
def code_table(element: FloatFormat, rounding: str) -> Codes:
    """The code of every bfloat16."""
    with np.errstate(invalid="ignore"):
        return encode(_every_value(BFLOAT16).astype(np.float64), element, rounding)


def round_to_odd(values: NDArray[np.float32]) -> NDArray[np.uint32]:
    """The bfloat16 bits of each value, rounded to odd."""
    bits = values.view(np.uint32)
    kept: Array = bits & 0xFFFF
    kept += 0xFFFF  # carries into bit 16 unless the low half is zero
    kept |= bits
    kept >>= 16
    return kept


def bfloat16_bits(x: Array) -> Bits:
    """A 16-bit array as bfloat16 bits; float16 is rounded to odd."""
    bits = x.view(np.uint16)
    return bits if x.dtype == BFLOAT16 else look_up(_float16_rounded_to_odd(), bits)


def widen(x: Array) -> NDArray[np.float32]:
    """Return `x` as a new C-contiguous float32 array."""
    if x.dtype == FLOAT16:
        return look_up(_float16_values(), x.view(np.uint16))
    if x.dtype == BFLOAT16:
        bits = x.view(np.uint16).astype(np.uint32, order="C")
        bits <<= 16
        return bits.view(np.float32)
    return x.astype(np.float32, order="C")


@cache
def _float16_values() -> NDArray[np.float32]:
    with np.errstate(invalid="ignore"):
        return _every_value(FLOAT16).astype(np.float32)


@cache
def _float16_rounded_to_odd() -> Bits:
    return round_to_odd(_float16_values()).astype(np.uint16)


def _every_value(dtype: DType) -> Array:
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)
