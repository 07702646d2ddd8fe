"""DeepSeek's wire format: FP8 codes with a float32 scale per block."""

import numpy as np
from numpy.typing import ArrayLike

from quant._arrays import CACHE_ELEMENTS, Rows, as_rows, ceil_div, whole_number
from quant._blocks import block_maxima, checked_input, padded, tiles
from quant._casts import MAGNITUDE, nearest_codes, widen
from quant._formats import FP8_FORMATS, format_among
from quant._quantized import Quantized

_SMALLEST_MAXIMUM = np.float32(1e-4)


def block_quant(x: ArrayLike, *, format: str = "e4m3", block: int = 128) -> Quantized:
    """Quantise to FP8, with a float32 scale for every `block` elements of the last axis.

    A block that holds inf or NaN has that for its scale, and codes that are zeros. -0 stays -0.

    Args:
        x: bfloat16 or float16 [..., R]. The last block may be short.
        format: "e4m3" or "e5m2".
        block: Elements per scale.
    """
    x = checked_input(x)
    element = format_among(format, FP8_FORMATS)
    block = whole_number("block", block, least=1)
    codes = np.empty(x.shape, np.uint8)
    scale = np.empty((*x.shape[:-1], ceil_div(x.shape[-1], block)), np.float32)
    source, top = Rows(x), np.float32(element.highest)
    length = min(block, max(1, x.shape[-1]))

    with np.errstate(all="ignore"):
        for rows, columns in tiles(len(source), x.shape[-1], length, CACHE_ELEMENTS):
            tile = padded(source[rows, columns], length)
            largest = widen(block_maxima(tile.view(np.uint16) & MAGNITUDE, length).view(x.dtype))
            largest = np.maximum(largest, _SMALLEST_MAXIMUM).reshape(len(tile), -1)
            values = widen(tile)
            values *= (top / largest).repeat(length, axis=1)
            found = nearest_codes(values, element)
            as_rows(codes)[rows, columns] = found[:, : columns.stop - columns.start]
            blocks = slice(columns.start // length, ceil_div(columns.stop, length))
            as_rows(scale)[rows, blocks] = largest / top
    return Quantized(codes=codes, scale=scale, format=format, shape=x.shape, block=block)
