"""Operations in flight, and the order in which the memory model lets them land."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

from ranks._sim.state import Operation

# Beyond this a rank stalls until its operations have landed, as a device's queue fills up.
_MOST_OPERATIONS = 20_000
_MOST_BYTES = 1 << 30


@dataclass(slots=True)
class _Batch:
    """What one rank issued to one peer, on one queue, between two fences."""

    fences_before: int
    unlanded: int = 0
    held: list[Operation] = field(default_factory=list)


class Outbox:
    """One rank's operations in flight."""

    def __init__(self) -> None:
        self._channels: defaultdict[tuple[int | None, int], deque[_Batch]] = defaultdict(deque)
        self._fences: defaultdict[int | None, int] = defaultdict(int)
        self._unlanded: defaultdict[int | None, int] = defaultdict(int)  # by queue; None counts all
        self._signals_behind: dict[Operation, list[Operation]] = {}
        self._bytes = 0

    def is_quiet(self, queue: int | None) -> bool:
        return not self._unlanded[queue]

    @property
    def is_full(self) -> bool:
        return self._unlanded[None] > _MOST_OPERATIONS or self._bytes > _MOST_BYTES

    def fence(self, queue: int) -> None:
        self._fences[queue] += 1

    def issue(self, operation: Operation) -> bool:
        """Takes an operation, and says whether it may land right away."""
        queue, fences = operation.queue, self._fences[operation.queue]
        self._count(operation, 1)
        batches = self._channels[queue, operation.peer]
        if not batches or batches[-1].fences_before != fences:
            batches.append(_Batch(fences))
        batches[-1].unlanded += 1
        if operation.carrier:
            self._signals_behind.setdefault(operation.carrier, []).append(operation)
        elif len(batches) > 1:
            batches[-1].held.append(operation)
        else:
            return True
        return False

    def land(self, operation: Operation) -> list[Operation]:
        """Forgets an operation, and returns those that it was holding back."""
        self._count(operation, -1)
        batches = self._channels[operation.queue, operation.peer]
        batches[0].unlanded -= 1
        if batches[0].unlanded:
            return self._signals_behind.pop(operation, [])
        batches.popleft()
        if batches:
            return batches[0].held
        del self._channels[operation.queue, operation.peer]
        return []

    def _count(self, operation: Operation, sign: int) -> None:
        self._unlanded[operation.queue] += sign
        self._unlanded[None] += sign
        if operation.data is not None:
            self._bytes += sign * operation.data.nbytes
