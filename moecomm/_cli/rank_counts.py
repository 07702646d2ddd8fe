"""How many ranks `moecomm run` uses: what -n asks for, or what a launcher started."""

from argparse import Namespace

import ranks
from moecomm._errors import InputError
from moecomm._report.units import counted

_DEFAULT_RANKS = 4
_MOST_RANKS = 1024


def rank_counts(options: Namespace) -> list[int]:
    launcher = ranks.launcher()
    started = launcher.size if launcher else None
    for size in options.ranks or ():
        if started and options.backend == "mpi" and size != started:
            raise InputError(
                f"-n is {size}, but the launcher started {counted(started, 'rank')}: leave out -n"
            )
        if size > _MOST_RANKS and size != started:
            raise InputError(
                f"-n is {size}, but one machine runs at most {_MOST_RANKS} ranks: use fewer"
            )
    return list(options.ranks or [started or _DEFAULT_RANKS])
