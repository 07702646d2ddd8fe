"""`pytest --moecomm-exec`"""

import sys

import pytest

from tests.moecomm.clients.support import EXEC, needs_torch, run_command
from tests.moecomm.command import BIN

pytestmark = needs_torch
SEES_THE_STAND_IN = "import importlib.util\nassert importlib.util.find_spec('torch_npu')\n"


@pytest.fixture
def run(tmp_path):
    def run(*words, start=(BIN / "pytest",)):
        """The plugin is named, so that it loads whether or not the checkout is installed anew."""
        only_ours = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "PYTEST_PLUGINS": "pytest_moecomm"}
        return run_command(*start, "-q", *words, cwd=tmp_path, **only_ours)

    return run


@pytest.mark.slow
def test_conftests_see_the_stand_ins_and_the_status_is_the_runs(run, tmp_path):
    option = "def pytest_addoption(parser): parser.addoption('--own')"
    (tmp_path / "conftest.py").write_text(SEES_THE_STAND_IN + option)
    (tmp_path / "test_it.py").write_text(
        "from moecomm._clients.chips import current_chip\n"
        "def test_chip(): assert current_chip() == 'Ascend910B'\n"
    )
    done = run("--moecomm-exec", "--moecomm-chip", "Ascend910B", "--own=1")
    assert done.status == 0 and done.out.count("1 passed") == 1, done.out + done.err
    assert run("--moecomm-chip=Ascend910B", start=(*EXEC, BIN / "pytest")).status == 0
    assert run("--moecomm-exec", "-k", "none").status == pytest.ExitCode.NO_TESTS_COLLECTED


def test_a_finding_fails_the_run_and_names_its_test(run, tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --moecomm-exec")
    (tmp_path / "test_it.py").write_text(
        "from moecomm._clients.misuse import misuse\ndef test_hides_it(): misuse('a mistake')"
    )
    done = run()
    assert (done.status, done.err) == (1, "\na mistake\n  test: test_it.py::test_hides_it\n")


@pytest.mark.slow
def test_the_working_folder_is_on_the_path_only_if_it_was(run, tmp_path):
    (tmp_path / "beside.py").touch()
    (tmp_path / "checks").mkdir()
    (tmp_path / "checks/test_it.py").write_text("def test_import(): import beside")
    assert run("--moecomm-exec", start=(sys.executable, "-m", "pytest")).status == 0
    assert "No module named 'beside'" in run("--moecomm-exec").out


def test_unused_it_imports_nothing_of_moecomm(run, tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\ndef test_modules():\n"
        "    assert {'pytest_moecomm', 'moecomm', 'torch'} & {*sys.modules} == {'pytest_moecomm'}"
    )
    assert run().status == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--moecomm-chip=Ascend950"], "--moecomm-chip needs --moecomm-exec"),
        (["--moecomm-exec", "--moecomm-chip=A2"], "--moecomm-chip is 'A2': use one of Ascend910B"),
    ],
)
def test_a_bad_option_is_a_usage_error(run, words, message):
    done = run(*words)
    assert done.status == pytest.ExitCode.USAGE_ERROR and message in done.err
