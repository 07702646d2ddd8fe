"""Windows: shared memory within a node, and `Put` and `Get` over the same bytes between nodes."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
from mpi4py import MPI
from numpy.lib.stride_tricks import as_strided

from ranks._backend import Allocation, Array, Slots, Update
from ranks._findings import SetupError
from ranks._mpi.group import Group
from ranks._mpi.link import MpiLink
from ranks._mpi.segments import as_array, padded
from ranks._process.plain import PlainMemory
from ranks._region import Payload, Region
from ranks._threads import Queue

_MOST_BYTES_A_CALL = 1 << 30  # MPI counts in ints, which end at 2 GiB


class SharedMemory(PlainMemory):
    """Creation is collective, and a barrier must follow it."""

    _link: MpiLink

    def __init__(self, link: MpiLink, group: Group, request: Allocation) -> None:
        shared = MPI.Win.Allocate_shared(padded(request.nbytes), comm=group.node)
        self._shared = link.open(shared, data=True)
        self._views: dict[int, Array] = {
            peer: as_array(shared.Shared_query(local)[0], request)
            for local, peer in enumerate(group.neighbours)
        }
        super().__init__(link, self._views[link.rank], request.fill)
        self._targets = group.positions
        # A scatter's peers need no translation if the members are the job's first ranks.
        members = np.array(list(group.positions))
        self._members = members if members[-1] >= len(members) else None
        self._all_ranks = _stacked(list(self._views.values()), group.comm.size)
        self._remote = MPI.WIN_NULL
        if len(group.neighbours) < group.comm.size:
            self._remote = link.open(_expose(shared.tomemory(), group.comm), data=True)
        link.acquire()

    def view(self, region: Region) -> Array | None:
        view = super().view(region)
        if self._shared not in self._link.lent:
            self._link.lent.append(self._shared)
        return view

    def put(
        self, peer: int, region: Region, payload: Payload, queue: Queue, then: Update | None
    ) -> None:
        link = self._link
        link.require_running()
        if (view := self._views.get(peer)) is not None:
            payload.copy_to(view, region)
            self._note_access()
        else:
            data, target = _as_bytes(payload.snapshot()), self._targets[peer]
            self._transfer(self._remote.Put, data, target, region)
            if then is None:
                link.issued(self._remote, data, data.nbytes)
            else:
                self._remote.Flush(target)
        if then is not None:
            then.counters.update(peer, then, queue)

    def scatter(self, peers: Slots, rows: Slots, data: Array) -> bool:
        self._link.require_running()
        if self._all_ranks is None or not data.flags.c_contiguous:
            return False
        targets = peers if self._members is None else self._members.searchsorted(peers)
        self._all_ranks[targets, rows] = _as_bytes(data).reshape(len(rows), -1)
        self._note_access()
        return True

    def _read(self, peer: int, region: Region, out: Array) -> None:
        if (view := self._views.get(peer)) is not None:
            region.copy_from(view, out)
            self._note_access()
            return
        landing = out if out.flags.c_contiguous else np.empty(out.shape, out.dtype)
        self._transfer(self._remote.Get, _as_bytes(landing), self._targets[peer], region)
        self._remote.Flush(self._targets[peer])
        if landing is not out:
            out[...] = landing

    def _transfer(
        self, call: Callable[..., None], data: Array, target: int, region: Region
    ) -> None:
        """Issues a `Put` or `Get` between these bytes and the target's region."""
        start, itemsize = 0, self._own.itemsize
        for piece in _pieces(region, max(1, _MOST_BYTES_A_CALL // itemsize)):
            stop = start + piece.size * itemsize
            with _layout(self._own, piece) as layout:
                call((data[start:stop], MPI.BYTE), target, layout)
            start = stop

    def _note_access(self) -> None:
        if self._shared not in self._link.touched:
            self._link.touched.append(self._shared)


def _stacked(views: list[Array], size: int) -> Array | None:
    """Every member's copy as one array of bytes, [ranks, rows, bytes], if they lie evenly apart."""
    if len(views) < size or not views[0].size:
        return None
    gaps = set(np.diff([view.ctypes.data for view in views]).tolist()) or {0}
    if len(gaps) > 1:
        return None
    first = _as_bytes(views[0]).reshape(len(views[0]), -1)
    return as_strided(first, (size, *first.shape), (gaps.pop(), *first.strides))


def _expose(memory: MPI.buffer, comm: MPI.Intracomm) -> MPI.Win:
    try:
        return MPI.Win.Create(memory, comm=comm)
    except MPI.Exception as error:
        raise SetupError(
            f"this MPI cannot open a window between nodes ({str(error).splitlines()[0]}): "
            "enable a one-sided component (Open MPI: --mca osc), or run on one node"
        ) from error


def _as_bytes(array: Array) -> Array:
    """Bytes travel whatever the dtype: the buffer protocol does not know bfloat16."""
    return array.reshape(-1).view(np.uint8)


def _pieces(region: Region, most: int) -> Iterator[Region]:
    """Parts of at most this many elements, which follow each other in C order."""
    if region.size <= most:
        yield region
        return
    axis = next(axis for axis, length in enumerate(region.block) if length > 1)
    length = region.block[axis]
    for start, stop in ((0, length // 2), (length // 2, length)):
        key, block = list(region.key), list(region.block)
        key[axis], block[axis] = _part(key[axis], start, stop), stop - start
        yield from _pieces(Region(key[0], tuple(key[1:]), tuple(block), tuple(block)), most)


def _part(index: slice | Slots, start: int, stop: int) -> slice | Slots:
    if not isinstance(index, slice):
        return index[start:stop]
    part = range(index.start, index.stop, index.step or 1)[start:stop]
    return slice(part.start, part.stop, part.step)


@contextlib.contextmanager
def _layout(window: Array, region: Region) -> Iterator[tuple[int, int, MPI.Datatype]]:
    """A region's bytes as an MPI target: (offset, count, datatype), built from the last axis."""
    offset, count, datatype = 0, window.itemsize, MPI.BYTE
    with contextlib.ExitStack() as made:
        axes = zip(region.key, region.block, window.strides, strict=True)
        for index, length, stride in reversed(list(axes)):
            if isinstance(index, slice):
                offset += index.start * stride
                step = (index.step or 1) * stride
                if length == 1 or (datatype is MPI.BYTE and step == count):
                    count *= length
                    continue
                datatype = datatype.Create_hvector(length, count, step)
            else:
                datatype = datatype.Create_hindexed_block(count, (index * stride).tolist())
            made.callback(datatype.Free)
            count = 1
        yield offset, count, datatype if datatype is MPI.BYTE else datatype.Commit()
