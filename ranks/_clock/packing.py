"""Windows as a timed run keeps them: on pages that are touched late, and without opaque bytes."""

import math

import numpy as np

from ranks._backend import Allocation, Array, Slots
from ranks._findings import SetupError
from ranks._region import Region
from ranks._sim.heap import Heap, too_large
from ranks._sim.operation import Buffer
from ranks._sim.pages import untouched

_NONE = np.empty(0, np.intp)


class Packing:
    """Lays the kept elements of all rows end to end, as the simulator does for a polled window."""

    def __init__(self, request: Allocation, opaque: Array | bool) -> None:
        self.kept = np.broadcast_to(np.logical_not(opaque), request.shape[1:])
        self.per_row = int(self.kept.sum())
        self.is_whole = self.per_row == self.kept.size
        self._places = (np.cumsum(self.kept) - 1).reshape(self.kept.shape)

    def part(self, region: Region) -> Region:
        """Where the kept elements of a region lie."""
        if not self.per_row:
            return Region.of(_NONE)
        places = np.reshape(self._places[region.columns], -1)[self.columns(region)]
        return Region.of((region.row_numbers()[:, None] * self.per_row + places).reshape(-1))

    def columns(self, region: Region) -> Slots:
        """Which elements are kept, of each of the region's rows laid flat."""
        return np.flatnonzero(self.kept[region.columns]) if self.per_row else _NONE

    def selection(self, region: Region) -> Slots:
        """Which are kept, of the whole region laid flat."""
        starts = np.arange(region.block[0]) * math.prod(region.block[1:])
        return (starts[:, None] + self.columns(region)).reshape(-1)

    def unpack(self, kept: Array, region: Region) -> Array:
        """The region's block, with zeros for what is not kept."""
        if self.is_whole:
            return kept.reshape(region.block)
        block = untouched(region.block, kept.dtype)
        if kept.size:
            block.reshape(-1)[self.selection(region)] = kept
        return block


class PackedBuffer(Buffer):
    def __init__(self, request: Allocation, rank: int, array: Array, packing: Packing) -> None:
        super().__init__(request, rank, array.reshape(-1))
        self.is_flat, self.packing = True, packing

    def rows_of(self, positions: Slots) -> list[int]:
        return list((positions // max(self.packing.per_row, 1)).tolist())


class TimedHeap(Heap):
    def __init__(self, drop_opaque: bool, max_filled_bytes: int | None) -> None:
        super().__init__()
        self.kept_bytes = self._filled_bytes = 0
        self._drop_opaque, self._max_filled_bytes = drop_opaque, max_filled_bytes

    def _new_buffers(self, request: Allocation, ranks: tuple[int, ...]) -> dict[int, Buffer]:
        try:
            buffers = self._allocate(request, ranks)
        except (MemoryError, ValueError):
            raise too_large(request, len(ranks)) from None
        self.kept_bytes += sum(buffer.array.nbytes for buffer in buffers.values())
        return buffers

    def _allocate(self, request: Allocation, ranks: tuple[int, ...]) -> dict[int, Buffer]:
        opaque = request.opaque if self._drop_opaque else None
        packing, shape = None, request.shape
        fill = request.fill if request.fill is not None and any(request.fill.tobytes()) else None
        if request.unit_bytes or opaque is not None:
            packing = Packing(request, False if opaque is None else opaque)
            shape = shape[0], packing.per_row
        if fill is not None:
            self._count_filled(request, len(ranks) * math.prod(shape) * request.dtype.itemsize)
            if packing:
                fill = np.broadcast_to(fill, request.shape)[:, packing.kept].reshape(shape)
        arrays = {rank: untouched(shape, request.dtype) for rank in ranks}
        if fill is not None:
            for array in arrays.values():
                array[...] = fill
        if packing:
            return {r: PackedBuffer(request, r, array, packing) for r, array in arrays.items()}
        return {rank: Buffer(request, rank, array) for rank, array in arrays.items()}

    def _count_filled(self, request: Allocation, size: int) -> None:
        """A fill other than zero writes every page at once."""
        total, most = self._filled_bytes + size, self._max_filled_bytes
        if most is not None and total > most:
            raise SetupError(
                f"with window {request.name!r}, fills would write {total:,} bytes on all ranks, "
                f"but there is room for {most:,}: make it smaller, fill it with zeros, or declare "
                "its payload opaque"
            )
        self._filled_bytes = total
