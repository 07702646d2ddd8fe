"""How much memory may still be allocated here."""

import contextlib
import os
import re
from pathlib import Path


def free_memory() -> int:
    """What the machine has to spare, within a container's limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with contextlib.suppress(OSError):
        available = re.findall(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())
        limits += [1024 * int(kibibytes) for kibibytes in available]
    with contextlib.suppress(OSError, ValueError):  # no such file, or the limit is "max"
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)
