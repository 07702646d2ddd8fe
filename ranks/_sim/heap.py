"""The windows and signals of all ranks."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from ranks._backend import Allocation, Team
from ranks._findings import SetupError
from ranks._sim.operation import Buffer, Slot


class Heap:
    """Slots come into being when they are first named."""

    def __init__(self) -> None:
        # What each rank brought to each collective call, until all are known to agree.
        self.requests: defaultdict[Hashable, dict[int, Allocation]] = defaultdict(dict)
        self.orders: defaultdict[Hashable, dict[int, tuple[int, ...]]] = defaultdict(dict)
        self.slots: defaultdict[tuple[Team, str], dict[tuple[int, int], Slot]] = defaultdict(dict)
        self._buffers: dict[tuple[Team, str], dict[int, Buffer]] = {}

    def every_slot(self) -> list[Slot]:
        return [slot for signal in self.slots.values() for slot in signal.values()]

    def release(self) -> None:
        """Frees the windows now, though findings and reference cycles still reach their buffers."""
        for buffers in self._buffers.values():
            for buffer in buffers.values():
                del buffer.array

    def forget_changes(self) -> None:
        """Only a deadlock's report needs them, and they form cycles that are slow to collect."""
        for slot in self.every_slot():
            slot.last_updates.clear()

    def buffers(self, team: Team, request: Allocation) -> dict[int, Buffer]:
        """By rank."""
        if (team, request.name) not in self._buffers:
            self._buffers[team, request.name] = self._new_buffers(request, team.members)
        return self._buffers[team, request.name]

    def _new_buffers(self, request: Allocation, ranks: tuple[int, ...]) -> dict[int, Buffer]:
        return new_buffers(request, ranks)


def new_buffers(request: Allocation, ranks: tuple[int, ...]) -> dict[int, Buffer]:
    try:
        arrays = {rank: np.zeros(request.shape, request.dtype) for rank in ranks}
    except (MemoryError, ValueError):
        raise too_large(request, len(ranks)) from None
    if request.fill is not None and any(request.fill.tobytes()):
        for array in arrays.values():
            array[...] = request.fill
    return {rank: Buffer(request, rank, array) for rank, array in arrays.items()}


def too_large(request: Allocation, ranks: int) -> SetupError:
    where = "" if request.kind == "scratch" else f" on {ranks} ranks"
    return SetupError(
        f"{request.kind} {request.name!r} needs {request.nbytes * ranks:,} bytes{where}, "
        "more than this machine can give: make it smaller"
    )
