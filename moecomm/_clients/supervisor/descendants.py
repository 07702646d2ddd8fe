"""The processes that a command starts, however far down and in whichever session."""

import contextlib
import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_TO_OBEY = 1.0
_SECONDS_BETWEEN_CHECKS = 0.02
# These remove the semaphores and shared memory of the others, once those are gone.
_CLEANERS = b"multiprocessing.resource_tracker", b"torch_shm_manager"


class Descendants:
    """Making one starts the command."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        # Orphans become our children, and so stay in sight.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._not_the_commands = set(_children_by_parent().get(os.getpid(), ()))
        self.command = subprocess.Popen(command, env=environment, close_fds=False)

    def command_runs(self) -> bool:
        """Cheap enough to ask often: it reads /proc only to collect an orphan that has ended."""
        with contextlib.suppress(ChildProcessError):  # no child is left
            if os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                self._living()
        return self.command.poll() is None

    def end(self) -> None:
        for number, spares_cleaners in (
            (signal.SIGTERM, True),
            (signal.SIGKILL, True),
            (signal.SIGKILL, False),
        ):
            deadline, told = time.monotonic() + _SECONDS_TO_OBEY, set[int]()
            while self._any_left() and time.monotonic() < deadline:
                for pid in set(self._living()) - told:
                    told.add(pid)
                    if not (spares_cleaners and _is_cleaner(pid)):
                        with contextlib.suppress(ProcessLookupError, PermissionError):
                            os.kill(pid, number)
                time.sleep(_SECONDS_BETWEEN_CHECKS)

    def _living(self) -> list[int]:
        """Also collects the orphans that have ended."""
        children = _children_by_parent()
        orphans = set(children.get(os.getpid(), ())) - self._not_the_commands - {self.command.pid}
        found = [pid for pid in orphans if not os.waitpid(pid, os.WNOHANG)[0]]
        if self.command.poll() is None:
            found.append(self.command.pid)
        for pid in found:  # which grows meanwhile
            found.extend(children.pop(pid, ()))
        return found

    def _any_left(self) -> bool:
        """Twice, since a process that ends during one look hands us children that it hides."""
        return bool(self._living() or self._living())


def _children_by_parent() -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    for entry in Path("/proc").glob("[0-9]*"):
        if fields := _read(entry / "stat").rpartition(b")")[2].split():  # the name is free text
            children.setdefault(int(fields[1]), []).append(int(entry.name))
    return children


def _is_cleaner(pid: int) -> bool:
    title = _read(Path(f"/proc/{pid}/cmdline"))
    return any(name in title for name in _CLEANERS)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:  # the process has gone
        return b""
