"""Starting Python under a real launcher, with a time limit."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ranks._host.cores import thread_limits
from ranks._host.launcher import OPEN_MPI
from ranks._host.library import find_library

ROOT = Path(__file__).parents[2]


def environment(**extra):
    return {**os.environ, "PYTHONPATH": str(ROOT), **extra}


def heed_signals():
    """For `preexec_fn`. A background job or nohup, as in CI, passes on that they are ignored."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def processes_naming(folder):
    """Those whose TMPDIR it is."""
    found = []
    for file in Path("/proc").glob("[0-9]*/environ"):
        try:
            if f"TMPDIR={folder}".encode() in file.read_bytes():
                found.append(file.parent.name)
        except OSError:
            continue
    return found


def in_small_shared_memory(*command):
    """Runs a command with a /dev/shm of its own, of Docker's default size."""
    return in_small_folder("/dev/shm", "64m", *command)


def in_small_folder(folder, size, *command):
    """Runs a command to which this folder is an empty file system of this size."""
    mount = f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"'
    cramped = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, folder]
    if not shutil.which("unshare") or subprocess.run([*cramped, "true"]).returncode:
        pytest.skip(f"cannot mount a private {folder} here")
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
