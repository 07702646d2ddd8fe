"""Checks what a program passes to an operation, and puts it in the form that backends take."""

import math
import operator
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranks._comparisons import COMPARISONS
from ranks._region import Region

Positions = int | np.integer[Any] | slice | range | list[int] | NDArray[np.integer[Any]]
Index = Positions | tuple[Positions, ...]

_LARGEST_AMOUNT = 1e100  # so that no quotient of two, and no sum of those, overflows
_FEW_POSITIONS = 64  # for which a set is quicker than NumPy's sort


def whole_number(what: str, value: Any, *, least: int = 0) -> int:
    if type(value) is not int:
        if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
            raise TypeError(f"{what} is {value!r}, but it must be an int")
        value = operator.index(value)
    if value < least:
        raise ValueError(f"{what} is {value}, but it must be at least {least}")
    return int(value)


def amount(what: str, value: Any, *, positive: bool = False) -> float:
    """A finite number that is not negative."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{what} is {value!r}, but it must be a number")
    # NumPy would cast the limits to a narrow float, in which they overflow.
    number: Any = value.item() if isinstance(value, np.generic) else value
    if not (number > 0 if positive else number >= 0) or number == math.inf:
        rule = "above 0" if positive else "at least 0"
        raise ValueError(f"{what} is {value}, but it must be a finite number that is {rule}")
    if not (least := 1 / _LARGEST_AMOUNT if positive else 0) <= number <= _LARGEST_AMOUNT:
        raise ValueError(f"{what} is {value}, but it must be from {least:g} to {_LARGEST_AMOUNT:g}")
    return float(value)


def peer_number(peer: Any, size: int) -> int:
    number = _integer("peer", peer)
    if not 0 <= number < size:
        raise IndexError(
            f"peer {number} is out of range: the ranks are 0 to {size - 1}, and nothing wraps "
            "(use % rank.size for a ring)"
        )
    return number


def seconds(timeout: Any) -> float | None:
    """A timeout, or None for none."""
    if timeout is None:
        return None
    if isinstance(timeout, bool) or not isinstance(timeout, Real):
        raise TypeError(f"timeout is {timeout!r}, but it must be a number of seconds, or None")
    if not float(timeout) >= 0:
        raise ValueError(f"timeout is {timeout}, but it must be at least 0 seconds, or None")
    return None if timeout == math.inf else float(timeout)


def require_a_name(kind: str, name: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a {kind} is named {name!r}, but a name must be a string")


def require_comparison(cmp: Any) -> None:
    if not isinstance(cmp, str) or cmp not in COMPARISONS:
        raise ValueError(f"cmp is {cmp!r}, but it must be one of {', '.join(COMPARISONS)}")


def unit_bytes(argument: str, value: Any, dtype: np.dtype[Any], owner: str) -> int | None:
    if value is None:
        return None
    size = whole_number(f"{argument} of {owner}", value, least=1)
    if size % dtype.itemsize:
        raise ValueError(
            f"{argument} of {owner} is {size}, but it must be a multiple of {dtype.itemsize}, "
            f"the size of one {dtype}"
        )
    return size


def region(index: Any, shape: tuple[int, ...], owner: str) -> Region:
    """The part of a window of `shape` that `index` selects."""
    if type(index) is int and 0 <= index < shape[0]:
        return _one_row(index, shape)
    if type(index) is slice:
        run = _full_slice(index, shape[0], "row", owner)
        return _whole_rows(run.start, run.stop, run.step, shape)
    if type(index) is np.ndarray and index.ndim == 1:
        row = shape[1:]
        rows, count = positions(index, shape[0], "row", owner)
        return Region(rows, _whole_axes(row), count + row, count + row)
    first, *rest = (index or (slice(None),)) if type(index) is tuple else (index,)
    if len(rest) >= len(shape):
        raise IndexError(f"{owner} has {len(shape)} axes, but the index {index!r} names more")
    rows, selected = positions(first, shape[0], "row", owner)
    block = [len(rows) if isinstance(rows, np.ndarray) else _length(rows)]
    columns = []
    for axis, extent in enumerate(shape[1:]):
        if axis < len(rest):
            part, kept = positions(rest[axis], extent, "column", owner)
            if not isinstance(part, slice):
                raise TypeError(
                    f"axis {axis + 1} of {owner} is indexed by an array: "
                    "only the first axis takes one, so use an int or a slice"
                )
        else:
            part, kept = slice(0, extent, 1), (extent,)
        columns.append(part)
        block.append(kept[0] if kept else 1)
        selected += kept
    return Region(rows, tuple(columns), tuple(block), selected)


def positions(
    index: Any, extent: int, noun: str, owner: str
) -> tuple[slice | NDArray[np.intp], tuple[int, ...]]:
    """Positions on one axis, as a full slice or a flat array, and the shape that they select."""
    if type(index) is int or isinstance(index, np.integer):
        number = int(index)
        if not 0 <= number < extent:
            raise _out_of_range(number, extent, noun, owner)
        return slice(number, number + 1, 1), ()
    if isinstance(index, slice):
        full = _full_slice(index, extent, noun, owner)
        return full, (_length(full),)
    array = np.asarray(index)
    if array.dtype.kind == "b":
        raise TypeError(f"{owner} was given a boolean index: use np.flatnonzero(mask) instead")
    is_empty_list = array.size == 0 and not isinstance(index, np.ndarray)
    if array.dtype.kind not in "iu" and not is_empty_list:
        given = f"an array of {array.dtype}" if isinstance(index, np.ndarray) else repr(index)
        raise TypeError(f"a {noun} of {owner} is an int, a slice or an integer array, not {given}")
    if array.ndim == 0:
        return positions(int(array), extent, noun, owner)
    flat = array.astype(np.intp).reshape(-1)
    unsigned = flat.view(np.uintp)  # so that the negative ones are out of range too
    if flat.size and unsigned.item(unsigned.argmax()) >= extent:  # quicker than `max`
        raise _out_of_range(array[(array < 0) | (array >= extent)][0], extent, noun, owner)
    return flat, array.shape


def flat_positions(
    index: Any, extent: int, noun: str, owner: str
) -> tuple[NDArray[np.intp], tuple[int, ...]]:
    """As `positions`, but always an array."""
    chosen, shape = positions(index, extent, noun, owner)
    if isinstance(chosen, slice):
        chosen = np.arange(chosen.start, chosen.stop, chosen.step)
    return chosen, shape


def require_distinct(numbers: slice | NDArray[np.intp], noun: str, owner: str) -> None:
    if isinstance(numbers, slice):
        return
    if len(numbers) <= _FEW_POSITIONS and len(set(numbers.tolist())) == len(numbers):
        return
    ordered = np.sort(numbers)
    repeated = ordered[1:] == ordered[:-1]
    if repeated.any():
        raise ValueError(
            f"{noun} {ordered[repeated.argmax()]} of {owner} is named twice, so its value "
            f"would be undefined: name each {noun} once"
        )


def typed_data(data: Any, dtype: np.dtype[Any], owner: str) -> NDArray[Any]:
    """`data` as an array of `dtype`. Only plain numbers are converted, and ints never change."""
    if isinstance(data, np.ndarray):
        if data.dtype != dtype:
            raise TypeError(
                f"{owner} holds {dtype}, but the data is {data.dtype}: "
                f"nothing is cast silently, so convert it with .astype"
            )
        return data
    if type(data) is int and data == 0 and dtype.kind in "iuf":  # the usual fill, made quick
        return np.zeros((), dtype)
    if isinstance(data, list | tuple) and any(isinstance(item, np.ndarray) for item in data):
        return np.array([typed_data(item, dtype, owner) for item in data])
    given = np.asarray(data)
    if given.dtype == dtype:
        return given
    if given.dtype.kind in "OSU" or (given.dtype.kind == "c" and dtype.kind != "c"):
        raise TypeError(f"{owner} holds {dtype}, but the data is {data!r}: pass numbers")
    with np.errstate(all="ignore"):
        converted = given.astype(dtype)
    if dtype.kind in "iub" and not np.array_equal(converted, given):
        raise ValueError(f"{owner} holds {dtype}, which cannot represent {data!r} exactly")
    return converted


def broadcast(data: NDArray[Any], shape: tuple[int, ...], owner: str) -> NDArray[Any]:
    if data.shape == shape:
        return data
    extra = data.ndim - len(shape)
    try:
        # As in NumPy's assignment, leading axes of length 1 may be dropped.
        return np.broadcast_to(data.reshape(data.shape[extra:]) if extra > 0 else data, shape)
    except ValueError:
        raise ValueError(
            f"data of shape {data.shape} does not broadcast to {shape}, "
            f"the part of {owner} that the index selects"
        ) from None


def require_broadcast(given: tuple[int, ...], shape: tuple[int, ...], owner: str) -> None:
    if given and given != shape:
        broadcast(np.broadcast_to(False, given), shape, owner)


def signal_values(value: Any, shape: tuple[int, ...], owner: str) -> NDArray[Any]:
    """One exact integer for each slot: int64, or Python ints if one does not fit."""
    if type(value) is int and -(2**63) <= value < 2**63:
        if not shape:
            return one_value(value)
        values = np.empty(shape, np.int64)
        values.fill(value)
        return values.reshape(-1)
    array = value if isinstance(value, np.ndarray) else np.array(value, dtype=object)
    if array.dtype == object or array.dtype == np.uint64:
        items = [int(item) if isinstance(item, np.bool_) else item for item in array.flat]
        if not all(isinstance(item, int | np.integer) for item in items):
            raise TypeError(f"{owner} counts in integers, but the value is {value!r}")
        fits = all(-(2**63) <= int(item) < 2**63 for item in items)
        array = np.array(list(map(int, items)), np.int64 if fits else object).reshape(array.shape)
    elif array.dtype.kind in "iub":
        array = array.astype(np.int64)
    else:
        raise TypeError(f"{owner} counts in integers, but the values are {array.dtype}")
    return broadcast(array, shape, owner).reshape(-1)


@lru_cache(maxsize=1024)
def one_value(value: int) -> NDArray[Any]:
    """An int64 array of one element, which calls share."""
    array = np.array((value,), np.int64)
    array.flags.writeable = False
    return array


@lru_cache(maxsize=1024)
def _one_row(number: int, shape: tuple[int, ...]) -> Region:
    row = shape[1:]
    return Region(slice(number, number + 1, 1), _whole_axes(row), (1, *row), row)


@lru_cache(maxsize=1024)
def _whole_rows(start: int, stop: int, step: int, shape: tuple[int, ...]) -> Region:
    rows = slice(start, stop, step)
    block = _length(rows), *shape[1:]
    return Region(rows, _whole_axes(shape[1:]), block, block)


@lru_cache(maxsize=1024)
def _whole_axes(shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(0, extent, 1) for extent in shape)


def _integer(what: str, value: Any) -> int:
    if type(value) is int:
        return value
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{what} is {value!r}, but it must be an int")
    return int(value)


def _full_slice(index: slice, extent: int, noun: str, owner: str) -> slice:
    start, stop = index.start, index.stop
    if type(start) is not int:
        start = 0 if start is None else _integer("a slice's start", start)
    if type(stop) is not int:
        stop = extent if stop is None else _integer("a slice's stop", stop)
    step = 1 if index.step is None else _integer("a slice's step", index.step)
    if step < 1:
        raise ValueError(f"a slice of {owner} has step {step}, but a step must be positive")
    if not (0 <= start <= extent and 0 <= stop <= extent):
        raise IndexError(
            f"{noun}s {start}:{stop} are out of range: {owner} has {extent}, "
            "and slices neither wrap nor clip"
        )
    return slice(start, stop if stop > start else start, step)


def _length(full: slice) -> int:
    return len(range(full.start, full.stop, full.step))


def _out_of_range(number: int, extent: int, noun: str, owner: str) -> IndexError:
    return IndexError(
        f"{noun} {number} is out of range: {owner} has {extent} {noun}s, "
        "counted from 0, and nothing wraps"
    )
