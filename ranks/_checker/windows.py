"""For one copy of a window: who last touched each element, and which have been written."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ranks._checker.order import Past, precedes
from ranks._region import Region
from ranks._sim.state import Copy, Operation

_LONGEST_HISTORY = 32

_Rivals = dict[Operation, None]


class _Access(NamedTuple):
    operation: Operation
    writes: bool
    columns: tuple[int, ...] | None  # a bit mask for each axis, or None for whole rows


class _History:
    """The accesses to a row that a later one could still race with. Rows share these."""

    __slots__ = ("accesses",)

    def __init__(self, accesses: list[_Access]) -> None:
        self.accesses = accesses


class _SplitRow:
    """A history for each element of one row, whose own would have grown too long to scan."""

    def __init__(self, history: _History, shape: tuple[int, ...]) -> None:
        self.elements = np.full(shape, _History([]), object)
        for access in history.accesses:
            whole = access._replace(columns=None)
            columns = access.operation.region.columns
            _replace(self.elements, columns, partial(_appended, whole))

    def extend(self, new: _Access, past: Past, rivals: _Rivals) -> "_SplitRow":
        whole = new._replace(columns=None)
        columns = new.operation.region.columns
        _replace(self.elements, columns, lambda history: _extended(history, whole, past, rivals))
        return self


class Shadow:
    def __init__(self, copy: Copy) -> None:
        self._shape = copy.request.shape
        self.size = self._shape[0]  # how many histories there are
        self._histories = np.full(self.size, _History([]), object)
        self._whole_rows_written = np.full(self.size, copy.request.fill is not None)
        self._elements_written: NDArray[np.bool_] | None = None

    def access(self, operation: Operation, past: Past) -> list[Operation]:
        """Records an access, and returns the earlier ones that it races with."""
        region = operation.region
        columns = None if self._is_whole_rows(region) else region.column_masks()
        new = _Access(operation, operation.verb != "load", columns)
        rivals: _Rivals = {}
        if region.block[0] == 1 and type(region.rows) is slice:  # the common case, made quick
            row = region.rows.start
            self._histories[row] = _extended(self._histories[row], new, past, rivals)
        else:
            _replace(self._histories, region.rows, lambda each: _extended(each, new, past, rivals))
        if columns:
            self._split_if_long(region)
        return list(rivals)

    def _split_if_long(self, region: Region) -> None:
        """Rows that are split share nothing, so each must repay its own upkeep."""
        rows = region.row_numbers()
        first = self._histories[rows[0]]
        if type(first) is _History and len(first.accesses) > _LONGEST_HISTORY * len(rows):
            for row in rows:
                if type(history := self._histories[row]) is _History:
                    self._histories[row] = _SplitRow(history, self._shape[1:])
                    self.size += self._histories[row].elements.size

    def mark_written(self, region: Region) -> None:
        if self._is_whole_rows(region):
            self._whole_rows_written[region.rows] = True
        elif not self._whole_rows_written[region.rows].all():
            if self._elements_written is None:
                self._elements_written = np.zeros(self._shape, bool)
            self._elements_written[region.key] = True

    def unwritten_rows(self, region: Region) -> list[int]:
        written = self._whole_rows_written[region.rows]
        if np.count_nonzero(written) == len(written):
            return []
        if self._elements_written is not None:
            written = written | self._elements_written[region.key].reshape(len(written), -1).all(1)
        return list(region.row_numbers()[~written].tolist())

    def remembered(self) -> Iterator[Operation]:
        for row in set(self._histories.tolist()):
            for history in set(row.elements.flat) if type(row) is _SplitRow else (row,):
                yield from (access.operation for access in history.accesses)

    def _is_whole_rows(self, region: Region) -> bool:
        return region.block[1:] == self._shape[1:]


def _replace(histories: NDArray[Any], key: Any, replacement: Callable[[Any], object]) -> None:
    """Replaces each of `histories[key]`. Those that were shared stay shared."""
    before = histories[key]
    flat = before.ravel().tolist()
    after = {history: replacement(history) for history in dict.fromkeys(flat)}
    if len(after) == 1:
        histories[key] = after[flat[0]]
    else:
        histories[key] = np.array([after[history] for history in flat]).reshape(before.shape)


def _appended(access: _Access, history: _History) -> _History:
    return _History([*history.accesses, access])


def _extended(
    history: _History | _SplitRow, new: _Access, past: Past, rivals: _Rivals
) -> _History | _SplitRow:
    if isinstance(history, _SplitRow):
        return history.extend(new, past, rivals)
    kept = []
    for old in history.accesses:
        if _overlap(old.columns, new.columns):
            ordered = precedes(old.operation, past)
            if not ordered and (old.writes or new.writes):
                rivals[old.operation] = None
            if new.writes and old.operation.verb == "put":
                new.operation.overwrites = True
            # Whatever would race with the old access will race with the new one.
            if (new.writes or (ordered and not old.writes)) and _covers(new.columns, old.columns):
                continue
        kept.append(old)
    return _History([*kept, new])


def _overlap(left: tuple[int, ...] | None, right: tuple[int, ...] | None) -> bool:
    return left is None or right is None or all(a & b for a, b in zip(left, right, strict=True))


def _covers(outer: tuple[int, ...] | None, inner: tuple[int, ...] | None) -> bool:
    if outer is None or inner is None:
        return outer is None
    return all(a & b == b for a, b in zip(outer, inner, strict=True))
