"""`run` and `plan` under a real Slurm, started in each of the ways that people start things."""

import json
import shlex
import tempfile
from pathlib import Path

import pytest

from ranks._host.launcher import MPICH
from ranks._host.library import find_library
from tests.moecomm.command import TINY_CONFIG
from tests.slurm import one_node_cluster

pytestmark = [pytest.mark.slow, pytest.mark.mpi, pytest.mark.timeout(400)]

IS_MPICH = find_library().family == MPICH
OWN_INTERFACE, OTHER_INTERFACE = ("pmi2", "pmix") if IS_MPICH else ("pmix", "pmi2")
SRUN = f"srun --mpi={OWN_INTERFACE}"
RUN = "moecomm run --model config.json --json"
PLAN = "moecomm plan --model config.json --json"


@pytest.fixture(scope="module")
def cluster():
    # Not under pytest's folder, whose path may be too long for a socket's.
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:
        Path(folder, "config.json").write_text(json.dumps(TINY_CONFIG))
        with one_node_cluster(Path(folder)) as cluster:
            require_interface(cluster, OWN_INTERFACE)
            yield cluster


def require_interface(cluster, interface):
    if interface not in cluster.shell("srun --mpi=list 2>&1").out:
        pytest.skip(f"this Slurm has no {interface}: .ci/run names the packages")


def results(cluster, launch, *commands):
    """What each command prints, on all processes, when `launch` runs them as a script."""
    outputs = [cluster.folder / f"output-{number}" for number in range(len(commands))]
    for output in outputs:
        output.unlink(missing_ok=True)
    lines = (f"{command} >> {output}\n" for command, output in zip(commands, outputs, strict=True))
    (cluster.folder / "job.sh").write_text(f"#!/bin/sh -e\n{''.join(lines)}")
    (cluster.folder / "job.sh").chmod(0o755)
    done = cluster.shell(launch)
    assert done.status == 0, done.out + done.err
    return [json.loads(output.read_text()) for output in outputs]  # a second object would not parse


def at_a_terminal(command):
    """Gives the command a terminal, at which the script's name is typed."""
    return f"echo './job.sh; exit' | script -qec {shlex.quote(command)} /dev/null"


def on_mpi(run):
    assert (run["verified"], run["backend"]) == (True, "mpi")
    return run["ranks"]


def test_srun_makes_the_ranks(cluster):
    assert on_mpi(cluster.shell(f"{SRUN} -n 3 {RUN}").json) == 3
    assert cluster.shell(f"{SRUN} -n 3 {PLAN}").json["ranks"] == 8


def test_a_wrapper_script_is_a_rank_and_only_mpi_runs_use_its_connection(cluster):
    launch = f"{SRUN} -n 3 ./job.sh"
    plan, simulated, run, _ = results(cluster, launch, PLAN, f"{RUN} --backend sim", RUN, PLAN)
    assert (plan["ranks"], simulated["backend"], on_mpi(run)) == (8, "sim", 3)


ON_TASK_1 = "test $SLURM_PROCID != 1 ||"
# `sbatch --wait` looks ever more rarely, and would add half a minute.
UNTIL_IDLE = 'while test -n "$(squeue --noheader)"; do sleep 0.2; done; cat slurm-*.out'
SESSIONS = {
    "salloc": "salloc -n 2 ./job.sh",
    "salloc's shell": at_a_terminal("env SHELL=/bin/sh salloc -n 2"),
    "sbatch": f"sbatch -n 2 job.sh && {UNTIL_IDLE}",
    "pty": at_a_terminal("srun -n 2 --pty bash --norc"),
    "pty with mpi": at_a_terminal(f"{SRUN} -n 2 --pty bash --norc"),
    "sbatch from a step": f"srun -n 2 sh -c '{ON_TASK_1} sbatch job.sh' && {UNTIL_IDLE}",
}


@pytest.mark.parametrize("session", SESSIONS)
def test_a_session_is_no_rank(cluster, session):
    commands = PLAN, f"{RUN} --backend sim", f"{RUN} -n 3", RUN
    plan, simulated, first, second = results(cluster, SESSIONS[session], *commands)
    assert (plan["ranks"], simulated["ranks"], on_mpi(first), on_mpi(second)) == (8, 4, 3, 4)


@pytest.mark.parametrize("session", ["salloc", "salloc's shell", "pty with mpi"])
def test_srun_from_a_session_makes_ranks(cluster, session):
    wrapped = f"{SRUN} --overlap -n 2 sh -c '{RUN} && true'"
    [run] = results(cluster, SESSIONS[session], wrapped)
    assert on_mpi(run) == 2


def test_a_step_of_one_task_may_run_again(cluster):
    first, second = results(cluster, f"{SRUN} -n 1 ./job.sh", RUN, RUN)
    assert (on_mpi(first), on_mpi(second)) == (1, 4 if IS_MPICH else 1)


def test_a_step_without_mpi_plans_once(cluster):
    assert results(cluster, "srun -n 3 ./job.sh", PLAN)[0]["ranks"] == 8


def refusal(done):
    [line] = [line for line in done.err.splitlines() if line.startswith("error: ")]
    assert (done.status, done.out) == (2, "")
    assert "RANKS_IGNORE_LAUNCHER=1" in line and "Abort" not in done.err
    return line


@pytest.mark.parametrize("interface", ["none", OTHER_INTERFACE])
def test_the_wrong_interface_is_refused_with_the_right_one(cluster, interface):
    require_interface(cluster, interface)
    assert f"--mpi={OWN_INTERFACE}" in refusal(cluster.shell(f"srun --mpi={interface} -n 2 {RUN}"))


@pytest.mark.skipif(not IS_MPICH, reason="a PMIx server serves any number of programs")
def test_a_second_run_in_a_step_is_refused_unless_it_ignores_the_launcher(cluster):
    done = cluster.shell(f"{SRUN} -n 2 sh -c '{RUN} > /dev/null; {RUN}'")
    assert "used up the connection to Slurm's launcher" in refusal(done)
    alone = f"{ON_TASK_1} RANKS_IGNORE_LAUNCHER=1 {RUN} -n 3"
    assert list(map(on_mpi, results(cluster, f"{SRUN} -n 2 ./job.sh", RUN, alone))) == [2, 3]
