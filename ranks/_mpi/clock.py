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
    leaders = MPI.Intracomm(comm.Split(int(machine.rank > 0), key=comm.rank))
    offset = _against_first(leaders) if machine.rank == 0 else 0.0
    offset = machine.bcast(offset)
    leaders.Free()
    machine.Free()
    return float(offset)


def _against_first(leaders: MPI.Intracomm) -> float:
    if leaders.rank == 0:
        for peer in range(1, leaders.size):
            for _ in range(_ROUND_TRIPS):
                leaders.recv(source=peer)
                leaders.send(time.perf_counter(), peer)
        return 0.0
    trips = []
    for _ in range(_ROUND_TRIPS):
        sent = time.perf_counter()
        leaders.send(None, 0)
        theirs = leaders.recv(source=0)
        back = time.perf_counter()
        trips.append((back - sent, theirs - (sent + back) / 2))
    return float(min(trips)[1])
