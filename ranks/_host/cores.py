"""How many cores there are to share, and settings that share them. Imports no MPI or NumPy."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIPS = Path("/proc/self/cgroup")
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def usable_cores() -> int:
    """The cores that this process may run on, within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_quotas()])


def thread_share(processes: int) -> int | None:
    """Returns how many BLAS threads each of this many processes should use.

    The processes share the cores that this one may run on, within a container's quota. The result
    is None if the user has chosen a number, with `OMP_NUM_THREADS` or a similar variable.
    """
    if any(os.environ.get(name) for name in _THREAD_LIMITS):
        return None
    return max(1, usable_cores() // processes)


def thread_limits(ranks: int) -> dict[str, str]:
    """Variables that keep BLAS to one rank's share of the cores, unless the user has set one."""
    share = thread_share(ranks)
    return dict.fromkeys(_THREAD_LIMITS, str(share)) if share else {}


def yield_settings(ranks: int) -> dict[str, str]:
    """Variables that make MPI's own blocking calls give way when ranks outnumber cores."""
    if ranks <= usable_cores():
        return {}
    return {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OMPI_MCA_mpi_yield_when_idle": "1"}


def _quotas() -> Iterator[int]:
    """In whole cores, for this process's control group and each one above it."""
    memberships = _MEMBERSHIPS.read_text(errors="replace") if _MEMBERSHIPS.exists() else ""
    for line in memberships.splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # version 2
            root, files = _CGROUPS, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, files = _CGROUPS / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = PurePosixPath(group.lstrip("/"))
        for folder in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # no such file, or the quota is "max"
                text = " ".join((root / folder / file).read_text() for file in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)
