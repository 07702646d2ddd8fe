"""One clock for all ranks: the monotonic clock of rank 0's machine."""

import time

from mpi4py import MPI

_ROUND_TRIPS = 16


def offset_seconds(comm: MPI.Intracomm) -> float:
    """What to add to `time.perf_counter()` here. Collective.

    A machine's processes share that clock. Between machines the error is at most half of the
    quickest round trip, plus any later drift.
    """
    machine = MPI.Intracomm(comm.Split_type(MPI.COMM_TYPE_SHARED, key=comm.rank))
    first_ranks = MPI.Intracomm(comm.Split(int(machine.rank > 0), key=comm.rank))
    offset = _offset_from_rank_zero(first_ranks) if machine.rank == 0 else 0.0
    offset = machine.bcast(offset)
    first_ranks.Free()
    machine.Free()
    return float(offset)


def _offset_from_rank_zero(first_ranks: MPI.Intracomm) -> float:
    if first_ranks.rank == 0:
        for peer in range(1, first_ranks.size):
            for _ in range(_ROUND_TRIPS):
                first_ranks.recv(source=peer)
                first_ranks.send(time.perf_counter(), peer)
        return 0.0
    trips = []
    for _ in range(_ROUND_TRIPS):
        sent = time.perf_counter()
        first_ranks.send(None, 0)
        theirs = first_ranks.recv(source=0)
        back = time.perf_counter()
        trips.append((back - sent, theirs - (sent + back) / 2))
    return float(min(trips)[1])
