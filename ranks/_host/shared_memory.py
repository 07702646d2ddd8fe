"""Checks that shared memory suffices, beforehand: running out of it is SIGBUS, or a hang."""

import os
import shutil
from pathlib import Path

from ranks._findings import SetupError
from ranks._host.launcher import MPICH

FOLDER = Path("/dev/shm")
MIB = 1 << 20
SLACK_PER_RANK = MIB  # for MPI's message buffers, whose pages are committed on first use


def free_bytes() -> int | None:
    """None where shared memory is not a file system, as on macOS."""
    return shutil.disk_usage(FOLDER).free if FOLDER.is_dir() else None


def start_up_bytes(family: str) -> int:
    """What the library takes for each rank before any window exists."""
    if family != MPICH:
        return SLACK_PER_RANK
    lean = os.environ.get("MPIR_CVAR_CH4_NETMOD") == "ofi"
    return (2 if lean else 5) * MIB + SLACK_PER_RANK


def require_enough_to_start(family: str, ranks: int, *, starting: bool = False) -> None:
    """Once ranks are `starting`, free space shrinks, so only the capacity gives one verdict."""
    if not FOLDER.is_dir():
        return
    usage = shutil.disk_usage(FOLDER)
    needed = ranks * start_up_bytes(family)
    if needed > (usage.total if starting else usage.free):
        raise shortage(f"starting {ranks} {family} ranks", needed, usage.free, "use fewer ranks")


def shortage(what: str, needed: int, free: int, fix: str) -> SetupError:
    enough = 1 << (2 * needed // MIB).bit_length()
    return SetupError(
        f"{what} needs {amount(needed)} of shared memory, but {FOLDER} has {amount(free)} free: "
        f"{fix}, or enlarge it (in Docker, --shm-size={enough}m)"
    )


def amount(nbytes: int) -> str:
    size = f"{nbytes / MIB:.1f} MiB" if nbytes < 1 << 30 else f"{nbytes / (1 << 30):,.1f} GiB"
    return f"{nbytes:,} bytes ({size})"
