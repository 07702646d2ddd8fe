"""Names for memory, and the formulas that a copy computes from them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ranks._arguments import (
    broadcast,
    require_broadcast,
    require_distinct,
    signal_values,
    typed_data,
)
from ranks._backend import Area, Array, Backend, Cells, Formula, Update
from ranks._region import Region
from ranks._scope import Scope
from ranks._threads import Queue, Thread


class Place:
    """Names part of a window or a signal, and touches nothing. `at` makes it.

    Attributes:
        shape: The shape that its index selects.
        dtype: The type of its elements.
    """

    def __init__(
        self,
        backend: Backend,
        label: str,
        dtype: np.dtype[Any],
        where: Area | Cells,
        owner: Thread | None = None,
    ) -> None:
        self.shape = where.region.shape if isinstance(where, Area) else where.shape
        self.dtype = dtype
        self._backend = backend
        self._label = label
        self._where = where
        self._owner = owner

    def __repr__(self) -> str:
        return f"Place({self.shape} of {self._label} on rank {self._where.peer})"

    @property
    def _nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def _identity(self) -> object:
        """Equal for two places that name the same memory in the same way."""
        where = self._where
        if isinstance(where, Cells):
            return where.counters, where.peer, where.slots.tobytes(), self.shape
        rows = where.region.row_numbers().tobytes()
        return where.memory, where.peer, rows, where.region.columns, self.shape

    def _used_by(self, backend: Backend) -> Area | Cells:
        if backend is not self._backend:
            raise RuntimeError(f"{self!r} was made by another rank: let each rank call at() itself")
        if self._owner:
            backend.running.require_ownership(self._owner, self._label)
        return self._where


def issue_copy(
    scope: Scope,
    call: str,
    dst: Place,
    sources: Sequence[Any],
    via: Callable[..., Any] | None,
    queue: Queue,
    then: Update | None = None,
) -> None:
    """Checks and issues `dst = via(*sources)`. `call` is the user's name for it."""
    backend, queue = scope.backend, scope.queue(queue)
    if not isinstance(area := dst._used_by(backend), Area):
        raise TypeError(
            f"dst is in {dst._label}, but a signal can only be a source: update it with add or set"
        )
    require_distinct(area.region.rows, "row", dst._label)
    places = [dst, *(each for each in sources if isinstance(each, Place))]
    remote = [each for each in places if each._used_by(backend).peer != backend.rank]
    if len(remote) > 1:
        raise ValueError(
            f"{remote[0]!r} and {remote[1]!r} are both on other ranks, but at most one of a "
            "copy's places may be: go through a window or scratch on this rank"
        )
    data = _window_formula(backend, sources, via, dst.dtype, area.region, dst._label)
    if not area.region.size:
        if then:
            then.counters.update(area.peer, then, queue)
        return
    if remote and remote[0] is not dst:
        if isinstance(remote[0]._where, Area):
            scope.profile.bytes_got[remote[0]._where.peer] += remote[0]._nbytes
    elif remote or call != "copy":
        scope.profile.bytes_put[area.peer] += dst._nbytes
    area.memory.copy(call, area.peer, area.region, data, queue, then)


def _window_formula(
    backend: Backend,
    sources: Sequence[Any],
    via: Callable[..., Any] | None,
    dtype: np.dtype[Any],
    region: Region,
    label: str,
) -> Formula:
    """`via(*sources)`, or the one source, as data for `region` of a window of `dtype`."""
    taken = [
        each if isinstance(each, Place) else _taken(each, via, dtype, label) for each in sources
    ]
    if via is None:
        (source,) = taken
        if source.dtype != dtype:
            raise _wrong_dtype(f"the source, {source!r},", source.dtype, dtype, label)
        require_broadcast(source.shape, region.shape, label)

    def finish(*values: Array) -> Array:
        result = values[0] if via is None else via(*values)
        if isinstance(result, (np.ndarray, np.generic)) and result.dtype != dtype:
            raise _wrong_dtype("the result of via", result.dtype, dtype, label)
        if result is None:
            raise TypeError(f"via returned None, but it must return the data for {label}")
        data = broadcast(typed_data(result, dtype, label), region.shape, label)
        return data.reshape(region.block)

    return _formula(backend, taken, finish)


def signal_formula(backend: Backend, value: Place, shape: tuple[int, ...], label: str) -> Formula:
    """The contents of a place, as one value for each of a signal's slots."""
    require_local(backend, value, "value")
    if value.dtype.kind not in "iub":
        raise TypeError(
            f"{label} counts in integers, but {value._label} holds {value.dtype}: "
            "keep the value in an integer dtype"
        )
    require_broadcast(value.shape, shape, label)
    return _formula(backend, [value], lambda array: signal_values(array, shape, label))


def require_local(backend: Backend, place: Place, argument: str) -> None:
    if place._used_by(backend).peer != backend.rank:
        raise ValueError(
            f"{argument} is {place!r}, but it must be on this rank: fetch it with rank.copy first"
        )


def _taken(source: Any, via: object, dtype: np.dtype[Any], label: str) -> Array:
    """An array or a number, as it is now. `via` may take another dtype than it gives."""
    keeps_its_dtype = via is not None and isinstance(source, np.ndarray)
    try:
        return np.array(source if keeps_its_dtype else typed_data(source, dtype, label))
    except ValueError as error:
        if via is not None:
            error.add_note("a number gets the dtype of dst: give via an array to keep another")
        raise


def _formula(
    backend: Backend, sources: Sequence[Place | Array], finish: Callable[..., Array]
) -> Formula:
    wheres = [each._used_by(backend) for each in sources if isinstance(each, Place)]

    def evaluate(loaded: Sequence[Array]) -> Array:
        arrays = iter(loaded)

        def value_of(source: Place | Array) -> Array:
            if not isinstance(source, Place):
                return source.copy()
            return np.empty(source.shape, source.dtype) if 0 in source.shape else next(arrays)

        return finish(*map(value_of, sources))

    filled = [w for w in wheres if (w.region.size if isinstance(w, Area) else w.slots.size)]
    return Formula(tuple(filled), evaluate)


def _wrong_dtype(what: str, found: np.dtype[Any], dtype: np.dtype[Any], label: str) -> TypeError:
    return TypeError(
        f"{label} holds {dtype}, but {what} is {found}: nothing is cast silently, so convert "
        "it with .astype, in the via= of rank.copy"
    )
