"""Jobs that `ranks.run` starts itself: what travels, and how they end."""

import dataclasses
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import ranks
from ranks._host.cores import usable_cores
from tests.ranks.mpi_support import environment, heed_signals, in_small_folder, processes_naming

pytestmark = [pytest.mark.mpi, pytest.mark.timeout(60)]


def run(program, size=2, **options):
    return ranks.run(program, size, backend="mpi", **options)


def test_local_classes_prints_and_thread_limits_travel(capfd, monkeypatch):
    @dataclasses.dataclass
    class Answer:
        total: int
        threads: str

    def program(rank, base):
        print("naïve", rank.id)
        print("warning", file=sys.stderr)
        return Answer(base + rank.id, os.environ["OPENBLAS_NUM_THREADS"])

    for name in [name for name in os.environ if name.endswith("_THREADS")]:
        monkeypatch.delenv(name)
    share = str(max(1, usable_cores() // 2))
    assert run(program, args=(10,)) == [Answer(10, share), Answer(11, share)]
    out, err = capfd.readouterr()
    assert (sorted(out.splitlines()), err) == (["naïve 0", "naïve 1"], "warning\n" * 2)
    assert "mpi4py.MPI" not in sys.modules


def test_files_in_the_current_folder_do_not_shadow_packages(tmp_path, monkeypatch):
    for name in "ranks", "numpy":
        (tmp_path / f"{name}.py").write_text("raise ImportError('shadowed')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("")
    assert run(lambda rank: (rank.size, Path.cwd()), 1) == [(1, tmp_path)]


@pytest.mark.slow
def test_sixteen_ranks_share_few_cores():
    def program(rank):
        seen = rank.signal("seen", 1)
        for turn in range(1, 21):
            for peer in range(rank.size):
                seen.add(peer, 0)
            seen.wait(0, ">=", turn * rank.size)
        return seen.read(0)

    assert run(program, 16) == [320] * 16


def test_an_add_of_zero_never_undoes_a_store():
    def program(rank):
        counters, done = rank.signal("counters", 3), rank.signal("done", 1)
        undone = 0
        if rank.id == 0:
            for value in range(1, 10_000):
                counters.write(1, value)
                undone += counters.read(1) != value
            done.set(1, 0, 1)
        while rank.id == 1 and not done.read(0):
            counters.add(0, slice(None), np.array([1, 0, 1], np.int32))
        return undone

    assert run(program) == [0, 0]


def test_an_exception_that_does_not_pickle_keeps_its_class():
    class Refusal(Exception):
        def __init__(self, token, expert):
            super().__init__(f"token {token} names expert {expert}")
            self.token, self.lock = token, threading.Lock()

    def program(rank):
        raise Refusal(3, 99)

    with pytest.raises(ranks.ProtocolError, match=r'test_jobs\.py", line') as caught:
        run(program, 1)
    cause = caught.value.__cause__
    assert (type(cause), str(cause), cause.token) == (Refusal, "token 3 names expert 99", 3)


def test_what_cannot_be_pickled_is_named():
    with pytest.raises(ranks.ProtocolError, match="rank 1's result cannot be pickled"):
        run(lambda rank: rank.id and threading.Lock())
    with pytest.raises(TypeError, match="its args cannot be pickled"):
        run(print, args=(threading.Lock(),))


@pytest.mark.slow
def test_an_error_ends_a_rank_that_is_busy_elsewhere():
    with pytest.raises(ranks.ProtocolError, match="rank 1 raised ZeroDivisionError"):
        run(lambda rank: 1 / 0 if rank.id else time.sleep(600))


ENDLESS = """
import os, sys, time, ranks

def program(rank):
    rank.window("window", (1 << 20,), "uint8", fill=1)
    mapped = [line for line in open("/proc/self/maps") if "/dev/shm/" in line]
    print(rank.id, os.getpid(), *{line.split()[5] for line in mapped})
    rank.sync()
    if rank.id == 1 and ending == ["os._exit"]:
        os._exit(0)
    time.sleep(600) if rank.id == 1 else rank.sync()

ending = sys.argv[1:]
try:
    ranks.run(program, 3, backend="mpi")
except ranks.ProtocolError as error:
    print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [
        ("kill-rank", 0, "error: rank 1 was killed by SIGKILL before the program had finished\n"),
        ("os._exit", 0, "error: rank 1 exited with status 0 before the program had finished\n"),
        ("SIGTERM", -signal.SIGTERM, ""),
        ("SIGHUP", -signal.SIGHUP, ""),
        ("SIGINT", -signal.SIGINT, ""),
        ("SIGKILL", -signal.SIGKILL, ""),
    ],
)
def test_a_sudden_end_leaves_nothing(tmp_path, ending, status, said):
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS, ending],
        env=environment(TMPDIR=str(tmp_path)),
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=heed_signals,
    ) as caller:
        try:
            lines = sorted(caller.stdout.readline().split() for _ in range(3))
            if ending == "kill-rank":
                os.kill(int(lines[1][1]), signal.SIGKILL)
            elif ending.startswith("SIG"):
                caller.send_signal(signal.Signals[ending])
            assert (caller.wait(5), caller.stdout.read()) == (status, said)
        finally:
            caller.kill()
    deadline = time.monotonic() + 5
    while ending == "SIGKILL" and processes_naming(tmp_path) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert processes_naming(tmp_path) == []
    assert list(tmp_path.iterdir()) == []
    assert [name for line in lines for name in line[2:] if Path(name).exists()] == []


# Stands in for MPI_Init at its worst moment: the library's file exists, and no process has it.
DYING_AT_START = """
import os, signal, sys
if sys.orig_argv[2:3] and sys.orig_argv[2].endswith("worker.py"):
    os.close(os.open("/dev/shm/mpich_shm_orphan", os.O_CREAT))
    os.kill(os.getpid(), signal.SIGKILL)
"""
BESIDE_OTHER_JOBS = """
import glob, os, threading, time, ranks

def another_job():
    global held
    while not glob.glob(f"{os.environ['TMPDIR']}/ranks-*/lifeline"):
        time.sleep(0.001)
    held = open("/dev/shm/mpich_shm_in_use", "w")

open("/dev/shm/mpich_shm_older", "w").close()
time.sleep(0.05)
threading.Thread(target=another_job).start()
try:
    ranks.run(print, 2, backend="mpi")
except ranks.SetupError as error:
    print(*sorted(name for name in os.listdir("/dev/shm") if name.startswith("mpich")))
"""


def test_a_rank_killed_as_mpi_starts_leaves_no_file_and_other_jobs_keep_theirs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(DYING_AT_START)
    variables = "env", f"PYTHONPATH={tmp_path}", f"TMPDIR={tmp_path}"
    job = in_small_folder("/dev/shm", "64m", *variables, sys.executable, "-c", BESIDE_OTHER_JOBS)
    assert job.stdout == "mpich_shm_in_use mpich_shm_older\n", job.stderr


CRAMPED = """
import os, ranks
for program, args in (lambda rank: bytes(2 << 20), ()), (print, (bytes(2 << 20),)):
    try:
        ranks.run(program, 2, args=args, backend="mpi")
    except ranks.SetupError as error:
        print(error)
print(os.listdir(os.environ["TMPDIR"]))
"""


def test_a_temporary_folder_too_small_for_results_or_arguments_is_named(tmp_path):
    job = in_small_folder(
        tmp_path, "1m", "env", f"TMPDIR={tmp_path}", sys.executable, "-c", CRAMPED
    )
    refusal = (
        f"cannot write the job and its results to {tmp_path} (No space left on device): "
        "set TMPDIR to a folder with free space"
    )
    assert job.stdout.splitlines() == [refusal, refusal, "[]"], job.stderr
