"""Starting, leaving, and the job's files."""

import contextlib
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import ranks
from tests.ranks.attach.support import (
    FORK,
    SECONDS,
    attached,
    die,
    findings_of,
    in_processes,
    job,
)
from tests.ranks.mpi_support import ROOT, environment, in_small_folder


def ring(rank):
    inbox, arrived = rank.window("inbox", 1, np.int32), rank.signal("arrived", 1)
    inbox.put((rank.id + 1) % rank.size, 0, 10 + rank.id)
    rank.fence()
    arrived.add((rank.id + 1) % rank.size, 0)
    arrived.wait_any([0], "==", 1)
    return int(inbox.read(0))


@pytest.mark.parametrize(("method", "size"), [("fork", 1), ("fork", 16), ("spawn", 2)])
def test_ranks_meet_in_a_new_folder_and_leave_no_file(tmp_path, method, size):
    folder = tmp_path / "not yet" / "made"
    assert job(folder, size, ring, method=method) == [10 + (r - 1) % size for r in range(size)]
    assert not list(folder.iterdir())


def test_the_manuals_example_runs_without_mpi(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/attach.md").read_text(), re.DOTALL)
    (tmp_path / "mpi4py.py").write_text("raise SystemExit('mpi4py was imported')")
    (tmp_path / "example.py").write_text(code)
    command = [sys.executable, tmp_path / "example.py"]
    subprocess.run(command, env=environment(), timeout=SECONDS, check=True)


def test_the_callers_own_files_stay(tmp_path):
    (tmp_path / "lock").write_text("mine")
    assert attached(tmp_path, 0, 1, ring) == 10
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_rank_that_has_left_keeps_its_windows_and_signals(tmp_path):
    has_left = FORK.Event()

    def program(rank):
        window, flag = rank.window("window", 2, np.int32, fill=8), rank.signal("flag", 1)
        if rank.id == 0:
            assert has_left.wait(SECONDS)
            window.put(1, 0, 3)
            flag.add(1, 0, 5)
            rank.quiet()
            return window.get(1, slice(None)).tolist(), int(flag.read(0, peer=1))

    def leave_first():
        attached(tmp_path, 1, 2, program)
        has_left.set()

    assert in_processes((attached, tmp_path, 0, 2, program), (leave_first,))[0] == ([3, 8], 5)


def test_handles_end_with_the_block(tmp_path):
    flag = attached(tmp_path, 0, 1, lambda rank: rank.signal("flag", 1))
    with pytest.raises(RuntimeError, match="rank 0 has left its job"):
        flag.add(0, 0)


def test_windows_take_space_only_where_they_are_written(tmp_path):
    script = """if True:
        import sys, ranks
        with ranks.attach(sys.argv[1], 0, 1) as rank:
            window = rank.window("sparse", 1 << 32, "int8", fill=0)
            window.write((1 << 32) - 1, 5)
            print(window.read((1 << 32) - 1))
            rank.window("filled", 1 << 24, "int8", fill=1)
    """
    ended = in_small_folder(tmp_path, "1m", sys.executable, "-c", script, tmp_path)
    assert ended.stdout == "5\n"
    assert "SetupError: window 'filled' needs 16,777,216 bytes" in ended.stderr


@pytest.mark.parametrize("fill", [None, 1])
def test_a_window_that_cannot_be_is_refused_on_every_rank(tmp_path, fill):
    def program(rank):
        with pytest.raises(ranks.SetupError, match=r"window 'vast' needs .* cannot hold"):
            rank.window("vast", 1 << 60, np.int8, fill=fill)
        return ring(rank)

    assert job(tmp_path, 2, program) == [11, 10]


def test_a_folder_that_killed_ranks_used_is_refused(tmp_path):
    assert job(tmp_path, 2, lambda rank: (rank.sync(), die())) == [None, None]
    with pytest.raises(ranks.SetupError, match=r"was used before.*give each job a new folder"):
        attached(tmp_path, 0, 2, ring)


def test_a_rank_cannot_come_back(tmp_path):
    was_refused = FORK.Event()

    def come_twice():
        attached(tmp_path, 1, 2, lambda rank: None)
        try:
            attached(tmp_path, 1, 2, ring)
        finally:
            was_refused.set()

    stayed, error = in_processes(
        (attached, tmp_path, 0, 2, lambda rank: was_refused.wait(SECONDS)), (come_twice,)
    )
    assert stayed is True
    assert "was used before" in str(error)


@pytest.mark.parametrize(
    ("number", "size", "problem"),
    [(0, 2, "two processes attach to .* as rank 0"), (1, 3, "with size [23], but .* size [23]")],
)
def test_a_wrong_id_or_size_ends_both_processes(tmp_path, number, size, problem):
    errors = in_processes(
        (attached, tmp_path, 0, 2, ring), (attached, tmp_path, number, size, ring)
    )
    first, refused = sorted(errors, key=lambda error: type(error).__name__)
    assert isinstance(refused, ranks.SetupError)
    assert re.search(problem, str(refused))
    assert findings_of(first)[0] == f"error: {refused}"
    assert not list(tmp_path.iterdir())


def test_a_process_is_one_rank_of_a_job_but_may_be_in_two_jobs(tmp_path):
    with ranks.attach(tmp_path, 0, 1) as rank:
        with pytest.raises(ranks.SetupError, match="this process is already rank 0"):
            attached(tmp_path, 0, 1, ring)
        assert attached(tmp_path / "other", 0, 1, ring) == ring(rank) == 10


def test_a_forked_child_is_no_rank_and_does_not_leave_for_its_parent(tmp_path):
    def parent():
        with contextlib.ExitStack() as block:
            rank = block.enter_context(ranks.attach(tmp_path, 0, 1))
            flag = rank.signal("flag", 1)
            calls = (flag.add, 0, 0), (rank.sync,), (rank.signal, "more", 1), (block.close,)
            *errors, _ = in_processes(*calls)
            return errors, int(flag.read(0)), ring(rank)

    ((errors, count, received),) = in_processes((parent,))
    assert all("this process was forked from rank 0" in str(error) for error in errors)
    assert (count, received) == (0, 10)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"folder": None}, TypeError, "folder is None"),
        ({"folder": ""}, ValueError, "folder is ''"),
        ({"folder": os.devnull}, ranks.SetupError, "cannot hold a job"),
        ({"id": "0"}, TypeError, "id is '0'"),
        ({"id": -1}, ValueError, "id is -1"),
        ({"id": 1}, ValueError, "id is 1, but with size 1"),
        ({"size": 0}, ValueError, "size is 0"),
        ({"size": 10**9}, ValueError, "at most 4,096"),
        ({"timeout": float("nan")}, ValueError, "timeout is nan"),
    ],
)
def test_bad_arguments(tmp_path, change, error, message):
    arguments = {"folder": tmp_path, "id": 0, "size": 1} | change
    with pytest.raises(error, match=message), ranks.attach(**arguments):
        pass
    assert not list(tmp_path.iterdir())
