"""Cutting rows into the blocks that share a scale."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from quant._arrays import SIXTEEN_BIT, Array, round_up, row_blocks, typed_array
from quant._casts import MAGNITUDE, Bits


def checked_input(x: ArrayLike) -> Array:
    x = typed_array("x", x, SIXTEEN_BIT)
    if x.ndim == 0:
        raise ValueError("x has shape (), but needs at least one axis; one value is x[None]")
    return x


def tiles(count: int, width: int, block: int, elements: int) -> Iterator[tuple[slice, slice]]:
    """Rows and columns of tiles of about this many elements, which split no block."""
    length = round_up(elements, block)
    for rows in row_blocks(0, count, round_up(width, block), elements):
        for columns in row_blocks(0, width, 1, length):
            yield rows, columns


def padded(tile: Array, multiple: int) -> Array:
    """Contiguous rows, filled up with +0 to a multiple of this length. May be `tile` itself."""
    count, width = tile.shape
    if width % multiple == 0:
        return np.ascontiguousarray(tile)
    out = np.zeros((count, round_up(width, multiple)), tile.dtype)
    out[:, :width] = tile
    return out


def block_maxima(bits: Bits, block: int) -> Bits:
    """The bits of each block's largest magnitude, as a flat array. NaN wins."""
    sizes: Array = bits.ravel() & MAGNITUDE
    # NumPy is slow along a short axis. So take the maximum of the whole array and itself shifted,
    # twice, which leaves that of four neighbours in the first, and keep every fourth.
    while block % 4 == 0:
        pairs = np.empty_like(sizes)
        np.maximum(sizes[:-1], sizes[1:], out=pairs[:-1])
        np.maximum(pairs[:-3], pairs[2:-1], out=sizes[:-3])
        sizes = sizes.view("<u8").astype(np.uint16)
        block //= 4
    if block == 2:
        return np.maximum(sizes[0::2], sizes[1::2])
    return sizes if block == 1 else np.asarray(sizes.reshape(-1, block).max(axis=1))
