"""The checks of arguments that the kernels share."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from quant._arrays import Array, DType


def one_of(choices: Sequence[object]) -> str:
    """Spell out choices as 'a, b or c'."""
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


def typed_array(
    name: str, value: ArrayLike, allowed: Sequence[DType], fix: str = "convert it with astype"
) -> Array:
    """Return `value` as an array, refusing other dtypes: a silent cast would change the bits."""
    array = np.asarray(value)
    if array.dtype not in allowed:
        raise ValueError(f"{name} has dtype {array.dtype}, but must be {one_of(allowed)}; {fix}")
    return array


def dtype_among(name: str, value: DTypeLike, allowed: Sequence[DType]) -> DType:
    try:
        chosen = np.dtype(value)
    except (TypeError, ValueError):
        raise ValueError(f"{name} is {value!r}, but must be {one_of(allowed)}") from None
    if chosen not in allowed:
        raise ValueError(f"{name} is {chosen}, but must be {one_of(allowed)}")
    return chosen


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


def whole_number(name: str, value: object, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} is {value!r}, but must be an integer, {least} or more")
    return int(value)
