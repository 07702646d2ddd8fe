"""Runs a client's script under `moecomm exec`, as a user would."""

import os
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.moecomm.command import Done

ROOT = Path(__file__).parents[3]
EXEC = sys.executable, "-m", "moecomm", "exec"
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs the torch extra")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def client_environment(**variables):
    """`init_process_group` needs only a rank and a size in it, and clients can import `tests`."""
    return os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": str(ROOT),
        **{name: str(value) for name, value in variables.items()},
    }


def run_command(*command, seconds=100, stdin="", cwd=None, **variables):
    """Past the time limit it sends SIGTERM, at which `moecomm exec` ends all that it started."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    words, environment = [str(word) for word in command], client_environment(**variables)
    with subprocess.Popen(words, env=environment, cwd=cwd, text=True, **pipes) as process:
        try:
            out, err = process.communicate(stdin, timeout=seconds)
        except subprocess.TimeoutExpired:
            process.terminate()
            pytest.fail(f"it still ran after {seconds} s:\n{process.communicate(timeout=10)[1]}")
        finally:
            process.terminate()
    return Done(process.returncode, out, err)


def run_client(script, *arguments, chip=None, **options):
    """Runs `python script arguments`. Keywords in capitals are environment variables."""
    flags = ["--chip", chip] if chip else []
    return run_command(*EXEC, *flags, sys.executable, script, *arguments, **options)
