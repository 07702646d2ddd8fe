"""Whether this machine can run MPI jobs, and what to change if not."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from ranks._findings import ProtocolError, SetupError
from ranks._host import shared_memory
from ranks._host.cores import usable_cores
from ranks._host.launcher import IGNORE, MPICH, is_ignoring, launcher
from ranks._host.library import Library, launcher_family, probe_library
from ranks._host.obstacle import Obstacle
from ranks._job import Job
from ranks._launch import launch
from ranks._rank import Rank

_COMFORTABLE_BYTES = 256 * shared_memory.MIB


@dataclass(frozen=True)
class Diagnosis:
    """One fact about this machine, as `diagnose` found it.

    Attributes:
        topic: What was looked at.
        ok: Whether jobs can run as far as this fact goes.
        detail: What was found.
        advice: What to change, or "" if nothing. A fact that is `ok` may still come with advice.
    """

    topic: str
    ok: bool
    detail: str
    advice: str = ""


def diagnose() -> list[Diagnosis]:
    """Looks at the MPI library, its launcher, shared memory and cores, and tries a small job."""
    try:
        library, version = probe_library()
    except Obstacle as error:
        return [_failed("MPI library", error), _shared_memory(MPICH), _cores()]
    return [
        Diagnosis("MPI library", True, f"{version} ({library.path})" if library.path else version),
        _launcher(library),
        _launcher_on_path(library),
        _shared_memory(library.family),
        _cores(),
        _trial(),
    ]


def _launcher(library: Library) -> Diagnosis:
    try:
        if started_by := launcher():
            library.require_launcher(started_by)
            return Diagnosis("launcher", True, f"started by {started_by.name}'s launcher")
        mpiexec = library.mpiexec()
    except Obstacle as error:
        return _failed("launcher", error)
    family = launcher_family(mpiexec)
    if family not in (None, library.family):
        detail = f"{mpiexec} is {family}'s, but the library is {library.family}"
        return Diagnosis("launcher", False, detail, "keep only one MPI in this environment")
    detail = f"{mpiexec}, since {IGNORE} is set" if is_ignoring() else str(mpiexec)
    return Diagnosis("launcher", True, detail)


def _launcher_on_path(library: Library) -> Diagnosis:
    """Never a failure: a run with no launcher does not look at PATH."""
    topic, found = "mpiexec on PATH", shutil.which("mpiexec")
    advice = f"to launch jobs yourself, use {library.launcher_to_use()}"
    if found is None:
        return Diagnosis(topic, True, "none; runs start their own", advice)
    family = launcher_family(Path(found))
    if family == library.family:
        return Diagnosis(topic, True, f"{found} matches the library")
    detail = f"{found} is {family or 'an unknown MPI'}'s and does not match the library"
    return Diagnosis(topic, True, detail, advice)


def _shared_memory(family: str) -> Diagnosis:
    free = shared_memory.free_bytes()
    if free is None:
        return Diagnosis(
            "shared memory", True, f"no {shared_memory.FOLDER}, so space is not checked"
        )
    detail = f"{shared_memory.amount(free)} free in {shared_memory.FOLDER}"
    advice = "enlarge it for real layers (in Docker, --shm-size=2g)"
    enough = free >= 2 * shared_memory.start_up_bytes(family)
    return Diagnosis("shared memory", enough, detail, advice if free < _COMFORTABLE_BYTES else "")


def _cores() -> Diagnosis:
    detail = f"{usable_cores()} usable; more ranks than that work, but their times include queueing"
    return Diagnosis("cores", True, detail)


def _trial() -> Diagnosis:
    start = time.perf_counter()
    try:
        size = launch.job_size() or 2
        received = launch.run(Job(_ring, size))
    except (SetupError, ProtocolError) as error:
        return Diagnosis("trial", False, str(error).splitlines()[0], "the sim backend needs no MPI")
    if received != [(rank - 1) % size for rank in range(size)]:
        return Diagnosis("trial", False, f"a ring delivered {received}", "try another MPI library")
    seconds = time.perf_counter() - start
    return Diagnosis("trial", True, f"{size} ranks exchanged data and signals in {seconds:.1f} s")


def _ring(rank: Rank) -> int:
    inbox, ready = rank.window("inbox", (1,), "int64"), rank.signal("ready", 1)
    inbox.put_signal((rank.id + 1) % rank.size, 0, rank.id, ready, 0)
    ready.wait(0, "==", 1)
    return int(inbox.read(0))


def _failed(topic: str, error: Obstacle) -> Diagnosis:
    return Diagnosis(topic, False, error.problem, error.fix)
