"""How many ranks a run uses: what was asked for, or what a launcher started."""

import ranks
from moecomm import _defaults as defaults
from moecomm._errors import InputError
from moecomm._units import counted

MOST_RANKS = 1024  # on one machine, as processes or simulated


def default_ranks(backend: str) -> int:
    return _started(backend) or defaults.RUN_RANKS


def require_ranks(size: int, backend: str) -> None:
    started = _started(backend)
    if started and backend == "mpi" and size != started:
        raise InputError(
            f"-n is {size}, but the launcher started {counted(started, 'rank')}: "
            "leave out -n, or set RANKS_IGNORE_LAUNCHER=1 to ignore the launcher"
        )
    if size > MOST_RANKS and size != started:
        raise InputError(
            f"-n is {size}, but one machine runs at most {MOST_RANKS} ranks: use fewer"
        )


def _started(backend: str) -> int | None:
    if backend == "mpi":
        return ranks.job_size()
    launcher = ranks.launcher()  # the simulator does not start MPI to ask
    return launcher.size if launcher else None
