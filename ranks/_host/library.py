"""Which MPI library mpi4py will load, and its launcher, found without loading it here."""

import importlib.util
import json
import os
import shutil
import site
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from ranks._host.launcher import (
    MPICH,
    OPEN_MPI,
    OR_IGNORE,
    Launcher,
    connection_is_spent,
    speaks_only_pmix,
)
from ranks._host.obstacle import Obstacle

_FILE_NAMES = ("libmpi.so", "libmpi.so.12", "libmpi.so.40", "libmpi.dylib", "libmpi.12.dylib")
_INSTALL = "run `pip install mpi4py mpich`, or use the sim backend"
_PROBE = """
import json, pathlib, mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
maps = pathlib.Path("/proc/self/maps")
lines = maps.read_text().splitlines() if maps.exists() else []
paths = [line.split(maxsplit=5)[-1] for line in lines if "/libmpi" in line]
print(json.dumps([MPI.get_vendor()[0], MPI.Get_library_version(), paths[:1]]))
"""


@dataclass(frozen=True)
class Library:
    family: str  # MPICH also stands for its relatives, such as Intel MPI and MVAPICH
    path: Path | None

    def mpiexec(self) -> Path:
        """The launcher installed with this library, else one of its family on PATH."""
        names = ("mpiexec.openmpi" if self.family == OPEN_MPI else "mpiexec.mpich", "mpiexec")
        prefixes = self.path.parents[1:3] if self.path else ()
        for folder in (*(prefix / "bin" for prefix in prefixes), None):
            for name in names:
                found = shutil.which(name, path=folder)
                if found and (folder or launcher_family(Path(found)) == self.family):
                    return Path(found)
        raise Obstacle(
            f"found no mpiexec for {self}", "put its launcher on PATH, or start the program with it"
        )

    def require_launcher(self, launcher: Launcher) -> None:
        """Refuses beforehand where MPI_Init would abort, or make many jobs of one rank."""
        if launcher.name in (MPICH, OPEN_MPI) and launcher.name != self.family:
            raise Obstacle(
                f"{launcher.name}'s launcher started this job, but mpi4py loads {self}",
                f"start it with {self.launcher_to_use()} or with no launcher, "
                f"set MPI4PY_LIBMPI to {launcher.name}'s libmpi, {OR_IGNORE}",
            )
        if speaks_only_pmix() and not self._may_speak_pmix():
            raise Obstacle(
                f"the launcher speaks PMIx, but mpi4py loads {self}, which does not",
                f"use srun --mpi=pmi2 or {self.launcher_to_use()}, "
                f"set MPI4PY_LIBMPI to a libmpi that does, {OR_IGNORE}",
            )
        if connection_is_spent():
            raise Obstacle(
                f"an earlier program has used up the connection to {launcher.name}'s launcher",
                f"give each MPI program an srun or mpiexec of its own, {OR_IGNORE}",
            )

    def launcher_to_use(self) -> str:
        try:
            return str(self.mpiexec())
        except Obstacle:
            return f"{self.family}'s mpiexec"

    def _may_speak_pmix(self) -> bool:
        """False if the file neither calls PMIx nor names a library that might, as in the wheel."""
        # `self.path` may be a linker script, which only names the file that is loaded.
        loaded = None if self.family == OPEN_MPI else probe_library()[0].path
        if loaded is None:
            return True
        content = loaded.read_bytes()
        return b"PMIx_Init\0" in content or b"libpmi" in content

    def __str__(self) -> str:
        return f"{self.family} ({self.path})" if self.path else self.family


def find_library() -> Library:
    """Follows mpi4py's own search where that is plain, and otherwise asks a subprocess."""
    spec = importlib.util.find_spec("mpi4py")
    if spec is None or spec.origin is None:
        raise Obstacle("mpi4py is not installed", _INSTALL)
    chooses_at_run_time = any(Path(spec.origin).parent.glob("MPI.mpich.*"))
    if chooses_at_run_time and not {"MPI4PY_LIBMPI", "MPI4PY_MPIABI"} & os.environ.keys():
        in_venv = sys.exec_prefix != sys.base_exec_prefix
        user = not in_venv and site.ENABLE_USER_SITE
        for prefix in (site.getuserbase(), sys.exec_prefix) if user else (sys.exec_prefix,):
            folder = Path(prefix, "lib")
            for path in (folder / name for name in _FILE_NAMES):
                if path.exists():
                    families = {".40" in other.name for other in folder.glob("libmpi.*[0-9]*")}
                    if len(families) == 1:
                        return Library(OPEN_MPI if families.pop() else MPICH, path)
    return probe_library()[0]


def probe_library() -> tuple[Library, str]:
    """Loads the library in a subprocess, without initialising it. Also returns its version."""
    probe = subprocess.run(
        [sys.executable, "-P", "-c", _PROBE], capture_output=True, text=True, check=False
    )
    if probe.returncode:
        reason = (probe.stderr.strip().splitlines() or [f"exit status {probe.returncode}"])[-1]
        fix = "correct or unset MPI4PY_LIBMPI" if "MPI4PY_LIBMPI" in os.environ else _INSTALL
        raise Obstacle(f"mpi4py cannot load an MPI library ({reason})", fix)
    vendor, banner, paths = json.loads(probe.stdout.splitlines()[-1])
    library = Library(OPEN_MPI if vendor == OPEN_MPI else MPICH, Path(paths[0]) if paths else None)
    return library, " ".join(banner.splitlines()[0].split(",")[0].split())


def launcher_family(mpiexec: Path) -> str | None:
    """Whose launcher this is, by its own account."""
    try:
        said = subprocess.run(
            [mpiexec, "--version"], capture_output=True, text=True, timeout=10, check=False
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    if OPEN_MPI in said or "OpenRTE" in said:
        return OPEN_MPI
    return MPICH if "HYDRA" in said or "Intel(R) MPI" in said else None
