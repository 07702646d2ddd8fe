"""Run one function on many ranks that share windows and signals, on MPI or in a simulator."""

from ranks._entry import run
from ranks._findings import Finding, ProtocolError, SetupError
from ranks._profile import Profile
from ranks._rank import Rank
from ranks._signal import Signal
from ranks._window import Window

__all__ = [
    "Finding",
    "Profile",
    "ProtocolError",
    "Rank",
    "SetupError",
    "Signal",
    "Window",
    "run",
]
