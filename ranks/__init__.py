"""Run one function on many ranks that share windows and signals, on MPI or in a simulator."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ranks._entry import check, replay, run
    from ranks._findings import (
        Finding,
        MismatchError,
        ProtocolError,
        ReplayError,
        Report,
        SetupError,
    )
    from ranks._mpi.cores import thread_share
    from ranks._mpi.doctor import Diagnosis, diagnose
    from ranks._mpi.environment import Launcher, launcher
    from ranks._mpi.launch import job_size
    from ranks._profile import Profile
    from ranks._rank import Rank
    from ranks._signal import Signal
    from ranks._window import Window

__all__ = [
    "Diagnosis",
    "Finding",
    "Launcher",
    "MismatchError",
    "Profile",
    "ProtocolError",
    "Rank",
    "ReplayError",
    "Report",
    "SetupError",
    "Signal",
    "Window",
    "check",
    "diagnose",
    "job_size",
    "launcher",
    "replay",
    "run",
    "thread_share",
]

# Imported on first use, because every pytest run loads this package for its plugin.
_HOMES = {
    "Diagnosis": "_mpi.doctor",
    "Finding": "_findings",
    "Launcher": "_mpi.environment",
    "MismatchError": "_findings",
    "Profile": "_profile",
    "ProtocolError": "_findings",
    "Rank": "_rank",
    "ReplayError": "_findings",
    "Report": "_findings",
    "SetupError": "_findings",
    "Signal": "_signal",
    "Window": "_window",
    "check": "_entry",
    "diagnose": "_mpi.doctor",
    "job_size": "_mpi.launch",
    "launcher": "_mpi.environment",
    "replay": "_entry",
    "run": "_entry",
    "thread_share": "_mpi.cores",
}


def __dir__() -> list[str]:
    return [*__all__]


if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'ranks' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"ranks.{_HOMES[name]}"), name)
        return globals()[name]
