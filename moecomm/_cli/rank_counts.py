"""How many ranks `moecomm run` uses: what -n asks for, or what a launcher started."""

from argparse import Namespace

import ranks
from moecomm._errors import InputError
from moecomm._units import counted

_DEFAULT_RANKS = 4
_MOST_RANKS = 1024


def rank_counts(options: Namespace) -> list[int]:
    started = _started(options.backend)
    for size in options.ranks or ():
        if started and options.backend == "mpi" and size != started:
            raise InputError(
                f"-n is {size}, but the launcher started {counted(started, 'rank')}: "
                "leave out -n, or set RANKS_IGNORE_LAUNCHER=1 to ignore the launcher"
            )
        if size > _MOST_RANKS and size != started:
            raise InputError(
                f"-n is {size}, but one machine runs at most {_MOST_RANKS} ranks: use fewer"
            )
    return list(options.ranks or [started or _DEFAULT_RANKS])


def _started(backend: str) -> int | None:
    if backend == "mpi":
        return ranks.job_size()
    launcher = ranks.launcher()  # the simulator does not start MPI to ask
    return launcher.size if launcher else None
