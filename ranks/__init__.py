"""Run one function on many ranks that share windows and signals, on MPI or in a simulator."""

from ranks._entry import check, replay, run
from ranks._findings import Finding, ProtocolError, ReplayError, Report, SetupError
from ranks._mpi.doctor import Diagnosis, diagnose
from ranks._mpi.environment import Launcher, launcher
from ranks._profile import Profile
from ranks._rank import Rank
from ranks._signal import Signal
from ranks._window import Window

__all__ = [
    "Diagnosis",
    "Finding",
    "Launcher",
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
    "launcher",
    "replay",
    "run",
]
