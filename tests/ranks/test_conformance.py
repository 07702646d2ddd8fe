"""Every case on every backend. The cases of a set-up with processes share one launch."""

import functools
import json
import subprocess
import sys

import pytest

from ranks._host.launcher import MPICH
from ranks._host.library import find_library
from tests.marks import first_quick
from tests.ranks.conformance import CASES
from tests.ranks.conformance.setups import SETUPS, SIZE
from tests.ranks.mpi_support import environment, two_nodes, under_mpiexec

TWO_HOSTS = two_nodes("127.0.0.1,127.0.0.2")  # the ranks are dealt out in turn


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    @functools.cache
    def launch(setup):
        folder = tmp_path_factory.mktemp(setup)
        arguments = "-m", "tests.ranks.conformance", setup, folder
        if setup == "attach":  # a process of its own, which is quicker to fork than pytest
            options = {"env": environment(), "capture_output": True, "text": True, "timeout": 240}
            job = subprocess.run([sys.executable, *arguments], **options)
        else:
            how = TWO_HOSTS if setup == "mpi-two-hosts" else {}
            job = under_mpiexec(SIZE, *arguments, timeout=240, **how)
        logs = [dict(map(json.loads, log.read_text().splitlines())) for log in folder.iterdir()]
        return logs, job.stdout + job.stderr

    return launch


@pytest.mark.parametrize("case", CASES)
def test_sim(case):
    CASES[case](SETUPS["sim"])


def test_sim_splits_nodes_as_mpi_does():
    CASES["windows.ranks_know_their_place"](SETUPS["sim-split"])


@pytest.mark.mpi
@pytest.mark.timeout(300)  # the first case of a set-up waits for all of them
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("setup", first_quick(["mpi", "mpi-split", "mpi-two-hosts"]))
def test_mpi(launch, setup, case):
    if setup == "mpi-two-hosts" and (find_library().family != MPICH or sys.platform != "linux"):
        pytest.skip("two hosts on loopback need MPICH's launcher and Linux")
    require_a_pass(case, SIZE, *launch(setup))


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("case", CASES)
def test_attach(launch, case):
    require_a_pass(case, 1, *launch("attach"))


def require_a_pass(case, processes, logs, output):
    assert len(logs) == processes, output
    for log in logs:
        if failure := log.get(case, f"the job ended before this case did:\n{output}"):
            pytest.fail(failure, pytrace=False)
