"""Runs a job on MPI: in the user's launcher's processes, or in new ones."""

import contextlib
import copy
import dataclasses
import os
import sys
import traceback
from typing import Any

from ranks._findings import SetupError
from ranks._job import Job
from ranks._mpi import space, spawn
from ranks._mpi.environment import Launcher, launcher, local_ranks, yield_settings
from ranks._mpi.library import find_library
from ranks._mpi.outcome import Outcome, conclude


def run(job: Job) -> list[Any]:
    """Returns each rank's result, or raises ProtocolError or SetupError."""
    started_by = launcher()
    return conclude(_join(job, started_by) if started_by else spawn.run(job))


def _join(job: Job, started_by: Launcher) -> list[Outcome]:
    if "mpi4py.MPI" not in sys.modules:
        library = find_library()
        library.require_launcher(started_by)
        space.require_room_to_start(library.family, local_ranks(), starting=True)
        for name, value in yield_settings(local_ranks()).items():
            os.environ.setdefault(name, value)

    from ranks._mpi import session  # initialises MPI

    if any(frame.f_code is session.execute.__code__ for frame, _ in traceback.walk_stack(None)):
        raise SetupError('a rank cannot start an mpi run of its own: use backend="sim" inside it')
    with contextlib.suppress(TypeError, copy.Error):  # say, an open file: the rank shares it
        job = dataclasses.replace(job, args=copy.deepcopy(job.args))
    return session.join(job, started_by.size)
