"""Refuses a run that this machine's memory cannot hold, before anything is allocated."""

import contextlib
import os
import re
from pathlib import Path

from moecomm._errors import InputError
from moecomm._experiment.experiment import Experiment
from moecomm._plan.memory import host_bytes
from moecomm._report.units import in_bytes


def require_room(experiment: Experiment, ranks_per_node: int | None) -> None:
    nodes = [rank // (ranks_per_node or experiment.ranks) for rank in range(experiment.ranks)]
    needed = host_bytes(
        experiment.model, experiment.spec, nodes, exchange_only=experiment.exchange_only
    )
    if needed.total > (free := free_memory()):
        weights_matter = needed.weights > needed.total - free
        raise InputError(
            f"this run needs about {needed.total:,} bytes ({in_bytes(needed.total)}, of which "
            f"{in_bytes(needed.windows)} are shared-memory windows), but {free:,} bytes "
            f"({in_bytes(free)}) are free: use fewer --tokens or ranks"
            f"{', --exchange-only' * weights_matter}, or moecomm plan"
        )


def free_memory() -> int:
    """What the machine has to spare, within a container's limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with contextlib.suppress(OSError):
        available = re.findall(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())
        limits += [1024 * int(kibibytes) for kibibytes in available]
    with contextlib.suppress(OSError, ValueError):  # no such file, or the limit is "max"
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)
