"""Argument checks and row blocks, shared by the kernels."""

from collections.abc import Iterator, Sequence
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
SIXTEEN_BIT = (BFLOAT16, FLOAT16)
FLOATS = (*SIXTEEN_BIT, FLOAT32)

# A float32 block of this many elements stays in the L2 cache between passes.
CACHE_ELEMENTS = 1 << 17


def one_of(choices: Sequence[object]) -> str:
    """Spell out choices as 'a, b or c'."""
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


def typed_array(name: str, value: ArrayLike, allowed: Sequence[DType]) -> Array:
    """Return `value` as an array, refusing other dtypes: a silent cast would change the bits."""
    array = np.asarray(value)
    if array.dtype not in allowed:
        raise ValueError(
            f"{name} has dtype {array.dtype}, but must be {one_of(allowed)}; convert it with astype"
        )
    return array


def require_shape(name: str, array: Array, shape: tuple[int, ...], meaning: str) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but must be {shape}: {meaning}")


def integer_vector(name: str, value: ArrayLike) -> NDArray[np.int64]:
    array = np.asarray(value)
    # An empty list has no integer dtype of its own.
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(
            f"{name} is {array.dtype} of shape {array.shape}, but must hold one integer per group"
        )
    return array.astype(np.int64)


def as_rows(array: Array) -> Array:
    """Flatten the leading axes. Unlike reshape(-1, n), this works on empty arrays."""
    return array.reshape(prod(array.shape[:-1]), array.shape[-1])


def row_blocks(
    start: int, stop: int, width: int, elements: int = CACHE_ELEMENTS
) -> Iterator[slice]:
    """Cut rows start..stop, each `width` long, into blocks of about `elements` elements."""
    step = max(1, elements // max(1, width))
    for first in range(start, stop, step):
        yield slice(first, min(first + step, stop))


def whole_number(name: str, value: object, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} is {value!r}, but must be an integer, {least} or more")
    return int(value)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple
