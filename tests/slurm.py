"""A real Slurm of one node, whose key, settings and state are in one temporary folder.

It has a network of its own with nothing but loopback, because `srun` listens on every address
whatever Slurm is told. Its ports can therefore be fixed, too.
"""

import contextlib
import os
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.moecomm.command import BIN, Done

_PATH = f"{BIN}:{os.environ['PATH']}:/usr/sbin:/sbin"
_PROGRAMS = ("slurmctld", "slurmd", "srun", "munged", "unshare", "nsenter", "ip", "script")
# Slurm resolves no address at all on a machine whose only one is 127.0.0.1.
_NETWORK = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo up && exec cat"
_SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
TmpFS={folder}
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
LaunchParameters=use_interactive_step
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MessageTimeout=60
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=64
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@dataclass(frozen=True)
class Cluster:
    folder: Path
    network: int  # a process that is in it

    def start(self, *command, **options):
        inherited = {name: value for name, value in os.environ.items() if "SLURM" not in name}
        return subprocess.Popen(
            ["nsenter", f"--net=/proc/{self.network}/ns/net", *map(str, command)],
            env=inherited | {"SLURM_CONF": str(self.folder / "slurm.conf"), "PATH": _PATH},
            cwd=self.folder,
            text=True,
            **{"stdin": subprocess.DEVNULL} | options,
        )

    def shell(self, line):
        with self.start("sh", "-c", line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as shell:
            try:
                out, err = shell.communicate(timeout=200)
            except BaseException:
                shell.kill()
                raise
        return Done(shell.returncode, out, err)

    def wait_until(self, line):
        deadline = time.monotonic() + 60
        while self.shell(line).status:
            if time.monotonic() > deadline:
                pytest.fail(f"never true: {line}\n{(self.folder / 'log').read_text()}")
            time.sleep(0.1)


@contextlib.contextmanager
def one_node_cluster(folder):
    _skip_unless_possible()
    host = os.uname().nodename.partition(".")[0]
    (folder / "slurm.conf").write_text(_SETTINGS.format(folder=folder, host=host))
    # The first version's plugin does nothing until it is used. The second's needs systemd.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "key").touch(0o600)
    (folder / "key").write_bytes(os.urandom(128))
    with contextlib.ExitStack() as stack:
        cluster = Cluster(folder, stack.enter_context(_private_network()))
        log = stack.enter_context((folder / "log").open("w"))

        def serve(*command):
            stack.callback(_stop, cluster.start(*command, stdout=log, stderr=log))

        files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
        serve("munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
        cluster.wait_until("munge --no-input --socket=munge")
        serve("slurmctld", "-D")
        serve("slurmd", "-D")
        cluster.wait_until("sinfo --noheader --format=%T | grep -x idle")
        try:
            yield cluster
        finally:
            cluster.wait_until('scancel --user=root && test -z "$(squeue --noheader)"')


def _skip_unless_possible():
    if missing := [name for name in _PROGRAMS if not shutil.which(name, path=_PATH)]:
        pytest.skip(f"{missing[0]} is not installed: .ci/run names the packages")
    if os.geteuid():
        pytest.skip("only root can start Slurm")
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("cannot make a private network here")


@contextlib.contextmanager
def _private_network():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = "unshare", "--net", "sh", "-c", _NETWORK
    with subprocess.Popen(command, env={"PATH": _PATH}, **pipes) as holder:
        assert holder.stdout.readline() == b"up\n"
        yield holder.pid


def _stop(daemon):
    daemon.terminate()
    try:
        daemon.wait(20)
    except subprocess.TimeoutExpired:
        daemon.kill()
        daemon.wait()
