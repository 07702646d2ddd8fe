"""Parts of a window, and copying rows in and out of them without large temporaries."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CHUNK_BYTES = 1 << 18  # small enough to stay in the L2 cache


class Region:
    """A validated index. Ints have become slices, so `array[region.key]` keeps every axis.

    Calls share regions, so none may be changed.

    Attributes:
        columns: One for each further axis, with start, stop and step filled in.
        block: The shape of `array[key]`.
        shape: The shape that the user's own index selects.
    """

    __slots__ = ("block", "columns", "key", "rows", "shape", "size")

    def __init__(
        self,
        rows: slice | NDArray[np.intp],
        columns: tuple[slice, ...],
        block: tuple[int, ...],
        shape: tuple[int, ...],
    ) -> None:
        self.rows = rows
        self.columns = columns
        self.block = block
        self.shape = shape
        self.key: tuple[Any, ...] = (rows, *columns)
        self.size = math.prod(block)

    @classmethod
    def of(cls, elements: NDArray[np.intp]) -> "Region":
        """These elements of an array with one axis."""
        return cls(elements, (), elements.shape, elements.shape)

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> "Region":
        rows, *columns = (slice(0, extent, 1) for extent in shape)
        return cls(rows, tuple(columns), shape, shape)

    def row_numbers(self) -> NDArray[np.intp]:
        rows = self.rows
        return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, slice) else rows

    def column_masks(self) -> tuple[int, ...]:
        """For each further axis, the positions in the region as the bits of an int."""
        return tuple(
            int(("0" * (part.step - 1) + "1") * length, 2) << part.start
            if part.step > 1 and length > 1
            else (1 << length) - 1 << part.start
            for part, length in zip(self.columns, self.block[1:], strict=True)
        )

    def copy_from(self, window: NDArray[Any], out: NDArray[Any]) -> None:
        """out[...] = window[key]"""
        if isinstance(self.rows, slice):
            out[...] = window[self.key]
        else:
            _gather(window[:, *self.columns], self.rows, out)


class Payload:
    """Data for a region: `data`, or `data[take]` if `take` is given. Its shape is the `block`."""

    __slots__ = ("data", "take")

    def __init__(self, data: NDArray[Any], take: NDArray[np.intp] | None = None) -> None:
        self.data = data
        self.take = take

    def snapshot(self) -> NDArray[Any]:
        """A C-ordered copy."""
        if self.take is None:
            return self.data.copy()
        return np.ascontiguousarray(self.data[self.take])

    def copy_to(self, window: NDArray[Any], region: Region) -> None:
        """window[region.key] = the data"""
        if self.take is None:
            window[region.key] = self.data
        elif isinstance(region.rows, slice):
            _gather(self.data, self.take, window[region.key])
        else:
            target = window[:, *region.columns]
            for chunk in _chunks(len(self.take), self.data[0].nbytes):
                target[region.rows[chunk]] = self.data[self.take[chunk]]


def _gather(source: NDArray[Any], rows: NDArray[np.intp], out: NDArray[Any]) -> None:
    if source.flags.c_contiguous and out.flags.c_contiguous:
        # The rows are known to be in range, and the default mode would copy twice.
        source.take(rows, axis=0, out=out, mode="clip")
    else:
        for chunk in _chunks(len(rows), out[0].nbytes):
            out[chunk] = source[rows[chunk]]


def _chunks(rows: int, row_bytes: int) -> list[slice]:
    step = max(1, _CHUNK_BYTES // row_bytes)
    return [slice(start, start + step) for start in range(0, rows, step)]
