"""NVFP4: e2m1 codes, an e4m3 scale per 16 elements, and a float32 scale per row."""

import numpy as np
from numpy.typing import ArrayLike

from quant._arrays import Array, Rows, as_rows, ceil_div, row_blocks
from quant._blocks import checked_input, largest_magnitudes, padded
from quant._casts import Codes, nearest_codes, widen
from quant._formats import E2M1, E4M3, format_among
from quant._quantized import NVFP4_BLOCK, Quantized

_SMALLEST_BLOCK_SCALE = np.float32(2**-6)  # e4m3's smallest normal number


def nvfp4_quant(x: ArrayLike, *, format: str = "e2m1") -> Quantized:
    """Quantise to NVFP4, as torchao does when each row is a tensor of its own.

    The result has `codes` uint8 [..., R / 2], `scale` float8_e4m3fn [..., ceil(R / 16)] and
    `row_scale` float32 [...]. A row of zeros has row scale 0 and codes 0. One that holds inf or NaN
    has that for its row scale, and codes that are zeros. Everywhere else the sign survives.

    Args:
        x: bfloat16 or float16 [..., R], with an even R. The last block may be short.
        format: "e2m1", the only one. It is here so that every quantiser can be called alike.
    """
    x = checked_input(x)
    element = format_among(format, [E2M1])
    codes = np.empty(element.packed_shape(x.shape), np.uint8)
    scale = np.empty((*x.shape[:-1], ceil_div(x.shape[-1], NVFP4_BLOCK)), np.uint8)
    row_scale = np.zeros(x.shape[:-1], np.float32)
    source = Rows(x)

    with np.errstate(all="ignore"):
        for rows in row_blocks(0, len(source) if x.size else 0, x.shape[-1]):
            tile = padded(source[rows], NVFP4_BLOCK)
            found, as_rows(scale)[rows], row_scale.flat[rows] = _quantize(tile)
            as_rows(codes)[rows] = element.pack(found)[:, : codes.shape[-1]]
    return Quantized(
        codes=codes,
        scale=scale,
        row_scale=row_scale,
        format=format,
        shape=x.shape,
        block=NVFP4_BLOCK,
    )


def _quantize(tile: Array) -> tuple[Codes, Codes, Array]:
    """A byte per element, a byte per block and a float32 per row, from whole, padded rows."""
    largest = largest_magnitudes(tile, NVFP4_BLOCK)
    row_scale = largest.max(axis=1, keepdims=True) / np.float32(E4M3.highest * E2M1.highest)
    wanted = (largest / np.float32(E2M1.highest)) / row_scale
    # fmax also replaces the NaN that a row of zeros, inf or NaN gives.
    scale = nearest_codes(np.fmax(wanted, _SMALLEST_BLOCK_SCALE), E4M3)
    values = widen(tile)
    values *= ((1 / row_scale) / E4M3.decode(scale)).repeat(NVFP4_BLOCK, axis=1)
    return nearest_codes(values, E2M1), scale, row_scale[:, 0]
