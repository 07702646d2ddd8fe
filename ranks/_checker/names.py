"""How findings name operations, and the calls that would order them."""

from ranks._sim.operation import Operation
from ranks._threads import Pipe
from ranks._wording import thread_name


def actor(operation: Operation) -> str:
    return thread_name(operation.rank, operation.core)


def call(operation: Operation) -> str:
    """'put', or 'copy on MTE2'"""
    pipe = pipe_of(operation)
    return f"{operation.call} on {pipe.name}" if pipe else operation.call


def by(operation: Operation, detail: str = "") -> str:
    """'rank 0's put (ring.py:7)', or 'core 1's copy on MTE2 (rank 0, ring.py:7)'"""
    what = f"{call(operation)} {detail}".rstrip()
    if operation.core is None:
        return f"rank {operation.rank}'s {what} ({operation.site})"
    return f"core {operation.core}'s {what} (rank {operation.rank}, {operation.site})"


def pipe_of(operation: Operation) -> Pipe | None:
    queue = operation.queue
    return queue if operation.does.lands_later and isinstance(queue, Pipe) else None


def fence(operation: Operation) -> str:
    """The call that puts an operation before the next on its own queue."""
    if pipe := pipe_of(operation):
        return f"core.order({pipe.name}, {pipe.name})"
    return f"rank.fence({_queue(operation)})"


def quiet(operation: Operation) -> str:
    """The call that completes an operation."""
    if pipe := pipe_of(operation):
        return f"core.order({pipe.name}, core.scalar)"
    return f"rank.quiet({_queue(operation)})"


def unit(store: Operation) -> str:
    """The bytes of the unit that a store to a flat window lands in."""
    request = store.buffer.request
    assert request.unit_bytes
    offset = int(store.region.row_numbers()[0]) * request.dtype.itemsize
    start = offset - offset % request.unit_bytes
    return f"bytes {start} to {min(start + request.unit_bytes, request.nbytes) - 1}"


def _queue(operation: Operation) -> str:
    return f"queue={operation.queue}" if operation.queue else ""
