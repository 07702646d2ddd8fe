"""A float scale per block: DeepSeek's FP8 wire format, and the int8 of the device's combine."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quant._arguments import whole_number
from quant._arrays import CACHE_ELEMENTS, FLOAT32, Array, Rows, as_rows, ceil_div
from quant._blocks import checked_input, largest_magnitudes, padded, tiles
from quant._casts import nearest_codes, saturate, widen
from quant._formats import FP8_FORMATS, INT8, FloatFormat, format_among
from quant._quantized import Quantized

_SMALLEST_MAXIMUM = np.float32(1e-4)


def block_quant(
    x: ArrayLike, *, format: str = "e4m3", block: int = 128, round_scale: bool = False
) -> Quantized:
    """Quantise with a scale for every `block` elements of the last axis.

    The scales are [..., ceil(R / block)]: float32 for FP8, and of x's dtype for int8. A block that
    holds inf or NaN has that for its scale, and codes that are zeros. -0 stays -0 in FP8.

    Args:
        x: bfloat16 or float16 [..., R]. The last block may be short.
        format: "e4m3", "e5m2", or "int8", which the device's combine sends in blocks of 8.
        block: Elements per scale.
        round_scale: Round each scale up to a power of two. Only for FP8.
    """
    x = checked_input(x)
    element = format_among(format, (INT8, *FP8_FORMATS))
    block = whole_number("block", block, least=1)
    is_fp8 = isinstance(element, FloatFormat)
    if round_scale and not is_fp8:
        raise ValueError(
            f"round_scale is {round_scale!r}, but {format} has no rounded scales; "
            "leave it out, or choose e4m3 or e5m2"
        )
    codes = np.empty(x.shape, np.uint8)
    scale = np.empty((*x.shape[:-1], ceil_div(x.shape[-1], block)), FLOAT32 if is_fp8 else x.dtype)
    source = Rows(x)
    length = min(block, max(1, x.shape[-1]))

    with np.errstate(all="ignore"):
        for rows, columns in tiles(len(source), x.shape[-1], length, CACHE_ELEMENTS):
            tile = padded(source[rows, columns], length)
            largest = largest_magnitudes(tile, length)
            if isinstance(element, FloatFormat):
                found, steps = _to_fp8(widen(tile), largest, length, element, round_scale)
            else:
                found, steps = _to_int8(widen(tile), largest, length)
            as_rows(codes)[rows, columns] = found[:, : columns.stop - columns.start]
            blocks = slice(columns.start // length, ceil_div(columns.stop, length))
            as_rows(scale)[rows, blocks] = steps
    return Quantized(codes=codes, scale=scale, format=format, shape=x.shape, block=block)


def _to_fp8(
    values: NDArray[np.float32], largest: Array, block: int, element: FloatFormat, round_scale: bool
) -> tuple[Array, Array]:
    """The bytes and the scales of a tile. Overwrites `values`."""
    largest, top = np.maximum(largest, _SMALLEST_MAXIMUM), np.float32(element.highest)
    scale = _up_to_power_of_two(largest / top) if round_scale else largest / top
    multiplier = 1 / scale if round_scale else top / largest
    values *= multiplier.repeat(block, axis=1)
    return nearest_codes(values, element), scale


def _up_to_power_of_two(scale: Array) -> Array:
    fraction, exponent = np.frexp(scale)  # 0.5 <= fraction < 1, or it is inf or NaN
    return np.asarray(np.ldexp(np.ceil(2 * fraction), exponent - 1))


def _to_int8(values: NDArray[np.float32], largest: Array, block: int) -> tuple[Array, Array]:
    """The bytes of a tile, and its scales before they are rounded. Overwrites `values`."""
    scale = largest * np.float32(1 / INT8.highest)
    values /= scale.repeat(block, axis=1)
    # The device casts by way of float16, so it rounds twice.
    halves = widen(saturate(values, INT8).astype(np.float16))
    return np.rint(halves, out=halves).astype(np.int8).view(np.uint8), scale
