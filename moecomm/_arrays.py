"""Array types and index arithmetic used throughout."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]


def block_sizes(total: int, parts: int) -> Ints:
    """Splits `total` as evenly as it goes, the first parts taking one more."""
    return np.array(total // parts + (np.arange(parts) < total % parts), np.int64)


def rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def distinct(values: Ints) -> Ints:
    """Each row's values in order, with -1 in place of repeats."""
    ordered = np.sort(values, axis=1)
    is_repeat = np.zeros(ordered.shape, bool)
    # Compared as one long row, which is several times as fast.
    np.equal(ordered.ravel()[1:], ordered.ravel()[:-1], out=is_repeat.reshape(-1)[1:])
    is_repeat[:, :1] = False
    ordered |= -is_repeat.view(np.int8)  # all bits set is -1
    return ordered


def starts_of(sizes: Ints) -> Ints:
    """Where each of consecutive blocks begins, along the last axis."""
    return np.asarray(np.cumsum(sizes, axis=-1) - sizes, np.int64)


def locate(position: int, sizes: Ints) -> tuple[int, int]:
    """Which of consecutive blocks holds `position`, and where in it."""
    block = int(np.searchsorted(np.cumsum(sizes), position, side="right"))
    return block, int(position - sizes[:block].sum())


def joined_ranges(starts: Ints, sizes: Ints) -> Ints:
    """range(start, start + size) for each block, concatenated."""
    return np.repeat(starts - starts_of(sizes), sizes) + np.arange(sizes.sum(), dtype=np.int64)


def row_bytes(array: Array) -> Bytes:
    """The bytes of an array, one row of them for each of its rows."""
    width = math.prod(array.shape[1:])
    return np.ascontiguousarray(array).reshape(len(array), width).view(np.uint8)
