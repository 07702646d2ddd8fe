"""Runs a job on MPI: in the user's launcher's processes, or in new ones."""

import contextlib
import copy
import dataclasses
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from ranks._findings import ProtocolError, SetupError
from ranks._host import shared_memory
from ranks._host.cores import yield_settings
from ranks._host.launcher import Launcher, launcher, local_ranks, unconnected_launcher
from ranks._host.library import find_library
from ranks._job import Job
from ranks._launch import spawn, ucx
from ranks._launch.outcome import Outcome, conclude
from ranks._trace import chrome
from ranks._trace.inferred import infer_arrows
from ranks._trace.timeline import Mark, Timeline


def run(job: Job, trace: str | os.PathLike[str] | None = None) -> list[Any]:
    """Returns each rank's result, or raises ProtocolError or SetupError."""
    started_by, path = launcher(), chrome.destination(trace)
    job = dataclasses.replace(job, traced=path is not None)
    if started_by and started_by.rank > 0:
        path = None
    outcomes: list[Outcome] = []
    try:
        outcomes = _join(job, started_by) if started_by else _start(job)
        results = conclude(outcomes)
    except ProtocolError as error:
        _write_trace(path, job, outcomes, [Mark(f.kind, f.message) for f in error.findings])
        raise
    _write_trace(path, job, outcomes, [])
    return results


def job_size() -> int | None:
    """Returns the number of processes in the launcher's job, or None if there is no launcher.

    If `Launcher.size` is 0 this starts MPI, so every process of the job must call it.
    """
    started_by = launcher()
    if started_by is None:
        return None
    if started_by.size:
        return started_by.size
    _prepare_to_join(started_by)

    from ranks._launch import session  # initialises MPI

    return session.world_size()


def _write_trace(path: Path | None, job: Job, outcomes: list[Outcome], marks: list[Mark]) -> None:
    if path:
        tracks = [outcome.track for outcome in outcomes if outcome.track]
        chrome.write(path, Timeline(job.name, job.size, "mpi", tracks, infer_arrows(tracks), marks))


def _start(job: Job) -> list[Outcome]:
    library = find_library()
    if doubtful := unconnected_launcher():
        library.require_launcher(doubtful)  # or each of its processes would start a whole job
    return spawn.run(job, library)


def _prepare_to_join(started_by: Launcher) -> None:
    if "mpi4py.MPI" not in sys.modules:
        library = find_library()
        library.require_launcher(started_by)
        shared_memory.require_enough_to_start(library.family, local_ranks(), starting=True)
        for name, value in (ucx.CACHE_LIMITS | yield_settings(local_ranks())).items():
            os.environ.setdefault(name, value)


def _join(job: Job, started_by: Launcher) -> list[Outcome]:
    _prepare_to_join(started_by)

    from ranks._launch import session  # initialises MPI

    if any(frame.f_code is session.execute.__code__ for frame, _ in traceback.walk_stack(None)):
        raise SetupError('a rank cannot start an mpi run of its own: use backend="sim" inside it')
    with contextlib.suppress(TypeError, copy.Error):  # say, an open file: the rank shares it
        job = dataclasses.replace(job, args=copy.deepcopy(job.args))
    return session.join(job, started_by.size)
