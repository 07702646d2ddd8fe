"""Stands between mpiexec and one rank: `python keeper.py FOLDER RANK_VARIABLE COMMAND...`.

A launcher does not say reliably which rank died first, or how, and it outlives a caller that
is killed. So the keeper notes its rank's death, and kills the rank once the caller lets go of
the lifeline, a file lock. It is run as a script and imports little, to start quickly.
"""

import contextlib
import fcntl
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

# Files in the job's folder.
LIFELINE = "lifeline"  # locked by the caller for as long as it wants the job
PRESENCE = "presence"  # locked by every keeper until its rank is gone
DEATHS = "deaths"  # a line "rank status" for each rank that ended before it had finished
FINISHED = "finished-{rank}"

_SEGMENTS = ("mpich_", "sm_segment.", "osc_")  # how the names of MPI's files in /dev/shm begin


def unlink_segments(pid: int, prefixes: tuple[str, ...]) -> None:
    """Removes the names of MPI's files that a process has mapped, which a kill would leave."""
    starts = tuple(f"/dev/shm/{prefix}" for prefix in prefixes)
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/maps").read_text(errors="replace").splitlines():
            path = line.split(maxsplit=5)[-1]
            if path.startswith(starts):
                Path(path).unlink(missing_ok=True)


def unlink_orphans(lifeline: int) -> None:
    """Removes MPI's files that are newer than the job, and that no process has open or mapped.

    A rank that dies in MPI_Init may leave a file that nobody else has mapped. The kernel grants
    a write lease only on a file that is not in use, so another job's files are safe.
    """
    if sys.platform != "linux":
        return
    job_began = os.fstat(lifeline).st_mtime_ns
    for path in Path("/dev/shm").glob("*"):
        if not path.name.startswith(_SEGMENTS):
            continue
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            status = path.lstat()
            if status.st_uid == os.geteuid() and status.st_ctime_ns >= job_began:
                file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
                stack.callback(os.close, file)
                # Whoever opens a leased file signals the holder, by default with a fatal SIGIO.
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                path.unlink()


def keep(folder: Path, rank: str, command: list[str]) -> None:
    with (folder / LIFELINE).open() as lifeline, (folder / PRESENCE).open() as presence:
        fcntl.flock(presence, fcntl.LOCK_SH)
        pid = os.posix_spawn(command[0], command, os.environ)
        abandoned, reaped = threading.Event(), threading.Event()

        def kill_when_abandoned() -> None:
            fcntl.flock(lifeline, fcntl.LOCK_SH)
            abandoned.set()
            if not reaped.is_set():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGSTOP)
                    unlink_segments(pid, _SEGMENTS)
                    os.kill(pid, signal.SIGKILL)

        threading.Thread(target=kill_when_abandoned, daemon=True).start()
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        reaped.set()
        if not abandoned.is_set() and not (folder / FINISHED.format(rank=rank)).exists():
            with (folder / DEATHS).open("a") as deaths:
                deaths.write(f"{rank} {status}\n")
            abandoned.wait()  # leaving now would make the launcher kill the other keepers
        if abandoned.is_set():
            unlink_orphans(lifeline.fileno())
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    keep(Path(sys.argv[1]), os.environ[sys.argv[2]], sys.argv[3:])
