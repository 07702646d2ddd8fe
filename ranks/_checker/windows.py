"""For one copy of a window: who last touched each element, and which have been written."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ranks._checker.order import Past, precedes
from ranks._region import Region
from ranks._sim.state import Copy, Operation


class _Access(NamedTuple):
    operation: Operation
    writes: bool
    columns: tuple[int, ...] | None  # a bit mask for each axis, or None for whole rows


class _History:
    """The accesses to a row that a later one could still race with. Rows share these."""

    __slots__ = ("accesses",)

    def __init__(self, accesses: list[_Access]) -> None:
        self.accesses = accesses


class Shadow:
    def __init__(self, copy: Copy) -> None:
        self._shape = copy.request.shape
        self.rows = self._shape[0]
        self._histories = np.full(self.rows, _History([]), object)
        self._whole_rows_written = np.full(self.rows, copy.request.fill is not None)
        self._elements_written: NDArray[np.bool_] | None = None

    def access(self, operation: Operation, past: Past) -> list[Operation]:
        """Records an access, and returns the earlier ones that it races with."""
        region = operation.region
        columns = None if self._is_whole_rows(region) else region.column_masks()
        new = _Access(operation, operation.verb != "load", columns)
        rivals: dict[Operation, None] = {}
        if region.block[0] == 1 and type(region.rows) is slice:  # the common case, made quick
            row = region.rows.start
            self._histories[row] = _extended(self._histories[row], new, past, rivals)
            return list(rivals)
        before = self._histories[region.rows].tolist()
        after = {
            history: _extended(history, new, past, rivals) for history in dict.fromkeys(before)
        }
        self._histories[region.rows] = (
            after[before[0]] if len(after) == 1 else [after[history] for history in before]
        )
        return list(rivals)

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
        for history in set(self._histories.tolist()):
            yield from (access.operation for access in history.accesses)

    def _is_whole_rows(self, region: Region) -> bool:
        return region.block[1:] == self._shape[1:]


def _extended(
    history: _History, new: _Access, past: Past, rivals: dict[Operation, None]
) -> _History:
    kept = []
    for old in history.accesses:
        if _overlap(old.columns, new.columns):
            ordered = precedes(old.operation, past)
            if not ordered and (old.writes or new.writes):
                rivals[old.operation] = None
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
