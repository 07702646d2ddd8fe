"""How much memory may still be allocated here."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

# For cgroups v2 and v1: the controller, the file with the limit, and the figures in memory.stat
# for what is in use and cannot be dropped.
_CGROUPS = (
    ("", "memory.max", "anon|shmem"),
    ("memory", "memory.limit_in_bytes", "total_rss|total_shmem"),
)


def free_memory(root: Path = Path("/")) -> int:
    """What the machine has to spare, within the limits of a container or a batch job."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    available = re.findall(r"MemAvailable:\s*(\d+) kB", _text(root / "proc/meminfo"))
    return min([installed, *(1024 * int(size) for size in available), *_left_in_cgroups(root)])


def _left_in_cgroups(root: Path) -> Iterator[int]:
    """A limit may be set on this process's own group, or on any above it."""
    memberships = dict(re.findall(r"^\d+:(.*?):/(.*)", _text(root / "proc/self/cgroup"), re.M))
    for controller, limit_file, in_use in _CGROUPS:
        own = Path(memberships.get(controller, ""))
        for group in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / controller / group
            if (limit := _text(folder / limit_file).strip()).isdigit():  # no limit is "max"
                used = re.findall(rf"^(?:{in_use}) (\d+)", _text(folder / "memory.stat"), re.M)
                yield max(0, int(limit) - sum(map(int, used)))


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
