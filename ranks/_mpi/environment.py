"""What the environment says about this process. Imports neither MPI nor NumPy."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

MPICH = "MPICH"
OPEN_MPI = "Open MPI"

_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


@dataclass(frozen=True)
class Launcher:
    """The launcher that started this process.

    Attributes:
        rank: This process's rank in the job.
        size: The number of processes in the job; 0 under a bare PMIx launcher, which does not say.
        name: "MPICH", "Open MPI", "Slurm" or "PMIx".
    """

    rank: int
    size: int
    name: str


def launcher() -> Launcher | None:
    """The mpiexec, mpirun or srun that started this process, or None. Does not start MPI."""
    if size := _number("OMPI_COMM_WORLD_SIZE"):
        return Launcher(_number("OMPI_COMM_WORLD_RANK"), size, OPEN_MPI)
    # A plain batch script has SLURM_NTASKS too; only srun makes a step.
    step_size = _number("SLURM_STEP_NUM_TASKS")
    if size := _number("PMI_SIZE"):
        # srun speaks MPICH's protocol too, but only MPICH's launcher counts the local ranks.
        by_srun = step_size and not local_ranks()
        return Launcher(_number("PMI_RANK"), size, "Slurm" if by_srun else MPICH)
    if step_size > 1:
        return Launcher(_number("SLURM_PROCID"), step_size, "Slurm")
    if "PMIX_RANK" in os.environ:
        return Launcher(_number("PMIX_RANK"), step_size, "PMIx")
    return None


def local_ranks() -> int:
    """How many ranks the launcher put on this machine, or 0 if it does not say."""
    return _number("MPI_LOCALNRANKS") or _number("OMPI_COMM_WORLD_LOCAL_SIZE")


def usable_cores() -> int:
    """The cores that this process may run on, within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores or 1, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):  # no such file, or the quota is "max"
        return cores or 1


def thread_limits(ranks: int) -> dict[str, str]:
    """Variables that keep BLAS to one rank's share of the cores, unless the user has set one."""
    if any(name in os.environ for name in _THREAD_LIMITS):
        return {}
    return dict.fromkeys(_THREAD_LIMITS, str(max(1, usable_cores() // ranks)))


def yield_settings(ranks: int) -> dict[str, str]:
    """Variables that make MPI's own blocking calls give way when ranks outnumber cores."""
    if ranks <= usable_cores():
        return {}
    return {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OMPI_MCA_mpi_yield_when_idle": "1"}


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0
