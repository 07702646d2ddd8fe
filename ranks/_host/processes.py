"""What the system says about this process's ancestors and sockets. Nothing here connects."""

import os
import select
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_PROC = Path("/proc")
_LISTENING = "0A"  # a state in /proc/net/tcp


@dataclass(frozen=True)
class Process:
    """Where /proc is absent or closed to us, every answer is empty."""

    pid: int

    def lineage(self) -> Iterator["Process"]:
        """This process, its parent, and so on."""
        process: Process | None = self
        while process:
            yield process
            process = process.parent()

    def parent(self) -> "Process | None":
        fields = self._read("stat").rpartition(")")[2].split()  # after the name, which is free text
        return Process(int(fields[1])) if fields and fields[1] != "0" else None

    def title(self) -> str:
        return self._read("cmdline").replace("\0", " ").strip()

    def variables(self) -> dict[str, str]:
        """Its environment when it started."""
        entries = (entry.partition("=") for entry in self._read("environ").split("\0"))
        return {name: value for name, _, value in entries}

    def has_loaded_mpi4py(self) -> bool:
        return "/mpi4py/MPI." in self._read("maps")

    def runs_python(self) -> bool:
        return Path(os.path.realpath(self._entry("exe"))).name.startswith("python")

    def file(self, descriptor: int) -> str | None:
        """What a descriptor is open on: a path, or the like of "socket:[123]"."""
        try:
            return str(self._entry(f"fd/{descriptor}").readlink())
        except OSError:
            return None

    def _entry(self, name: str) -> Path:
        return _PROC / str(self.pid) / name

    def _read(self, name: str) -> str:
        try:
            return os.fsdecode(self._entry(name).read_bytes())
        except OSError:
            return ""


def is_inherited_socket(descriptor: int) -> bool:
    """A socket that Python opened under the same number would not be inheritable."""
    try:
        return stat.S_ISSOCK(os.fstat(descriptor).st_mode) and os.get_inheritable(descriptor)
    except (OSError, OverflowError):
        return False


def has_hung_up(descriptor: int) -> bool:
    poller = select.poll()
    poller.register(descriptor, getattr(select, "POLLRDHUP", select.POLLHUP))
    return bool(poller.poll(0))


def is_served(address: str) -> bool:
    """Whether something on this machine listens at "...:port". True where that cannot be told."""
    port = address.rpartition(":")[2]
    tables = [path for path in (_PROC / "net/tcp", _PROC / "net/tcp6") if path.exists()]
    if not (port.isdecimal() and tables):
        return bool(address)
    rows = (line.split() for table in tables for line in table.read_text().splitlines())
    return any(row[1].endswith(f":{int(port):04X}") and row[3] == _LISTENING for row in rows)
