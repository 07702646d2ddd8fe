"""The command under real launchers, and in processes that have only inherited their variables."""

import json
import os
import sys

import pytest

from ranks._host.launcher import MPICH, OPEN_MPI
from ranks._host.library import find_library
from tests.moecomm.command import BIN, launched, spawn

FAMILY = find_library().family
only_mpich = pytest.mark.skipif(FAMILY != MPICH, reason="needs MPICH's launcher")
only_open_mpi = pytest.mark.skipif(FAMILY != OPEN_MPI, reason="needs Open MPI's PMIx launcher")

INHERITED = {
    "step": "SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=1 SLURM_PTY_PORT=1 SLURM_JOB_ID=7",
    "pmi2": "SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=1 PMI_SIZE=4 PMI_RANK=1 PMI_FD=99",
    "pmix": "PMIX_RANK=1 PMIX_NAMESPACE=gone",
    "open-mpi": "OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_RANK=1 PMIX_RANK=1",
}
WITHOUT_MPI = [
    ("plan", "--model", "{model}"),
    ("run", "--model", "{model}", "--backend", "sim", "--tokens", "2"),
    ("check", "counter", "-n", "2", "--schedules", "1"),
]


def inherit(monkeypatch, kind):
    for pair in INHERITED[kind].split():
        monkeypatch.setenv(*pair.split("="))


@pytest.mark.parametrize("kind", INHERITED)
def test_inherited_variables_do_not_silence_the_command(command, monkeypatch, tiny_model, kind):
    inherit(monkeypatch, kind)
    for words in WITHOUT_MPI:
        assert command(*(word.format(model=tiny_model) for word in words), "--json").json
    assert "--bad" in command("plan", "--bad").refusal()
    assert "mpi4py.MPI" not in sys.modules


@pytest.mark.mpi
@pytest.mark.parametrize(
    "kind", ["pmi2", *(pytest.param(k, marks=pytest.mark.slow) for k in INHERITED if k != "pmi2")]
)
def test_with_inherited_variables_a_run_starts_its_own(command, monkeypatch, tiny_model, kind):
    inherit(monkeypatch, kind)
    run = command("run", "--model", tiny_model, "-n", 2, "--json").json
    assert (run["verified"], run["ranks"], run["backend"]) == (True, 2, "mpi")


@pytest.mark.mpi
@pytest.mark.parametrize("words", WITHOUT_MPI, ids=lambda words: words[0])
def test_under_a_launcher_work_without_mpi_is_done_once_and_needs_none(tiny_model, words):
    words = [word.format(model=tiny_model) for word in words]
    done = launched(2, "-m", "moecomm", *words, "--json", MPI4PY_LIBMPI="/no/such/libmpi.so")
    assert done.json["schema_version"] == 1  # a second object would not parse


SUBPROCESSES = """
import json, subprocess, sys, ranks

ranks.run(lambda rank: None, 2, backend="mpi")
if ranks.launcher().rank == 1:
    command = sys.executable, "-m", "moecomm", "run", "-n", "3", "--json", "--model", sys.argv[1]
    for close_fds in True, False:
        print(json.loads(subprocess.check_output(command, close_fds=close_fds))["ranks"])
ranks.run(lambda rank: None, 2, backend="mpi")
"""


@pytest.mark.mpi
@pytest.mark.slow
@pytest.mark.parametrize("options", [(), pytest.param(("-pmi-port",), marks=only_mpich)])
def test_a_ranks_subprocess_is_no_rank(tiny_model, options):
    done = launched(2, "-c", SUBPROCESSES, tiny_model, options=options)
    assert (done.status, done.out.split()) == (0, ["3", "3"]), done.err


@pytest.mark.mpi
@pytest.mark.slow
def test_the_launcher_can_be_ignored_and_the_refusal_says_how(tiny_model):
    command = "-m", "moecomm", "run", "--model", tiny_model, "-n", 2, "--json"
    assert "RANKS_IGNORE_LAUNCHER=1" in launched(1, *command).err
    assert launched(1, *command, RANKS_IGNORE_LAUNCHER="1").json["ranks"] == 2


@pytest.mark.mpi
@pytest.mark.slow
@only_mpich
def test_a_second_run_on_one_connection_gets_one_line(tiny_model):
    script = '"$0" run --model "$1" >/dev/null; "$0" run --model "$1"'
    done = spawn(BIN / "mpiexec", "-n", 2, "sh", "-c", script, BIN / "moecomm", tiny_model)
    assert "used up the connection" in done.refusal() and "RANKS_IGNORE_LAUNCHER=1" in done.err


SIZED_TESTS = """
import pytest

@pytest.mark.ranks(2, 3)
def test_size(rank):
    assert rank.size == 3
"""


@pytest.mark.mpi
@pytest.mark.slow
@pytest.mark.parametrize(
    "launcher",
    [
        pytest.param("mpiexec -pmi-port", marks=only_mpich),
        pytest.param("prterun --allow-run-as-root --map-by :OVERSUBSCRIBE", marks=only_open_mpi),
    ],
)
def test_a_launcher_that_tells_its_size_only_to_mpi(tiny_model, tmp_path, launcher):
    program, *options = launcher.split()

    def launch(name, *arguments):
        variables = os.environ | {"OMPI_MCA_osc": "^ucx"}
        command = BIN / program, *options, "-n", 3, BIN / name, *arguments
        return spawn(*command, cwd=tmp_path, env=variables)

    trace, report = tmp_path / "trace.json", tmp_path / "report.html"
    files = "--trace", trace, "--report", report
    run = launch("moecomm", "run", "--model", tiny_model, "--json", *files).json
    assert (run["verified"], run["ranks"]) == (True, 3)
    assert json.loads(trace.read_text())["metadata"]["ranks"] == 3
    assert "It ran under a launcher.</p>" in report.read_text()
    assert launch("moecomm", "plan", "--json").json["ranks"] == 8
    assert launch("moecomm", "doctor", "--json").json["checks"][-1]["detail"].startswith("3 ranks")
    (tmp_path / "test_sized.py").write_text(SIZED_TESTS)
    tests = launch("pytest", "--color=no", "-p", "no:cacheprovider", "--ranks-mpi", "test_sized.py")
    assert (tests.status, tests.out.count("1 passed, 1 skipped")) == (0, 3), tests.out
