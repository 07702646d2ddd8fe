"""The command keeps to what its caller set up, survives what is missing, and leaves nothing."""

import io
import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest
from rich.table import Table
from rich.text import Text

from moecomm._cli import output, progress
from tests.marks import BACKENDS_WITH_SLOW_MPI
from tests.moecomm.command import BIN, TINY_CONFIG, spawn
from tests.ranks.mpi_support import heed_signals, in_small_folder, processes_naming

slow = pytest.mark.slow
PROTOCOL = """
import os, pathlib, sys, time, threadpoolctl
from moecomm._protocols.lookup import PROTOCOLS

class Own(PROTOCOLS["counter"]):
    def send_dispatch(self, *args):
        {}
        return super().send_dispatch(*args)
"""


@pytest.fixture
def run_doing(tmp_path, tiny_model):
    """The words of a run whose ranks each execute a line of Python."""

    def words(line):
        (tmp_path / "own.py").write_text(PROTOCOL.format(line))
        protocol = f"{tmp_path / 'own.py'}:Own"
        return BIN / "moecomm", "run", "--model", tiny_model, "--protocol", protocol

    return words


@pytest.mark.skipif(sys.platform != "linux", reason="sets the affinity")
@pytest.mark.parametrize("backend", BACKENDS_WITH_SLOW_MPI)
@pytest.mark.parametrize(
    ("variable", "threads", "size", "cores", "expected"),
    [
        ("OMP_NUM_THREADS", 2, 2, 2, 2),
        pytest.param("OPENBLAS_NUM_THREADS", 1, 1, 2, 1, marks=slow),
        pytest.param("UNRELATED", 2, 1, 1, 1, marks=slow),
    ],
)
def test_threads_follow_variables_and_affinity(
    run_doing, backend, variable, threads, size, cores, expected
):
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    if len(allowed) < cores:
        pytest.skip(f"needs {cores} cores")
    tell = "print(*(p['num_threads'] for p in threadpoolctl.threadpool_info()), file=sys.stderr)"
    inherited = {name: value for name, value in os.environ.items() if "_THREADS" not in name}
    done = spawn(
        *run_doing(tell),
        *("--backend", backend, "-n", size),
        env=inherited | {variable: str(threads)},
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
    )
    told = {line for line in done.err.splitlines() if line.isdecimal()}
    assert (done.status, told) == (0, {str(expected)}), done.err


@pytest.mark.parametrize(
    ("redirection", "backend"),
    [
        ("2>&-", "sim"),
        pytest.param("2>&- <&-", "mpi", marks=[pytest.mark.mpi, slow]),
        pytest.param("2>/dev/full", "mpi", marks=[pytest.mark.mpi, slow]),
    ],
)
def test_standard_error_need_not_work(run_doing, redirection, backend):
    shell = "sh", "-c", f'exec "$@" {redirection}', "sh"
    command = *shell, *run_doing("print('noise', file=sys.stderr)"), "--backend", backend
    assert spawn(*command, "--json").json["verified"]
    refused = spawn(*command, "--bad")
    assert (refused.status, refused.out) == (2, "")


def test_a_check_needs_no_standard_stream():
    command = BIN / "moecomm", "check", "counter", "-n", 2, "--schedules", 1
    assert spawn("sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *command).status == 0


@slow
@pytest.mark.mpi
@pytest.mark.parametrize(
    ("size", "flags"),
    [("4k", ""), ("256k", "--tokens 1024"), ("4k", "--backend sim --report {}")],
)
def test_a_full_temporary_folder_is_named(tmp_path, tiny_model, size, flags):
    (folder := tmp_path / "small").mkdir()
    flags = flags.format(tmp_path / "report.html").split()
    command = "env", f"TMPDIR={folder}", BIN / "moecomm", "run", "--model", tiny_model, *flags
    done = in_small_folder(folder, size, *command)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2 and line.endswith("set TMPDIR to a folder with free space")


def test_a_deleted_working_folder_is_named_where_it_matters(
    command, run_tiny, tiny_model, tmp_path, monkeypatch
):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    assert run_tiny("--json").json["verified"]
    assert command("plan", "--json").json["ranks"] == 8
    for refused in (
        command("run", "--model", tiny_model),
        run_tiny("--output", "out.npz"),
        command("check", "own.py:main"),
    ):
        assert "the working folder has been deleted" in refused.refusal()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("backend", BACKENDS_WITH_SLOW_MPI)
@pytest.mark.parametrize(
    ("ending", "flags"),
    [
        (signal.SIGTERM, "--report report.html"),
        pytest.param(signal.SIGHUP, "--trace trace.json --output out.npz", marks=slow),
    ],
)
def test_a_run_that_is_told_to_end_leaves_nothing(run_doing, tmp_path, backend, ending, flags):
    (folder := tmp_path / "out").mkdir()
    linger = "print('in', file=sys.stderr, flush=True); time.sleep(600)"
    with subprocess.Popen(
        [*run_doing(linger), "-n", "2", "--backend", backend, *flags.split()],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder)},
        stderr=subprocess.PIPE,
        preexec_fn=heed_signals,
    ) as process:
        try:
            assert b"in\n" in process.stderr
            process.send_signal(ending)
            assert process.wait(30) == -ending
        finally:
            process.kill()
    assert (list(folder.iterdir()), processes_naming(folder)) == ([], [])


