"""`moecomm exec` around commands that import no torch, and so start quickly."""

import contextlib
import os
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.moecomm.clients.support import EXEC, needs_torch, run_command
from tests.ranks.mpi_support import ROOT, heed_signals

pytestmark = needs_torch

# It prints its folder and the ids of itself, of a child that ignores SIGTERM in a session of its
# own, and of an orphan.
FAMILY = """
import os, signal, subprocess, sys, tempfile, time
tempfile.mkstemp()
signal.signal(signal.SIGTERM, signal.SIG_IGN)
deaf = subprocess.Popen(["sleep", "100"], start_new_session=True)
signal.signal(signal.SIGTERM, signal.SIG_DFL)
orphan = subprocess.check_output("sleep 100 >/dev/null & echo $!", shell=True, text=True)
print(tempfile.gettempdir(), os.getpid(), deaf.pid, int(orphan), flush=True)
"""
REPORT = "from moecomm._clients.misuse import misuse\n"


def python(program, *flags, **options):
    return run_command(*EXEC, *flags, sys.executable, "-c", program, **options)


def assert_all_gone(line):
    folder, *pids = line.split()
    assert len(pids) == 3 and not Path(folder).exists()
    assert [pid for pid in pids if Path("/proc", pid).exists()] == []


def test_arguments_input_output_and_status_pass_through():
    script = 'cat; echo "$@" >&2; exit 7'
    done = run_command(*EXEC, "--", "sh", "-c", script, "sh", "--chip", "--", "-h", stdin="hello")
    assert (done.status, done.out, done.err) == (7, "hello", "--chip -- -h\n")


def test_a_command_that_a_signal_ends_has_a_shells_status():
    assert run_command(*EXEC, "sh", "-c", "kill -9 $$").status == 137


def test_the_stand_ins_come_first_and_only_inside():
    program = "import importlib.util as u; print(*map(u.find_spec, ('torch_npu', 'deep_ep')))"
    assert python(program).out.count("origin='" + str(ROOT / "moecomm/_clients/stand-ins")) == 2
    assert "stand-ins" not in run_command(sys.executable, "-c", program).out
    path = run_command(*EXEC, "printenv", "PYTHONPATH", PYTHONPATH="own").out
    assert path.endswith("stand-ins:own\n")


def test_the_supervisor_imports_neither_torch_nor_numpy():
    done = run_command(sys.executable, "-X", "importtime", *EXEC[1:], "true")
    imported = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert "moecomm._clients.supervisor.supervise" in imported and not imported & {"torch", "numpy"}


def test_each_finding_is_printed_once_and_last_and_as_text():
    findings = "misuse('first'); misuse('first'); time.sleep(0.05); misuse('second \\x1b[2J')"
    done = python(f"{REPORT}import sys, time; {findings}; print('noise', file=sys.stderr)")
    lines = [line for line in done.err.splitlines() if line and not line.startswith("  test: ")]
    assert (done.status, lines) == (1, ["noise", "first", "second \\x1b[2J"])


def test_what_a_command_leaves_behind_goes_with_it():
    done = python(FAMILY)
    assert done.status == 0, done.err
    assert_all_gone(done.out)


def test_an_orphan_that_ends_is_collected_while_the_command_runs():
    script = "pid=$(sleep 0.1 >/dev/null & echo $!); while [ -e /proc/$pid ]; do sleep 0.1; done"
    assert run_command(*EXEC, "sh", "-c", script, seconds=30).status == 0


@pytest.mark.slow
def test_a_finding_ends_a_command_that_would_wait_for_ever():
    done = python(f"{FAMILY}{REPORT}misuse('stuck'); time.sleep(100)", seconds=30)
    assert done.status == 1 and done.err.startswith("\nstuck\n")
    assert_all_gone(done.out)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_everything(number):
    command = *EXEC, sys.executable, "-c", f"{FAMILY}time.sleep(100)"
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, preexec_fn=heed_signals
    ) as process:
        try:
            line = process.stdout.readline()
            process.send_signal(number)
            assert process.wait(30) == 128 + number
        finally:
            process.terminate()
    assert_all_gone(line)


@pytest.mark.slow
def test_semaphores_of_ended_processes_are_removed():
    program = (
        "import multiprocessing, os, signal, time; lock = multiprocessing.get_context('spawn')"
        ".Lock(); print(lock._semlock.name[1:], flush=True); "
        "signal.signal(signal.SIGTERM, signal.SIG_IGN); os.fork() and os._exit(0); time.sleep(100)"
    )
    name = python(program).out.strip()
    assert name and not Path(f"/dev/shm/sem.{name}").exists()


def test_a_process_that_was_there_before_is_left_alone():
    script = 'sleep 100 >/dev/null 2>&1 & echo $!; exec "$@" true'
    pid = int(run_command("sh", "-c", script, "sh", *EXEC).out)
    try:
        assert Path(f"/proc/{pid}/cmdline").read_text().startswith("sleep")
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def test_a_long_temporary_path_still_leaves_room_for_sockets(tmp_path):
    (deep := tmp_path / ("d" * 70)).mkdir()
    done = python("import multiprocessing.connection as c; c.Listener().close()", TMPDIR=deep)
    assert done.status == 0, done.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "there is no command to run"),
        (["no-such-command"], "the command 'no-such-command' was not found"),
        ([__file__], "test_supervisor.py' cannot be run (Permission denied)"),
        (["--chip", "A2", "true"], "chip is 'A2', which is not known: use one of Ascend910B"),
        (["--timeout", "0", "true"], "timeout is 0, but it must be a number of seconds"),
        (["--timeout", "nan", "true"], "timeout is nan"),
        (["--timeout", "soon", "true"], "timeout is 'soon'"),
        (["--json", "true"], "unrecognized arguments: --json"),
    ],
)
def test_bad_input_gets_one_line(words, message):
    assert message in run_command(*EXEC, *words).refusal()


def test_without_torch_it_says_what_to_install(tmp_path):
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if package.name in ("lazy_loader", "packaging"):
            (tmp_path / package.name).symlink_to(package)
    done = run_command(sys.executable, "-S", *EXEC[1:], "true", PYTHONPATH=f"{ROOT}:{tmp_path}")
    assert "needs torch, which is not installed: install moecomm's extra 'torch'" in done.refusal()


def test_a_python_without_moecomm_is_named(tmp_path):
    other = sys.executable, "-S", "-c", "import torch_npu"
    done = run_command(*EXEC, *other, PYTHONPATH="", cwd=tmp_path)
    assert done.status == 1 and f"runs {sys.executable}, which has no moecomm: install" in done.err
