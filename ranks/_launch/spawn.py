"""Starts a job's own mpiexec, watches it, and leaves nothing behind however it ends."""

import codecs
import contextlib
import fcntl
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ranks._findings import Finding, ProtocolError, SetupError
from ranks._host import shared_memory
from ranks._host.cores import thread_limits, yield_settings
from ranks._host.launcher import OPEN_MPI, RANK_VARIABLES, outside_any_job
from ranks._host.library import Library
from ranks._job import Job
from ranks._launch import keeper, ucx
from ranks._launch.folder import LOG, STREAMS, Folder, temporary_folder
from ranks._launch.outcome import Outcome

_WORKER = Path(__file__).with_name("worker.py")
_TICK_SECONDS = 0.02
_PATIENCE_SECONDS = 3  # after an error, for ranks that are busy outside any operation
_EXIT_SECONDS = 1.5
_ENDINGS = (signal.SIGTERM, signal.SIGHUP)


def run(job: Job, library: Library) -> list[Outcome]:
    """Every rank's outcome; after an error, those of the ranks that ended in time."""
    shared_memory.require_enough_to_start(library.family, job.size)
    with _unwinding_on_termination(), temporary_folder() as folder:
        folder.write_job(job)
        with _relaying_output(folder) as relay, _running(library, job.size, folder) as mpiexec:
            _watch(mpiexec, folder, relay)
            outcomes = folder.read_outcomes()
            if len(outcomes) < job.size and not folder.any_raised():
                folder.require_disk_space()
                raise _breakdown(folder, mpiexec)
            return outcomes


def _watch(mpiexec: subprocess.Popen[bytes], folder: Folder, relay: Callable[[], None]) -> None:
    deadline = float("inf")
    while mpiexec.poll() is None and not folder.first_death() and time.monotonic() < deadline:
        relay()
        if folder.any_raised():
            deadline = min(deadline, time.monotonic() + _PATIENCE_SECONDS)
        time.sleep(_TICK_SECONDS)


def _breakdown(folder: Folder, mpiexec: subprocess.Popen[bytes]) -> Exception:
    if death := folder.first_death():
        what = f"rank {death[0]} {_ending(death[1])}"
    else:
        what = f"mpiexec {_ending(mpiexec.returncode)}"
    if folder.any_started():
        return ProtocolError([Finding("error", f"{what} before the program had finished")])
    lines = (folder.path / LOG).read_text(errors="replace").splitlines()
    said = " ".join(word for line in lines for word in line.strip("=- ").split())
    detail = f" ({said[-400:]})" if said else ""
    return SetupError(f"MPI did not start: {what}{detail}; check its installation and settings")


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"


def _command(library: Library, size: int, folder: Folder) -> list[str]:
    # The folder is local, so the ranks must be too, even inside a batch system's allocation.
    if library.family == OPEN_MPI:
        options = f"--allow-run-as-root --oversubscribe --bind-to none --host localhost:{size}"
    else:
        options = "-launcher fork -hosts localhost"
    rank_variable = RANK_VARIABLES[library.family]
    kept = [sys.executable, "-I", "-S", keeper.__file__, str(folder.path), rank_variable]
    worker = [sys.executable, "-P", str(_WORKER), str(folder.path)]
    return [str(library.mpiexec()), *options.split(), "-n", str(size), *kept, *worker]


@contextlib.contextmanager
def _running(library: Library, size: int, folder: Folder) -> Iterator[subprocess.Popen[bytes]]:
    # Open MPI's UCX component prints an error for each window where there is no such network.
    defaults = {"OMPI_MCA_osc": "^ucx", **ucx.CACHE_LIMITS, **yield_settings(size)}
    with (
        (folder.path / keeper.LIFELINE).open() as lifeline,
        (folder.path / keeper.PRESENCE).open() as presence,
        (folder.path / LOG).open("wb") as log,
    ):
        fcntl.flock(lifeline, fcntl.LOCK_EX)
        try:
            mpiexec = subprocess.Popen(
                _command(library, size, folder),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=defaults | outside_any_job() | thread_limits(size),
                start_new_session=True,  # Ctrl-C reaches only the caller, who ends the job
            )
        except OSError as error:
            raise SetupError(f"cannot run mpiexec ({error}): reinstall {library}") from error
        try:
            yield mpiexec
        finally:
            fcntl.flock(lifeline, fcntl.LOCK_UN)
            _await_exit(mpiexec, presence.fileno())
            keeper.unlink_orphans(lifeline.fileno())


def _await_exit(mpiexec: subprocess.Popen[bytes], presence: int) -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(presence, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(presence, fcntl.LOCK_UN)
            break
        time.sleep(_TICK_SECONDS)
    for insist in (mpiexec.terminate, mpiexec.kill):
        try:
            mpiexec.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            insist()
    mpiexec.wait()


@contextlib.contextmanager
def _relaying_output(folder: Folder) -> Iterator[Callable[[], None]]:
    """Yields a function that copies the ranks' prints to `sys`'s streams, as a notebook needs."""
    with contextlib.ExitStack() as stack:
        files = {name: stack.enter_context((folder.path / name).open("rb")) for name in STREAMS}
        decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in STREAMS}

        def relay() -> None:
            for name, file in files.items():
                text, stream = decoders[name].decode(file.read()), getattr(sys, name)
                if text and stream:
                    encoding = getattr(stream, "encoding", None) or "utf-8"
                    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
                    stream.flush()

        stack.callback(relay)
        yield relay


class _Terminated(BaseException):
    pass


@contextlib.contextmanager
def _unwinding_on_termination() -> Iterator[None]:
    """Puts off the default action of SIGTERM and SIGHUP until the job has been cleared away."""
    is_main = threading.current_thread() is threading.main_thread()
    ours = [number for number in _ENDINGS if is_main and signal.getsignal(number) == signal.SIG_DFL]
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        if not received:  # a second signal must not interrupt the clearing
            received.append(number)
            raise _Terminated

    try:
        for number in ours:
            signal.signal(number, unwind)
        yield
    finally:
        for number in ours:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
            raise SystemExit(128 + received[0])  # a container's first process survives the signal