WRITING = """
import os, signal, sys, time
from moecomm._io.rank_zero import only_on_rank_zero
from moecomm._io.atomic import replacing

def work():
    with replacing(sys.argv[1]):
        try:
            signal.raise_signal(signal.SIGHUP)
        except BaseException:
            if sys.argv[2] != "catches":
                raise
    while sys.argv[2] == "catches":
        time.sleep(1)

if sys.argv[2] == "nohup":
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
only_on_rank_zero(work)
"""


@pytest.mark.parametrize(
    ("how", "status", "left"),
    [
        ("plain", -signal.SIGHUP, []),
        ("nohup", 0, ["out"]),
        pytest.param("catches", 128 + signal.SIGHUP, ["out"], marks=slow),
    ],
)
def test_a_hang_up_in_the_middle_of_a_write(tmp_path, how, status, left):
    done = spawn(sys.executable, "-c", WRITING, tmp_path / "out", how, preexec_fn=heed_signals)
    assert (done.status, [path.name for path in tmp_path.iterdir()]) == (status, left)


NAME = "a\x1b[2Jb\x9bc\u202ed"
SHOWN = r"a\x1b[2Jb\x9bc\u202ed"
RAW = re.compile("[\x1b\x9b\u202e]")


def test_escapes_in_names_are_spelt_out(command, run_doing, tmp_path):
    (folder := tmp_path / NAME).mkdir()
    (folder / "config.json").write_text(json.dumps(TINY_CONFIG))
    (folder / "own.py").write_text(
        f"def main(rank):\n    with rank.phase({NAME!r}):\n        raise ValueError({NAME!r})"
    )
    model = "--model", folder / "config.json"
    for status, done in (
        (0, command("plan", *model)),
        (0, command("plan", *model, "-n", "2,3")),
        (0, command("run", *model, "--backend", "sim")),
        (1, command("check", f"{folder}/own.py:main", "--schedules", 1)),
        (1, command(*run_doing(f"raise ValueError({NAME!r})")[1:], "--backend", "sim")),
        (2, command("plan", NAME)),
    ):
        said = done.out + done.err
        assert done.status == status and SHOWN in said and not RAW.search(said), said
    assert command("plan", "two\nlines").refusal().count(r"two\nlines") == 1


def test_our_colours_stay_where_they_were():
    screen = output._Screen(file=io.StringIO(), force_terminal=True, color_system="standard")
    screen.print(Text.assemble((NAME, "bold"), " ", ("ok", "bold")))
    assert screen.file.getvalue() == f"\x1b[1m{SHOWN}\x1b[0m \x1b[1mok\x1b[0m\n"
    grid = Table.grid()
    grid.add_row(Text(NAME), NAME)
    screen = output._Screen(file=io.StringIO(), markup=False, force_terminal=False)
    screen.print(grid)
    assert not RAW.search(screen.file.getvalue())


def test_escapes_in_progress_are_spelt_out(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LOG_LINES", 0.01)
    with progress.progress(NAME):
        while not (said := capsys.readouterr().err).strip():
            time.sleep(0.01)
    assert said.startswith(SHOWN)
