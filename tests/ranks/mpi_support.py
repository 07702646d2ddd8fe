"""Starting Python under a real launcher, with a time limit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ranks._mpi.environment import OPEN_MPI, thread_limits
from ranks._mpi.library import find_library

ROOT = Path(__file__).parents[2]


def environment(**extra):
    return {**os.environ, "PYTHONPATH": str(ROOT), **extra}


def in_small_shared_memory(*command):
    """Runs a command with a /dev/shm of its own, of Docker's default size."""
    mount = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    cramped = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if not shutil.which("unshare") or subprocess.run([*cramped, "true"]).returncode:
        pytest.skip("cannot mount a private /dev/shm here")
    options = {"env": environment(), "capture_output": True, "text": True, "timeout": 60}
    return subprocess.run([*cramped, *command], **options)


def two_nodes(hosts):
    """Options for `under_mpiexec`. MPICH takes two loopback addresses for two machines."""
    return {
        "options": ("-iface", "lo", "-launcher", "fork", "-hosts", hosts),
        "FI_PROVIDER": "tcp",
        "FI_TCP_IFACE": "lo",
        "UCX_NET_DEVICES": "lo",
    }


def under_mpiexec(size, *python_args, options=(), timeout=60, **variables):
    library = find_library()
    if library.family == OPEN_MPI:
        options = ("--allow-run-as-root", "--oversubscribe", "--mca", "osc", "^ucx", *options)
    return subprocess.run(
        [library.mpiexec(), *options, "-n", str(size), sys.executable, *map(str, python_args)],
        # The launcher's own limit ends the ranks too.
        env=environment(MPIEXEC_TIMEOUT=str(timeout), **thread_limits(size), **variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout + 10,
    )
