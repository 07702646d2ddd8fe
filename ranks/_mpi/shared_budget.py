"""Keeps count of a machine's shared memory, of which teams take their shares independently."""

import mmap

from ranks._backend import Allocation
from ranks._findings import SetupError
from ranks._host import shared_memory
from ranks._mpi.atomics import MpiAtomics
from ranks._mpi.group import Group
from ranks._mpi.segments import padded

_MOST_COUNTED = 1 << 50  # more than any machine has, so that no request overflows the count


class SharedBudget:
    """The count is one of the job's atomics, on the machine's first rank."""

    def __init__(self, rank: int, job: Group, atomics: MpiAtomics, slot: int) -> None:
        self._rank = rank
        self._counting_rank = job.on_machine[0]
        self._atomics = atomics
        self._slot = slot
        self._free_at_start = shared_memory.free_bytes()
        self._slack = len(job.on_machine) * shared_memory.SLACK_PER_RANK

    def reserve(self, group: Group, request: Allocation) -> SetupError | None:
        """Counts an allocation in, and gives the error if it does not fit. All members call it."""
        if not (needed := self._needed(group, request)):
            return None
        reserved = self._slack + self._count(needed)
        free = shared_memory.free_bytes()
        if free is None or self._free_at_start is None:
            return None
        # Pages are committed on first use, so earlier windows may not show in `free` yet.
        free = min(free + reserved, self._free_at_start)
        if (total := reserved + needed) <= free:
            return None
        ranks = len(group.on_machine)
        what = f"{request.kind} {request.name!r} on {ranks} ranks, with those before it,"
        return shared_memory.shortage(what, total, free, "use smaller windows or fewer ranks")

    def give_back(self, group: Group, request: Allocation) -> None:
        if needed := self._needed(group, request):
            self._count(-needed)

    def _count(self, nbytes: int) -> int:
        """Adds to the count, and gives what it was."""
        bounded = max(-_MOST_COUNTED, min(nbytes, _MOST_COUNTED))
        return self._atomics.fetch_add_one(self._counting_rank, self._slot, bounded)

    def _needed(self, group: Group, request: Allocation) -> int:
        """The first member on each machine answers for the others there."""
        if self._rank != group.on_machine[0]:
            return 0
        has_a_lock = request.kind == "window" and request.unit_bytes
        pages = 2 if has_a_lock else 1
        return len(group.on_machine) * (padded(request.nbytes) + pages * mmap.PAGESIZE)
