"""Runs a program on this process, as one rank of an MPI job."""

import dataclasses
import os
import time
from collections.abc import Callable

from mpi4py import MPI
from mpi4py.util import pkl5

from ranks._findings import SetupError
from ranks._host.launcher import OR_IGNORE
from ranks._job import Job
from ranks._launch import outcome
from ranks._launch.keeper import unlink_segments
from ranks._launch.outcome import Blocked, Outcome, Raised
from ranks._mpi import clock
from ranks._mpi.backend import MpiBackend
from ranks._rank import Rank
from ranks._trace.recorder import Recorder


def execute(job: Job, report: Callable[[Outcome], None]) -> None:
    """Reports this rank's outcome as soon as it is known, and returns once all ranks have one.

    A stuck rank reports again, when the others have said what they know.
    """
    backend = MpiBackend(MPI.COMM_WORLD, job.ranks_per_node)
    # Every rank has attached by now, and MPICH would leave these files behind after a kill.
    unlink_segments(os.getpid(), ("mpich_shm_",))
    recorder = _recorder(backend) if job.traced else None
    try:
        result = job.call(Rank(recorder or backend), job.args)
        backend.link.require_running()  # the program may have swallowed Stopped
        ended = outcome.of_result(backend.rank, result)
    except BaseException as error:
        if stopped := backend.link.stopped:
            ended = Blocked(backend.rank, str(stopped))
        else:
            ended = outcome.of_error(backend.rank, error)
    if isinstance(ended, Raised):
        backend.link.raise_alarm()
    if recorder:
        ended = dataclasses.replace(ended, track=recorder.track)
    report(ended)
    if (deadlock := backend.close()) and isinstance(ended, Blocked):
        report(dataclasses.replace(ended, message=deadlock))


def _recorder(backend: MpiBackend) -> Recorder:
    offset = clock.offset_seconds(backend.link.comm)
    return Recorder(backend, lambda: 1e6 * (time.perf_counter() + offset))


def world_size() -> int:
    if MPI.Is_finalized():
        raise SetupError("MPI has been finalised: call ranks.run before MPI.Finalize")
    if not MPI.Is_initialized():
        raise SetupError("mpi4py was told not to initialise MPI: call MPI.Init before ranks.run")
    return MPI.COMM_WORLD.size


def join(job: Job, launched: int) -> list[Outcome]:
    """Runs in a job of `launched` processes that the user started. Returns every rank's outcome."""
    size = world_size()
    if launched not in (0, size):
        unlink_segments(os.getpid(), ("sm_segment.",))  # Open MPI leaves it if it starts alone
        raise SetupError(
            f"the launcher started {launched} processes, but {MPI.get_vendor()[0]} sees {size}: "
            "use this library's own mpiexec, give srun its interface (--mpi=pmi2 for MPICH, "
            f"--mpi=pmix for Open MPI), {OR_IGNORE}"
        )
    if job.size != size:
        raise SetupError(
            f"the run asks for {job.size} ranks, but the launcher started {size}: "
            f"make the two equal, {OR_IGNORE}"
        )
    # One rank's wish is enough, so that `trace=path if rank == 0 else None` hangs nothing.
    job = dataclasses.replace(job, traced=any(MPI.COMM_WORLD.allgather(job.traced)))
    own: list[Outcome] = []
    execute(job, own.append)
    comm = MPI.COMM_WORLD.Dup()  # pkl5 has no 2 GB limit, but sends messages of its own
    try:
        return pkl5.Intracomm(comm).allgather(own[-1])
    finally:
        comm.Free()
