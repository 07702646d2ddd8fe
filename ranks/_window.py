"""Arrays that every rank can reach."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ranks._arguments import (
    Index,
    Positions,
    broadcast,
    flat_positions,
    positions,
    region,
    require_comparison,
    require_distinct,
    seconds,
    typed_data,
)
from ranks._backend import Allocation, Area, Array, Memory, Update
from ranks._findings import Timeout
from ranks._misuse import changed_on_loan
from ranks._place import Place, issue_copy, require_local
from ranks._region import Payload, Region
from ranks._scope import Scope
from ranks._signal import Signal
from ranks._threads import Pipe, Thread
from ranks._wording import numbered

_LINE_BYTES = 64
_LEAST_ALIGNED_BYTES = 1 << 16


class Window:
    """An array of which every rank has a copy that all can reach. `Rank.window` makes it.

    An `index` argument is an int, a slice or an integer array on the first axis, or a tuple of one
    of those followed by ints and slices. Negative positions are refused. Data is broadcast to the
    selected part. An array must have the window's dtype, because it is never cast.

    `Core.scratch` makes a window too, which only that core has and which has no peer.

    Attributes:
        name: The name that it was allocated with.
        shape: The shape of each rank's copy.
        dtype: The type of its elements.
    """

    def __init__(
        self, scope: Scope, request: Allocation, memory: Memory, owner: Thread | None = None
    ) -> None:
        self.name = request.name
        self.shape = request.shape
        self.dtype = request.dtype
        self._label = f"{request.kind} {self.name!r}"
        self._can_be_polled = bool(request.unit_bytes)
        self._opaque = request.opaque
        self._scope = scope
        self._rank = scope.backend.rank
        self._memory = memory
        self._owner = owner

    def __repr__(self) -> str:
        return f"Window({self.name!r}, {self.shape}, {self.dtype})"

    def at(self, index: Index, *, peer: int | None = None) -> Place:
        """Names part of a rank's copy, by default this one's, for `Rank.copy` or as put's data."""
        area = Area(
            self._memory, self._rank if peer is None else self._peer(peer), self._part(index)
        )
        return Place(self._scope.backend, self._label, self.dtype, area, self._owner)

    def read(self, index: Index, *, out: Array | None = None) -> Array:
        """Returns a copy of part of this rank's own window, in `out` if that is given."""
        return self._load(self._rank, self._part(index), out)

    @contextmanager
    def borrow(self, index: Index) -> Iterator[Array]:
        """Lends part of this rank's own window to a `with` block, without a copy if possible.

        This counts as a read that lasts until the block ends, so the rows must not change in that
        time. The array is read-only, and must not be used after the block.
        """
        part, rank = self._part(index), self._rank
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
        peer, part = self._peer(peer), self._part(index)
        self._scope.profile.bytes_got[peer] += part.size * self.dtype.itemsize
        return self._load(peer, part, out)

    def poll(self, index: Index) -> Array:
        """Loads part of this rank's own window atomically. The window needs `atomic_bytes`.

        A poll races with nothing. For each element it observes the last store to it, and so comes
        after that one unit of a put, and after all that precedes the unit.
        """
        part = self._polled_part("poll", index)
        return self._shaped(self._memory.poll(part) if part.size else None, part)

    def wait(self, index: Index, cmp: str, value: ArrayLike, timeout: float | None = None) -> Array:
        """Polls until all these elements compare true with `value`, and returns what it saw.

        `cmp` is as in `Signal.wait`.

        Raises:
            Timeout: `timeout` seconds have passed. It has then observed nothing.
        """
        part, limit = self._polled_part("wait", index), seconds(timeout)
        require_comparison(cmp)
        if self.dtype.names and cmp not in ("==", "!="):
            raise TypeError(f"cmp is {cmp!r}, but {self._label} holds records: use '==' or '!='")
        if isinstance(value, np.ndarray) and value.dtype.kind in "iu" and self.dtype.kind in "iu":
            # As in a signal's wait, any width will do if the values fit.
            value = typed_data(value.tolist(), self.dtype, self._label).reshape(value.shape)
        values = broadcast(typed_data(value, self.dtype, self._label), part.shape, self._label)
        if not part.size:
            return self._shaped(None, part)
        if (seen := self._memory.wait(part, cmp, values.reshape(part.block), limit)) is None:
            rows = numbered("row", part.row_numbers().tolist())
            raise Timeout(f"the wait for {rows} of {self._label} timed out after {limit:g} s")
        return self._shaped(seen, part)

    def write(self, index: Index, data: ArrayLike) -> None:
        """Stores `data` in this rank's own window, at once."""
        part, payload = self._outgoing(index, data, None)
        if part.size:
            self._memory.store(part, payload)

    def put(
        self,
        peer: int,
        index: Index,
        data: ArrayLike | Place,
        *,
        queue: int | Pipe = 0,
        take: Positions | None = None,
    ) -> None:
        """Issues a store to the peer's copy, which lands later.

        Args:
            peer: The rank to write to, which may be this one.
            index: The part of its copy to write. No row may be named twice.
            data: The values. The caller may change them as soon as the call returns. A `Place` on
                this rank is read only when the put lands, so it must stay as it is until then.
            queue: The queue that `Rank.fence` and `Rank.quiet` must name to cover this put.
            take: If it is given, `data[take]` is sent, without making that copy first.
        """
        self._put("put", peer, index, data, take, queue, None)

    def scatter(
        self, peers: Positions, rows: Positions, data: ArrayLike, *, queue: int | Pipe = 0
    ) -> None:
        """Issues a store of `data[i]` to row `rows[i]` of rank `peers[i]`, for every i.

        It means the same as one `put` to each of those ranks, and is faster on MPI.
        """
        self._require_peers()
        scope = self._scope
        group = "the team" if scope.team.number else "the job"
        targets, count = flat_positions(peers, scope.size, "peer", group)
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
        scope.queue(queue)
        members = scope.team.members
        ranks = np.array(members, np.intp)[targets] if scope.team.number else targets
        done = array.size and self._memory.scatter(ranks, numbers, array)
        for peer, sent in enumerate(np.bincount(targets).tolist()):
            if done and sent:
                scope.profile.bytes_put[members[peer]] += sent * array[0].nbytes
            elif sent:
                (chosen,) = np.nonzero(targets == peer)
                self.put(peer, numbers[chosen], array, queue=queue, take=chosen)

    def put_signal(
        self,
        peer: int,
        index: Index,
        data: ArrayLike | Place,
        signal: Signal,
        slot: Positions,
        value: ArrayLike | Place = 1,
        *,
        op: Literal["add", "set"] = "add",
        queue: int | Pipe = 0,
        take: Positions | None = None,
    ) -> None:
        """Issues a `put`, and an update of the peer's `signal` that lands after it.

        The update adds `value` to `slot`, or sets the slot to it if `op` is "set". It follows only
        this call's data: an earlier put may still land after it, unless a fence lies between.
        """
        if not isinstance(signal, Signal):
            raise TypeError(f"signal is {signal!r}: pass what rank.signal() returned")
        self._require_peers()
        if signal._scope is not self._scope:
            raise ValueError(
                f"{self._label} and {signal._label} belong to different teams, but a put_signal "
                "has one peer: allocate both from the same rank or team"
            )
        if op not in ("add", "set"):
            raise ValueError(f"op is {op!r}, but it must be 'add' or 'set'")
        update = signal._update(op, slot, value)
        self._put("put_signal", peer, index, data, take, queue, update)

    def _part(self, index: Index) -> Region:
        if self._owner:
            self._scope.backend.running.require_ownership(self._owner, self._label)
        return region(index, self.shape, self._label)

    def _peer(self, peer: int) -> int:
        if self._owner:
            self._require_peers()
        return self._scope.peer(peer)

    def _require_peers(self) -> None:
        if self._owner:
            raise ValueError(
                f"{self._label} has no peer, since only its core has it: name it with at(index), "
                "and move it to or from a window with rank.copy"
            )

    def _polled_part(self, call: str, index: Index) -> Region:
        if not self._can_be_polled:
            raise ValueError(
                f"{call} needs a window with atomic_bytes, but {self._label} has none: allocate "
                "it with rank.window(..., fill=, atomic_bytes=), or wait for a signal"
            )
        part, opaque = self._part(index), self._opaque
        if opaque is not None and np.broadcast_to(opaque, self.shape[1:])[part.columns].any():
            raise ValueError(
                f"{call} names elements of {self._label} that are opaque, but the program depends "
                "on them: leave them out of opaque="
            )
        return part

    def _shaped(self, block: Array | None, part: Region) -> Array:
        result = np.empty(part.shape, self.dtype) if block is None else block.reshape(part.shape)
        return result if part.shape else result[()]

    def _load(self, peer: int, part: Region, out: Array | None) -> Array:
        if out is not None and not (
            isinstance(out, np.ndarray) and (out.shape, out.dtype) == (part.shape, self.dtype)
        ):
            given = f"{out.dtype} {out.shape}" if isinstance(out, np.ndarray) else repr(out)
            raise ValueError(
                f"out is {given}, but that part of {self._label} is {self.dtype} {part.shape}"
            )
        if out is None and part.size and (block := self._memory.fetch(peer, part)) is not None:
            return self._shaped(block, part)
        in_place = out is not None and (out.flags.c_contiguous or part.shape == part.block)
        result = out if out is not None and in_place else _empty(part, self.dtype)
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
        part = self._part(index)
        if (
            take is None
            and type(part.rows) is slice
            and type(data) is np.ndarray
            and data.dtype is self.dtype
            and data.shape == part.shape
        ):  # the common case, made quick
            return part, Payload(data.reshape(part.block))
        require_distinct(part.rows, "row", self._label)
        if isinstance(data, (Place, Window)):
            raise TypeError(
                f"data is {data!r}, but it must be values: read() them first, or give a place "
                "from at() to put or rank.copy"
            )
        array = typed_data(data, self.dtype, self._label)
        if take is not None:
            rows, taken = positions(take, len(array) if array.ndim else 0, "row", "the data")
            if isinstance(rows, np.ndarray) and taken + array.shape[1:] == part.shape == part.block:
                return part, Payload(array, rows)
            array = array[rows].reshape(taken + array.shape[1:])
        return part, Payload(broadcast(array, part.shape, self._label).reshape(part.block))

    def _put(
        self,
        call: str,
        peer: int,
        index: Index,
        data: ArrayLike | Place,
        take: Positions | None,
        queue: int | Pipe,
        then: Update | None,
    ) -> None:
        scope = self._scope
        if isinstance(data, Place):
            require_local(scope.backend, data, "data")
            if take is not None:
                raise TypeError("take= needs an array as data: give the rows to at() instead")
            issue_copy(scope, call, self.at(index, peer=peer), [data], None, queue, then)
            return
        part, payload = self._outgoing(index, data, take)
        peer, queue = self._peer(peer), scope.queue(queue)
        if size := part.size:
            scope.profile.bytes_put[peer] += size * self.dtype.itemsize
            self._memory.put(peer, part, payload, queue, then)
        elif then:
            then.counters.update(peer, then, queue)


def _empty(part: Region, dtype: np.dtype[Any]) -> Array:
    """A large array begins on a cache line, as a window does. Rows are then copied faster."""
    if (size := part.size * dtype.itemsize) < _LEAST_ALIGNED_BYTES:
        return np.empty(part.shape, dtype)
    memory = np.empty(size + _LINE_BYTES, np.uint8)
    return np.ndarray(part.shape, dtype, memory, offset=-memory.ctypes.data % _LINE_BYTES)


def _read_only(rows: Array) -> Array:
    view = rows.view()
    view.flags.writeable = False
    return view
