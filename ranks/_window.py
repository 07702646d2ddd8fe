"""Arrays that every rank can reach."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ranks._arguments import (
    Index,
    Positions,
    broadcast,
    flat_positions,
    peer_number,
    positions,
    region,
    require_distinct,
    typed_data,
    whole_number,
)
from ranks._backend import Allocation, Array, Backend, Update, changed_on_loan
from ranks._profile import Profile
from ranks._region import Payload, Region
from ranks._signal import Signal


class Window:
    """An array of which every rank has a copy that all can reach. `Rank.window` makes it.

    An `index` argument is an int, a slice or an integer array on the first axis, or a tuple of one
    of those followed by ints and slices. Negative positions are refused. Data is broadcast to the
    selected part. An array must have the window's dtype, because it is never cast.

    Attributes:
        name: The name that it was allocated with.
        shape: The shape of each rank's copy.
        dtype: The type of its elements.
    """

    def __init__(
        self, backend: Backend, request: Allocation, profiles: Mapping[str, Profile]
    ) -> None:
        self.name = request.name
        self.shape = request.shape
        self.dtype = request.dtype
        self._label = f"window {self.name!r}"
        self._backend = backend
        self._size = len(backend.nodes)
        self._profiles = profiles
        self._memory = backend.window(request)

    def __repr__(self) -> str:
        return f"Window({self.name!r}, {self.shape}, {self.dtype})"

    def read(self, index: Index, *, out: Array | None = None) -> Array:
        """Returns a copy of part of this rank's own window, in `out` if that is given."""
        return self._load(self._backend.rank, region(index, self.shape, self._label), out)

    @contextmanager
    def borrow(self, index: Index) -> Iterator[Array]:
        """Lends part of this rank's own window to a `with` block, without a copy if possible.

        This counts as a read that lasts until the block ends, so the rows must not change in that
        time. The array is read-only, and must not be used after the block.
        """
        part, rank = region(index, self.shape, self._label), self._backend.rank
        if (view := self._memory.view(part)) is not None:
            yield _read_only(view.reshape(part.shape))
            return
        rows = np.asarray(self._load(rank, part, None))
        loan = self._memory.lend(part, rows)
        try:
            yield _read_only(rows)
        except BaseException:
            loan.break_off()
            raise
        else:
            loan.cancel()
            # So that the checker sees the read last until here.
            if np.asarray(self._load(rank, part, None)).tobytes() != rows.tobytes():
                raise changed_on_loan(self.name)
        finally:
            rows.reshape(-1).view(np.uint8).fill(0xFF)  # so that a later use goes wrong

    def get(self, peer: int, index: Index, *, out: Array | None = None) -> Array:
        """Reads part of the peer's copy at once, and returns it, in `out` if that is given.

        A fence does not order this call after an earlier put. Call `quiet` for that.
        """
        peer = peer_number(peer, self._size)
        part = region(index, self.shape, self._label)
        self._profiles[self._backend.phase].bytes_got[peer] += part.size * self.dtype.itemsize
        return self._load(peer, part, out)

    def write(self, index: Index, data: ArrayLike) -> None:
        """Stores `data` in this rank's own window, at once."""
        part, payload = self._outgoing(index, data, None)
        if part.size:
            self._memory.store(part, payload)

    def put(
        self,
        peer: int,
        index: Index,
        data: ArrayLike,
        *,
        queue: int = 0,
        take: Positions | None = None,
    ) -> None:
        """Issues a store to the peer's copy, which lands later.

        Args:
            peer: The rank to write to, which may be this one.
            index: The part of its copy to write. No row may be named twice.
            data: The values. The caller may change them as soon as the call returns.
            queue: The queue that `Rank.fence` and `Rank.quiet` must name to cover this put.
            take: If it is given, `data[take]` is sent, without making that copy first.
        """
        self._put(peer, *self._outgoing(index, data, take), queue, None)

    def scatter(
        self, peers: Positions, rows: Positions, data: ArrayLike, *, queue: int = 0
    ) -> None:
        """Issues a store of `data[i]` to row `rows[i]` of rank `peers[i]`, for every i.

        It means the same as one `put` to each of those ranks, and is faster on MPI.
        """
        targets, count = flat_positions(peers, self._size, "peer", "the job")
        numbers, shape = flat_positions(rows, self.shape[0], "row", self._label)
        if len(count) != 1 or count != shape:
            raise ValueError(
                f"peers has shape {count} and rows {shape}: give one of each for every row of data"
            )
        array = typed_data(data, self.dtype, self._label)
        array = broadcast(array, (*count, *self.shape[1:]), self._label)
        places = np.sort(targets * self.shape[0] + numbers)
        repeated = places[1:][places[1:] == places[:-1]]
        if repeated.size:
            require_distinct(numbers[targets == repeated[0] // self.shape[0]], "row", self._label)
        whole_number("queue", queue)
        done = array.size and self._memory.scatter(targets, numbers, array)
        for peer, sent in enumerate(np.bincount(targets).tolist()):
            if done and sent:
                self._profiles[self._backend.phase].bytes_put[peer] += sent * array[0].nbytes
            elif sent:
                (chosen,) = np.nonzero(targets == peer)
                self.put(peer, numbers[chosen], array, queue=queue, take=chosen)

    def put_signal(
        self,
        peer: int,
        index: Index,
        data: ArrayLike,
        signal: Signal,
        slot: Positions,
        value: ArrayLike = 1,
        *,
        op: Literal["add", "set"] = "add",
        queue: int = 0,
        take: Positions | None = None,
    ) -> None:
        """Issues a `put`, and an update of the peer's `signal` that lands after it.

        The update adds `value` to `slot`, or sets the slot to it if `op` is "set". It follows only
        this call's data: an earlier put may still land after it, unless a fence lies between.
        """
        if not isinstance(signal, Signal):
            raise TypeError(f"signal is {signal!r}: pass what rank.signal() returned")
        if op not in ("add", "set"):
            raise ValueError(f"op is {op!r}, but it must be 'add' or 'set'")
        update = signal._update(op, slot, value)
        self._put(peer, *self._outgoing(index, data, take), queue, update)

    def _load(self, peer: int, part: Region, out: Array | None) -> Array:
        if out is not None and not (
            isinstance(out, np.ndarray) and (out.shape, out.dtype) == (part.shape, self.dtype)
        ):
            given = f"{out.dtype} {out.shape}" if isinstance(out, np.ndarray) else repr(out)
            raise ValueError(
                f"out is {given}, but that part of {self._label} is {self.dtype} {part.shape}"
            )
        in_place = out is not None and (out.flags.c_contiguous or part.shape == part.block)
        result = out if out is not None and in_place else np.empty(part.shape, self.dtype)
        if not result.flags.writeable:
            raise ValueError("out is read-only: pass an array that can be written")
        if part.size:
            self._memory.load(peer, part, result.reshape(part.block))
        if out is None:
            return result if part.shape else result[()]
        if not in_place:
            out[...] = result
        return out

    def _outgoing(
        self, index: Index, data: ArrayLike, take: Positions | None
    ) -> tuple[Region, Payload]:
        part = region(index, self.shape, self._label)
        require_distinct(part.rows, "row", self._label)
        array = typed_data(data, self.dtype, self._label)
        if take is not None:
            rows, taken = positions(take, len(array) if array.ndim else 0, "row", "the data")
            if isinstance(rows, np.ndarray) and taken + array.shape[1:] == part.shape == part.block:
                return part, Payload(array, rows)
            array = array[rows].reshape(taken + array.shape[1:])
        return part, Payload(broadcast(array, part.shape, self._label).reshape(part.block))

    def _put(
        self, peer: int, part: Region, payload: Payload, queue: int, then: Update | None
    ) -> None:
        peer, queue = peer_number(peer, self._size), whole_number("queue", queue)
        if size := part.size:
            self._profiles[self._backend.phase].bytes_put[peer] += size * self.dtype.itemsize
            self._memory.put(peer, part, payload, queue, then)
        elif then:
            then.counters.update(peer, then, queue)


def _read_only(rows: Array) -> Array:
    view = rows.view()
    view.flags.writeable = False
    return view
