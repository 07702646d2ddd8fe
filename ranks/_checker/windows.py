"""For one copy of a window: who last touched each element, and which have been written."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranks._checker.event import Access, Context, Event
from ranks._checker.pasts import Past
from ranks._region import Region
from ranks._sim.operation import Buffer

_LONGEST_HISTORY = 32
_FEW_ROWS = 16  # for which a loop is quicker than NumPy

_Rivals = dict[Event, Access]


class _History:
    """The accesses to a row that a later one could still race with. Rows share these."""

    __slots__ = ("accesses",)

    def __init__(self, accesses: list[Access]) -> None:
        self.accesses = accesses

    def length(self) -> int:
        return len(self.accesses)


_UNTOUCHED = _History([])


class _MuchRead(_History):
    """A long history, and reads since that were compared only with its writes.

    Any number of copies or cores may read one row in no order, and each would scan all the others.
    The reads are a linked list, newest first, which is scanned once it is as long as the rest.
    """

    __slots__ = ("count", "earlier", "reads", "writes")

    def __init__(self, history: _History, read: Access) -> None:
        if isinstance(history, _MuchRead):
            self.earlier: list[Access] = history.earlier
            self.writes: list[Access] = history.writes
            self.reads: tuple[Access, Any] = read, history.reads
        else:
            self.earlier, self.reads = history.accesses, (read, None)
            self.writes = [each for each in self.earlier if each.writes]
        self.count = history.length() + 1

    def length(self) -> int:
        return self.count

    @property
    def accesses(self) -> list[Access]:  # type: ignore[override]
        reads, link = [], self.reads
        while link:
            read, link = link
            reads.append(read)
        return self.earlier + reads[::-1]


class _SplitRow:
    """A history for each element of a row, whose own would have grown too long to scan.

    Rows share these too. One changes in place, so it is copied if only some of its rows are meant.
    """

    def __init__(self, elements: NDArray[Any], rows: int) -> None:
        self.elements = elements
        self._rows = rows

    @classmethod
    def of(cls, history: _History, shape: tuple[int, ...], rows: int) -> "_SplitRow":
        elements = np.full(shape, _History([]), object)
        for access in history.accesses:
            whole = access.without_columns()
            _replace(elements, access.region.columns, partial(_appended, whole))
        return cls(elements, rows)

    def for_only(self, rows: int) -> "_SplitRow":
        if rows == self._rows:
            return self
        self._rows -= rows
        return _SplitRow(self.elements.copy(), rows)

    def extend(self, new: Access, past: Past, rivals: _Rivals) -> None:
        whole = new.without_columns()
        columns = new.region.columns
        _replace(self.elements, columns, lambda history, _: _extended(history, whole, past, rivals))


class Shadow:
    def __init__(self, buffer: Buffer) -> None:
        self._shape = buffer.shape
        self._row_size = math.prod(self._shape[1:])
        self.size = self._shape[0]  # about how many histories there are
        self._histories = np.full(self.size, _UNTOUCHED, object)
        self._whole_rows_written = np.full(self.size, buffer.request.fill is not None)
        self._elements_written: NDArray[np.bool_] | None = None

    def access(
        self, event: Event, context: Context, region: Region, writes: bool, past: Past
    ) -> tuple[Access, _Rivals]:
        """Records an access, and returns it with the earlier ones that it races with."""
        count = region.block[0]
        columns = None if region.size == count * self._row_size else region.column_masks()
        new = Access(event, context, region, writes, columns)
        rivals: _Rivals = {}
        rows, histories = region.rows, self._histories
        if count == 1 and type(rows) is slice:  # the common case, made quick
            row = rows.start
            if (history := histories[row]) is _UNTOUCHED:
                histories[row] = _History([new])
            else:
                histories[row] = self._after(new, past, rivals, history, 1)
        elif count <= _FEW_ROWS:
            self._access_a_few(new, past, rivals)
        else:
            distinct = rows if isinstance(rows, slice) or writes else np.unique(rows)
            _replace(histories, distinct, partial(self._after, new, past, rivals))
        return new, rivals

    def _access_a_few(self, new: Access, past: Past, rivals: _Rivals) -> None:
        rows, histories = new.region.rows, self._histories
        if isinstance(rows, slice):
            numbers: Sequence[int] = range(rows.start, rows.stop, rows.step)
            before = histories[rows].tolist()
        else:
            numbers = rows.tolist() if new.writes else sorted(set(rows.tolist()))
            before = [histories[row] for row in numbers]
        after = {}
        for position, history in enumerate(before):
            if history not in after:
                after[history] = self._after(new, past, rivals, history, before.count(history))
            histories[numbers[position]] = after[history]

    def _after(
        self, new: Access, past: Past, rivals: _Rivals, history: _History | _SplitRow, rows: int
    ) -> _History | _SplitRow:
        """What becomes of a history that `rows` of the accessed rows share."""
        if isinstance(history, _SplitRow):
            split = history.for_only(rows)
            split.extend(new, past, rivals)
        else:
            history = _extended(history, new, past, rivals)
            if not new.columns or history.length() <= _LONGEST_HISTORY:
                return history
            split = _SplitRow.of(history, self._shape[1:], rows)
        if split is not history:
            self.size += split.elements.size
        return split

    def mark_written(self, region: Region) -> None:
        rows, count = region.rows, region.block[0]
        if region.size == count * self._row_size:
            index = rows.start if type(rows) is slice and count == 1 else rows  # an int is quicker
            self._whole_rows_written[index] = True
        elif 0 in self._whole_rows_written[rows].tobytes():
            if self._elements_written is None:
                self._elements_written = np.zeros(self._shape, bool)
            self._elements_written[region.key] = True

    def unwritten_rows(self, region: Region) -> list[int]:
        written = self._whole_rows_written[region.rows]
        if 0 not in written.tobytes():  # quicker than NumPy's own `all`
            return []
        if self._elements_written is not None:
            written = written | self._elements_written[region.key].reshape(len(written), -1).all(1)
        return list(region.row_numbers()[~written].tolist())

    def remembered(self) -> Iterator[Event]:
        for row in set(self._histories.tolist()):
            for history in set(row.elements.flat) if type(row) is _SplitRow else (row,):
                yield from (access.event for access in history.accesses)


class Shadows(dict[Buffer, Shadow]):
    def __missing__(self, buffer: Buffer) -> Shadow:
        shadow = self[buffer] = Shadow(buffer)
        return shadow


def _replace(histories: NDArray[Any], key: Any, replacement: Callable[[Any, int], object]) -> None:
    """Replaces each of `histories[key]`, telling how many share it. They still do afterwards."""
    before = histories[key]
    flat = before.ravel().tolist()
    counts = dict.fromkeys(flat, 1)
    if len(counts) < len(flat):
        counts = {flat[0]: len(flat)} if len(counts) == 1 else Counter(flat)
    after = {history: replacement(history, count) for history, count in counts.items()}
    if len(after) == 1:
        histories[key] = after[flat[0]]
    else:
        replaced = np.fromiter(map(after.__getitem__, flat), object, len(flat))
        histories[key] = replaced.reshape(before.shape)


def _appended(access: Access, history: _History, _: int) -> _History:
    return _History([*history.accesses, access])


def _extended(history: _History, new: Access, past: Past, rivals: _Rivals) -> _History:
    operation = new.event.operation
    if (operation.sources or operation.launch) and not new.writes:
        is_long = history.length() > _LONGEST_HISTORY
        if is_long and (longer := _MuchRead(history, new)).count <= 2 * len(longer.earlier):
            _still_of_use(longer.writes, new, past, rivals)
            return longer
    kept = _still_of_use(history.accesses, new, past, rivals)
    kept.append(new)
    return _History(kept)


def _still_of_use(accesses: list[Access], new: Access, past: Past, rivals: _Rivals) -> list[Access]:
    """Those that `new` does not stand in for. Those that it races with are added to `rivals`."""
    kept = []
    for old in accesses:
        if old.columns is None or new.columns is None or _overlap(old.columns, new.columns):
            ordered = past >> old.event.bit & 1
            if not ordered and (old.writes or new.writes):
                if old.event.operation.call_id == new.event.operation.call_id != 0:
                    kept.append(old)  # the parts of one copy do not race with each other
                    continue
                rivals[old.event] = old
            if new.writes and old.writes and old.event.operation.does.lands_later:
                new.event.overwrites = True
            # Whatever would race with the old access will race with the new one.
            if (new.writes or (ordered and not old.writes)) and _covers(new.columns, old.columns):
                continue
        kept.append(old)
    return kept


def _overlap(left: tuple[int, ...], right: tuple[int, ...]) -> bool:
    return all(a & b for a, b in zip(left, right, strict=True))


def _covers(outer: tuple[int, ...] | None, inner: tuple[int, ...] | None) -> bool:
    if outer is None or inner is None:
        return outer is None
    return all(a & b == b for a, b in zip(outer, inner, strict=True))
