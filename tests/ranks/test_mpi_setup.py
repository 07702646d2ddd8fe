"""Launchers, libraries and shared memory."""

import mmap
import os
import sys

import pytest

import ranks
from ranks._mpi.doctor import diagnose
from ranks._mpi.environment import MPICH, launcher
from ranks._mpi.library import find_library
from tests.ranks.mpi_support import in_small_shared_memory, under_mpiexec


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", None),
        ("PMI_SIZE=4 PMI_RANK=3", (3, 4, "MPICH")),
        ("OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=1 PMIX_RANK=1", (1, 2, "Open MPI")),
        ("SLURM_STEP_NUM_TASKS=8 SLURM_PROCID=5 PMIX_RANK=5", (5, 8, "Slurm")),
        ("SLURM_STEP_NUM_TASKS=8 PMI_SIZE=8 PMI_RANK=5", (5, 8, "Slurm")),
        ("SLURM_STEP_NUM_TASKS=2 PMI_SIZE=8 PMI_RANK=5 MPI_LOCALNRANKS=4", (5, 8, "MPICH")),
        ("SLURM_NTASKS=8 SLURM_PROCID=0", None),
        ("SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0", None),
        ("PMIX_RANK=2", (2, 0, "PMIx")),
        ("PMI_SIZE=", None),
    ],
)
def test_the_launcher_is_read_from_the_environment(monkeypatch, variables, expected):
    monkeypatch.setattr(os, "environ", dict(pair.split("=") for pair in variables.split()))
    found = launcher()
    assert (found and (found.rank, found.size, found.name)) == expected


def test_another_mpis_launcher_is_refused_before_mpi_is_imported(monkeypatch):
    monkeypatch.setenv(
        "OMPI_COMM_WORLD_SIZE" if find_library().family == MPICH else "PMI_SIZE", "2"
    )
    with pytest.raises(ranks.SetupError, match=r"launcher started this job.*mpiexec") as caught:
        ranks.run(print, 2, backend="mpi")
    assert "\n" not in str(caught.value)
    assert "mpi4py.MPI" not in sys.modules


def test_a_missing_library_is_diagnosed(monkeypatch, tmp_path):
    monkeypatch.setenv("MPI4PY_LIBMPI", str(tmp_path / "libmpi.so"))
    library = diagnose()[0]
    assert (library.ok, library.advice) == (False, "correct or unset MPI4PY_LIBMPI")
    with pytest.raises(ranks.SetupError, match="cannot load an MPI library"):
        ranks.run(print, 2, backend="mpi")


@pytest.mark.mpi
def test_diagnose_passes_with_no_launcher_on_path(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    found = {diagnosis.topic: diagnosis for diagnosis in diagnose()}
    assert all(diagnosis.ok for diagnosis in found.values()), found
    assert found["mpiexec on PATH"].detail.startswith("none")
    assert found["trial"].detail.startswith("2 ranks exchanged")


JOINING = """
import dataclasses, pytest, ranks
from mpi4py import MPI

@dataclasses.dataclass
class Answer:
    rank: int

world = MPI.COMM_WORLD
pending = world.isend("mine", 1 - world.rank)
with pytest.raises(ranks.SetupError, match="asks for 3 ranks, but the launcher started 2"):
    ranks.run(print, 3, backend="mpi")
with pytest.raises(ranks.SetupError, match="of its own"):
    ranks.run(lambda rank: rank.id or ranks.run(print, 2, backend="mpi"), 2, backend="mpi")
assert ranks.run(lambda rank: Answer(rank.id), 2, backend="mpi") == [Answer(0), Answer(1)]
assert ranks.run(lambda rank: world.allreduce(rank.id + 1), 2, backend="mpi") == [3, 3]
assert world.recv() == "mine"
pending.wait()
print("done")
"""


@pytest.mark.mpi
def test_a_launched_caller_may_use_mpi4py_itself():
    job = under_mpiexec(2, "-c", JOINING)
    assert (job.returncode, job.stdout.count("done")) == (0, 2), job.stderr


CRAMPED = """
import ranks

def program(rank, *megabytes):
    for name, size in zip("ab", megabytes):
        window = rank.window(name, (size << 20,), "uint8")
    window.write(slice(None), 1)

for size, megabytes in [(80, [1]), (2, [16, 16]), (2, [20])]:
    try:
        print(ranks.run(program, size, args=megabytes, backend="mpi"))
    except ranks.SetupError as error:
        print(error)
"""


@pytest.mark.mpi
def test_dockers_64_mb_of_shared_memory_give_one_line():
    job = in_small_shared_memory(sys.executable, "-c", CRAMPED)
    start_up, untouched_windows, fitting = job.stdout.splitlines()
    assert start_up.startswith("starting 80 ")
    assert "has 67,108,864 bytes (64.0 MiB) free" in start_up
    # Each rank has 1 MiB of slack, and two windows of 16 MiB and a page: 69,222,400 in 4 KiB pages.
    total = 2 * ((1 << 20) + 2 * ((16 << 20) + mmap.PAGESIZE))
    assert untouched_windows.startswith(
        f"window 'b' on 2 ranks, with those before it, needs {total:,} bytes"
    )
    assert "--shm-size" in untouched_windows
    assert fitting == "[None, None]"


@pytest.mark.mpi
def test_a_failed_start_is_a_setup_error(monkeypatch):
    monkeypatch.setenv("MPIR_CVAR_CH4_NETMOD", "absent")
    monkeypatch.setenv("OMPI_MCA_pml", "absent")
    with pytest.raises(ranks.SetupError, match="MPI did not start") as caught:
        ranks.run(print, 2, backend="mpi")
    assert "\n" not in str(caught.value)
