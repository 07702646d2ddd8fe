"""Cutting rows into the blocks that share a scale."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quant._arguments import typed_array
from quant._arrays import SIXTEEN_BIT, Array, round_up, row_blocks
from quant._casts import MAGNITUDE, widen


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


def largest_magnitudes(tile: Array, block: int) -> NDArray[np.float32]:
    """[rows, blocks], from a `padded` tile of 16-bit floats. NaN counts as the largest."""
    bits = block_maxima(tile.view(np.uint16) & MAGNITUDE, block)
    return widen(bits.view(tile.dtype)).reshape(len(tile), -1)


def block_maxima(sizes: Array, block: int) -> Array:
    """The maximum of each block of small unsigned integers, as a flat array.

    NumPy is slow along a short axis, and with a stride. So this halves the blocks while it can: it
    takes the maximum of the whole array and itself shifted by one, and a cast keeps every other.
    """
    sizes = sizes.ravel()
    while block % 2 == 0:
        pairs = np.empty_like(sizes)
        np.maximum(sizes[:-1], sizes[1:], out=pairs[:-1])
        sizes = pairs.view(f"<u{2 * sizes.itemsize}").astype(sizes.dtype)
        block //= 2
    return sizes if block == 1 else np.asarray(sizes.reshape(-1, block).max(axis=1))
