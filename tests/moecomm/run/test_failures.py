"""However a run ends, it says why and leaves nothing behind."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.moecomm.command import BIN, spawn
from tests.ranks.mpi_support import heed_signals, in_small_shared_memory

pytestmark = pytest.mark.mpi
HALVES = ("send_dispatch", "receive_dispatch", "send_combine", "receive_combine")
WAYS = ("raises", "exits", "vanishes", "is_killed")
SHARED_MEMORY = Path("/dev/shm")


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def lasting(files):
    """In the real /dev/shm, other tests have files too, but theirs go when they end."""
    deadline = time.monotonic() + 60
    while (files := {file for file in files if file.exists()}) and time.monotonic() < deadline:
        time.sleep(0.1)
    return files


@pytest.fixture
def shared_memory():
    """Words to put before a command, and the folder that is then its /dev/shm.

    Where nothing can be mounted, that is the real one.
    """
    with tempfile.TemporaryDirectory(dir=SHARED_MEMORY) as own:
        mount = f'mount --bind "$0" {SHARED_MEMORY} && exec "$@"'
        words = "unshare", "--map-root-user", "--mount", "sh", "-c", mount, own
        works = shutil.which("unshare") and spawn(*words, "true").status == 0
        yield (words, Path(own)) if works else ((), SHARED_MEMORY)


def fail(tmp_path, model, shared_memory, way, half):
    """Returns the status and the message, having checked that nothing is left."""
    marks, output = tmp_path / "marks", tmp_path / "out" / "out.npz"
    marks.mkdir()
    output.parent.mkdir()
    output.write_text("earlier")
    protocol = f"{Path(__file__).with_name('failing.py')}:Failing"
    flags = "--model", model, "--rounds", "3", "--protocol", protocol, "--output", output
    wrapper, shared = shared_memory
    shared_before = set(shared.iterdir())
    variables = {"FAILURE": f"{way},{half},{marks}", "TMPDIR": str(output.parent)}
    with subprocess.Popen(
        [*wrapper, BIN / "moecomm", "run", *flags],
        env=os.environ | variables,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=heed_signals,
    ) as process:
        try:
            while not (marks / "failed").exists() and process.poll() is None:
                time.sleep(0.02)
            if way == "lingers":
                os.killpg(process.pid, signal.SIGINT)  # as a terminal does
            message = process.communicate(timeout=5)[1]
        finally:
            process.kill()
    pids = [int(mark.stem) for mark in marks.glob("*.pid")]
    assert len(pids) == 4 and not any(map(is_alive, pids))
    assert not lasting(set(shared.iterdir()) - shared_before)
    assert list(output.parent.iterdir()) == [output] and output.read_text() == "earlier"
    return process.returncode, message


@pytest.mark.parametrize(
    ("way", "half"),
    [
        pytest.param(way, half, marks=() if row == column and row % 3 == 0 else pytest.mark.slow)
        for row, way in enumerate(WAYS)
        for column, half in enumerate(HALVES)
    ],
)
def test_a_rank_that_fails_is_named(tmp_path, tiny_model, shared_memory, way, half):
    status, message = fail(tmp_path, tiny_model, shared_memory, way, half)
    assert status == 1
    assert "rank 2" in message.splitlines()[0]


def test_ctrl_c(tmp_path, tiny_model, shared_memory):
    ending = fail(tmp_path, tiny_model, shared_memory, "lingers", "send_combine")
    assert ending == (130, "error: interrupted\n")


@pytest.mark.slow
def test_dockers_64_mb_hold_the_default_run_and_refuse_a_larger_one():
    assert in_small_shared_memory(BIN / "moecomm", "run").stdout.startswith("Verified")
    larger = in_small_shared_memory(BIN / "moecomm", "run", "--tokens", "512")
    [line] = larger.stderr.splitlines()
    assert larger.returncode == 2
    assert "bytes" in line and "free" in line and "--shm-size" in line
