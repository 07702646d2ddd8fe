"""Runs commands in the surroundings that a client of `moecomm exec` needs."""

import os
import socket
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.moecomm.command import Done
from tests.ranks.mpi_support import ROOT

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
