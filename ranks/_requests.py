"""Checks the arguments of an allocation, and puts them in the form that backends take."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ranks._arguments import require_a_name, require_broadcast, typed_data, unit_bytes, whole_number
from ranks._backend import Allocation, Array


def window_request(
    kind: Literal["window", "scratch"],
    name: str,
    shape: int | Sequence[int],
    dtype: DTypeLike,
    fill: ArrayLike | None,
    atomic_bytes: int | None = None,
    opaque: ArrayLike = False,
) -> Allocation:
    require_a_name(kind, name)
    label = f"{kind} {name!r}"
    extents = shape if isinstance(shape, Sequence | np.ndarray) else (shape,)
    shape = tuple(whole_number(f"an axis of {label}", extent) for extent in extents)
    if not shape:
        raise ValueError(f"{label} has shape (), but it needs an axis of rows: use (1,)")
    element = np.dtype(dtype)
    if element.hasobject or not element.itemsize:
        raise TypeError(f"{label} has dtype {element}, but it must hold numbers of a fixed size")
    unit = unit_bytes("atomic_bytes", atomic_bytes, element, label)
    if fill is not None:
        fill = typed_data(fill, element, label).copy()
        require_broadcast(fill.shape, shape, label)
    elif unit:
        raise ValueError(
            f"{label} has atomic_bytes but no fill, so a poll could not tell new data from what "
            "was there: give fill= a value that the data never has"
        )
    return Allocation(kind, name, shape, element, fill, unit, _opaque(opaque, shape[1:], label))


def _opaque(given: ArrayLike, row: tuple[int, ...], label: str) -> Array | None:
    if given is False:
        return None
    mask = np.array(given)
    if mask.dtype != bool:
        raise TypeError(
            f"opaque of {label} is {given!r}, but it must be True, False or a mask of bools"
        )
    try:
        np.broadcast_to(mask, row)
    except ValueError:
        raise ValueError(
            f"opaque of {label} has shape {mask.shape}, but it must broadcast to one row, {row}"
        ) from None
    return mask if mask.any() else None


def signal_request(
    name: str, slots: int, dtype: DTypeLike, initial: ArrayLike, line_bytes: int | None
) -> Allocation:
    require_a_name("signal", name)
    label = f"signal {name!r}"
    shape = (whole_number(f"the number of slots of {label}", slots),)
    kind = np.dtype(dtype)
    if kind.kind not in "iu" or not kind.isnative:
        raise TypeError(f"{label} has dtype {kind}, but counters need an integer dtype")
    fill = typed_data(np.asarray(initial).tolist(), kind, label)
    require_broadcast(fill.shape, shape, label)
    line = unit_bytes("line_bytes", line_bytes, kind, label)
    return Allocation("signal", name, shape, kind, fill, line)
