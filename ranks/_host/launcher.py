"""Whether a launcher started this process as a rank. Imports neither MPI nor NumPy.

A launcher's variables are handed down to every shell, subprocess and batch job below a rank, so
they prove nothing. They count only if the connection that they name is there, and is this
process's to use.
"""

import os
from dataclasses import dataclass
from itertools import islice, takewhile

from ranks._host import slurm
from ranks._host.processes import Process, has_hung_up, is_inherited_socket, is_served

MPICH = "MPICH"
OPEN_MPI = "Open MPI"
SLURM = "Slurm"
PMIX = "PMIx"

# The variable in which each family's mpiexec tells a process its rank.
RANK_VARIABLES = {MPICH: "PMI_RANK", OPEN_MPI: "OMPI_COMM_WORLD_RANK"}

IGNORE = "RANKS_IGNORE_LAUNCHER"
OR_IGNORE = f"or set {IGNORE}=1 to ignore the launcher"

_IDENTITY = ("PMI_FD", "PMI_RANK", "PMI_PORT", "PMI_ID", "PMIX_NAMESPACE", "PMIX_RANK")
_OF_A_JOB = (
    *("PMI_", "PMIX_", "PALS_", "MPI_LOCAL", "HYDI_", "PRTE_LAUNCHED"),
    *("OMPI_COMM_WORLD_", "OMPI_MCA_ess", "OMPI_MCA_orte_", "OMPI_MCA_initial_wdir"),
    *("SLURM_STEP", IGNORE),
)
_SETTINGS = ("PMIX_MCA_", "PMIX_PREFIX", "PMIX_INSTALL_PREFIX")


@dataclass(frozen=True)
class Launcher:
    """The launcher that started this process.

    Attributes:
        rank: This process's rank in the job.
        size: The number of processes in the job. It is 0 if the launcher tells only MPI, as a bare
            PMIx launcher and `mpiexec -pmi-port` do. `ranks.job_size()` always knows the number.
        name: The kind of launcher, which is "MPICH", "Open MPI", "Slurm" or "PMIx".
    """

    rank: int
    size: int
    name: str


def launcher() -> Launcher | None:
    """Returns the mpiexec, mpirun or srun that started this process, without starting MPI.

    The result is None if there is none, if this process has only inherited a launcher's variables,
    or if `RANKS_IGNORE_LAUNCHER=1` is set.
    """
    found = None if is_ignoring() else _connected() or _plain_step()
    if found is None or _is_below_a_rank() or (found.name == SLURM and slurm.is_in_session()):
        return None
    # With nobody else to wait for, a later program in a step of one task starts its own ranks.
    return None if found.size == 1 and connection_is_spent() else found


def unconnected_launcher() -> Launcher | None:
    """An mpiexec that names no connection, so that it can be neither confirmed nor ruled out."""
    return None if is_ignoring() or _names_a_connection() else _open_mpi() or _pmi()


def is_ignoring() -> bool:
    return os.environ.get(IGNORE, "") not in ("", "0")


def connection_is_spent() -> bool:
    """A PMI socket serves one program: the launcher closes it when that finalises MPI."""
    return _has_pmi_socket() and has_hung_up(_number("PMI_FD"))


def speaks_only_pmix() -> bool:
    return _has_pmix_server() and not (_has_pmi_socket() or _has_pmi_port() or _is_cray())


def local_ranks() -> int:
    """How many ranks the launcher put on this machine, or 0 if it does not say."""
    return _number("MPI_LOCALNRANKS") or _number("OMPI_COMM_WORLD_LOCAL_SIZE")


def outside_any_job() -> dict[str, str]:
    """The environment, without what would tie a new job's ranks to an old launcher."""
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_SETTINGS) or not name.startswith(_OF_A_JOB)
    }


def _connected() -> Launcher | None:
    if (found := _open_mpi()) and _has_pmix_server():
        return found
    if (found := _pmi()) and (_has_pmi_socket() or _is_cray()):
        return found
    if _has_pmi_port():
        return Launcher(_number("PMI_ID"), 0, MPICH)
    if "PMIX_RANK" not in os.environ or not _has_pmix_server():
        return None
    if os.environ.get("PMIX_NAMESPACE", "").startswith("slurm."):
        return Launcher(_number("PMIX_RANK"), _number("SLURM_STEP_NUM_TASKS"), SLURM)
    return Launcher(_number("PMIX_RANK"), 0, PMIX)


def _open_mpi() -> Launcher | None:
    size = _number("OMPI_COMM_WORLD_SIZE")
    return Launcher(_number(RANK_VARIABLES[OPEN_MPI]), size, OPEN_MPI) if size else None


def _pmi() -> Launcher | None:
    # srun speaks MPICH's protocol too, but only MPICH's launcher counts the local ranks.
    by_srun = _number("SLURM_STEP_NUM_TASKS") and not local_ranks()
    rank, size = _number(RANK_VARIABLES[MPICH]), _number("PMI_SIZE")
    return Launcher(rank, size, SLURM if by_srun else MPICH) if size else None


def _plain_step() -> Launcher | None:
    """`srun --mpi=none`, whose tasks only an MPI linked with Slurm's own library can join."""
    size = _number("SLURM_STEP_NUM_TASKS")
    if size > 1 and not _names_a_connection() and slurm.is_plain_task():
        return Launcher(_number("SLURM_PROCID"), size, SLURM)
    return None


def _names_a_connection() -> bool:
    return any(name in os.environ for name in ("PMI_FD", "PMI_PORT", "PMIX_RANK"))


def _has_pmi_socket() -> bool:
    return "PMI_FD" in os.environ and is_inherited_socket(_number("PMI_FD"))


def _has_pmi_port() -> bool:
    return "PMI_ID" in os.environ and is_served(os.environ.get("PMI_PORT", ""))


def _has_pmix_server() -> bool:
    addresses = {value for name, value in os.environ.items() if name.startswith("PMIX_SERVER_URI")}
    return any(map(is_served, addresses))


def _is_cray() -> bool:
    """Its connection cannot be looked at, so its variables are believed."""
    return "PALS_APID" in os.environ or "PMI_CONTROL_PORT" in os.environ


def _is_below_a_rank() -> bool:
    """Whether an ancestor with this very rank's connection has taken it for its own MPI."""
    own, descriptor = Process(os.getpid()), _number("PMI_FD")

    def is_same_rank(ancestor: Process) -> bool:
        theirs = ancestor.variables()
        same_socket = not _has_pmi_socket() or ancestor.file(descriptor) == own.file(descriptor)
        return same_socket and all(theirs.get(name) == os.environ.get(name) for name in _IDENTITY)

    same_rank = takewhile(is_same_rank, islice(own.lineage(), 1, None))
    return _names_a_connection() and any(ancestor.has_loaded_mpi4py() for ancestor in same_rank)


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0
