"""The kernels' dtypes, and arrays read as blocks of rows."""

from collections.abc import Iterator
from math import prod
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
DType = np.dtype[Any]

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
UINT8: DType = np.dtype(np.uint8)
E8M0: DType = np.dtype(ml_dtypes.float8_e8m0fnu)
SIXTEEN_BIT = (BFLOAT16, FLOAT16)
FLOATS = (*SIXTEEN_BIT, FLOAT32)
FLOAT32_MAX = float(np.finfo(np.float32).max)

# A float32 block of this many elements stays in the L2 cache between passes.
CACHE_ELEMENTS = 1 << 17


def e8m0_as_bytes(scale: ArrayLike) -> Array:
    """An MX scale may come as its own float type, whose bytes are the ones wanted."""
    array = np.asarray(scale)
    return array.view(np.uint8) if array.dtype == E8M0 else array


def as_rows(array: Array) -> Array:
    """Flatten the leading axes of a contiguous array, which may be empty. For inputs: `Rows`."""
    return array.reshape(prod(array.shape[:-1]), array.shape[-1])


class Rows:
    """Reads an array as a matrix of its last axis, and copies no more than the rows asked for."""

    def __init__(self, array: Array) -> None:
        self.shape = prod(array.shape[:-1]), array.shape[-1]
        self.dtype = array.dtype
        try:
            self._array = np.reshape(array, self.shape, copy=False)
        except ValueError:  # the leading axes have no common stride, as in x[:, :500]
            self._array = array

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: slice | tuple[slice, slice]) -> Array:
        if self._array.ndim == 2:
            return self._array[index]
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        leading = np.unravel_index(np.arange(*rows.indices(len(self))), self._array.shape[:-1])
        return self._array[..., columns][leading]


def row_blocks(
    start: int, stop: int, width: int, elements: int = CACHE_ELEMENTS
) -> Iterator[slice]:
    """Cut rows start..stop, each `width` long, into blocks of about `elements` elements."""
    step = max(1, elements // max(1, width))
    for first in range(start, stop, step):
        yield slice(first, min(first + step, stop))


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple
