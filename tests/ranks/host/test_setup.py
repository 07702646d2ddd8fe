"""Launchers, libraries and shared memory."""

import contextlib
import mmap
import os
import socket
import sys
from pathlib import Path

import pytest

import ranks
from ranks._host.launcher import MPICH, OPEN_MPI, launcher
from ranks._host.library import Library, find_library
from ranks._launch import doctor
from ranks._launch.doctor import diagnose
from tests.ranks.mpi_support import in_small_shared_memory, under_mpiexec


@pytest.fixture
def addresses():
    """What a launcher's variables may name: connections that are there, and some that are not."""
    with contextlib.ExitStack() as stack:
        live, _, spent, gone, private, unserved = (
            stack.enter_context(end)
            for end in (
                *socket.socketpair(),
                *socket.socketpair(),
                socket.socket(),
                socket.socket(),
            )
        )
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        file = stack.enter_context(Path(os.devnull).open())
        unserved.bind(("127.0.0.1", 0))
        gone.close()
        for inherited in (live, spent, file):
            os.set_inheritable(inherited.fileno(), True)
        yield {
            "live": live.fileno(),
            "spent": spent.fileno(),
            "file": file.fileno(),
            "private": private.fileno(),
            "served": f"127.0.0.1:{server.getsockname()[1]}",
            "unserved": f"127.0.0.1:{unserved.getsockname()[1]}",
            "me": os.getpid(),
        }


PMI = "PMI_SIZE=4 PMI_RANK=3"
OMPI = "OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=1"
PMIX = "PMIX_RANK=1 PMIX_SERVER_URI4=job@0.0;tcp4://"
STEP = "SLURM_STEP_NUM_TASKS=8 SLURM_PROCID=1"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", None),
        (PMI + " PMI_FD={live}", (3, 4, "MPICH")),
        (PMI + " PMI_FD={live} RANKS_IGNORE_LAUNCHER=0", (3, 4, "MPICH")),
        (PMI + " PMI_FD={live} RANKS_IGNORE_LAUNCHER=1", None),
        (PMI + " PMI_FD={spent}", (3, 4, "MPICH")),
        ("PMI_SIZE=1 PMI_RANK=0 PMI_FD={spent}", None),
        (PMI + " PALS_APID=7", (3, 4, "MPICH")),
        (PMI, None),
        (PMI + " PMI_FD=999", None),
        (PMI + " PMI_FD=99999999999999999999", None),
        (PMI + " PMI_FD={file}", None),
        (PMI + " PMI_FD={private}", None),
        ("PMI_SIZE= PMI_FD={live}", None),
        ("PMI_ID=2 PMI_PORT={served}", (2, 0, "MPICH")),
        ("PMI_ID=2 PMI_PORT={unserved}", None),
        (f"{OMPI} {PMIX}{{served}}", (1, 2, "Open MPI")),
        (f"{OMPI} {PMIX}{{unserved}}", None),
        (f"{OMPI} {PMIX}{{unserved}} {PMI} PMI_FD={{live}}", (3, 4, "MPICH")),
        (OMPI, None),
        (PMIX + "{served}", (1, 0, "PMIx")),
        ("PMIX_RANK=2", None),
        (f"{STEP} {PMIX}{{served}} PMIX_NAMESPACE=slurm.pmix.3.0", (1, 8, "Slurm")),
        (f"{STEP} {PMIX}{{served}} PMIX_NAMESPACE=prterun-1", (1, 0, "PMIx")),
        (f"{STEP} {PMI} PMI_FD={{live}}", (3, 4, "Slurm")),
        (f"{STEP} {PMI} PMI_FD={{live}} MPI_LOCALNRANKS=4", (3, 4, "MPICH")),
        (STEP + " SLURM_TASK_PID={me}", (1, 8, "Slurm")),
        (STEP, None),
        ("SLURM_NTASKS=8 SLURM_PROCID=0 SLURM_TASK_PID={me}", None),
        ("SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 SLURM_TASK_PID={me}", None),
    ],
)
def test_a_launchers_variables_count_only_with_its_connection(
    monkeypatch, addresses, variables, expected
):
    pairs = variables.format(**addresses).split()
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", dict(pair.split("=") for pair in pairs))
        found = launcher()
    assert (found and (found.rank, found.size, found.name)) == expected


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/pod/box", {"pod/cpu.max": "400000 100000", "pod/box/cpu.max": "max 100000"}, 4),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        # Docker shows the container's own group as the root.
        ("3:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "6", "cpu/cpu.cfs_period_us": "3"}, 2),
    ],
)
def test_threads_stay_within_a_containers_quota(monkeypatch, tmp_path, groups, files, cores):
    for name, text in {**files, "groups": groups}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    with monkeypatch.context() as patch:
        patch.setattr("ranks._host.cores._CGROUPS", tmp_path)
        patch.setattr("ranks._host.cores._MEMBERSHIPS", tmp_path / "groups")
        patch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
        patch.setattr(os, "environ", {"OMP_NUM_THREADS": ""})
        assert (ranks.thread_share(1), ranks.thread_share(100)) == (cores, 1)


def test_another_mpis_launcher_is_refused_before_mpi_is_imported(monkeypatch):
    monkeypatch.setenv(
        "OMPI_COMM_WORLD_SIZE" if find_library().family == MPICH else "PMI_SIZE", "2"
    )
    with pytest.raises(ranks.SetupError, match=r"launcher started this job.*mpiexec") as caught:
        ranks.run(print, 2, backend="mpi")
    assert "\n" not in str(caught.value) and "RANKS_IGNORE_LAUNCHER=1" in str(caught.value)
    assert "mpi4py.MPI" not in sys.modules


def test_advice_stays_whole_whatever_its_paths_hold(monkeypatch, addresses):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setenv("PMI_FD", str(addresses["live"]))
    monkeypatch.setattr(Library, "launcher_to_use", lambda self: "/odd: folder/mpiexec")
    found = doctor._launcher(Library(OPEN_MPI, None))
    assert found.detail == "MPICH's launcher started this job, but mpi4py loads Open MPI"
    assert found.advice.startswith("start it with /odd: folder/mpiexec or")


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
