"""No command writes over a file that it also reads or writes."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.moecomm.command import BIN, EXAMPLES, spawn
from tests.moecomm.files_support import INDEX, save_checkpoint

PULL = EXAMPLES / "pull_protocol.py"


@pytest.fixture
def folder(tmp_path, tiny_model, monkeypatch):
    """The working and home folder, with a file of every kind."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    np.savez("a.npz", hidden_states=np.ones((4, 64)))
    Path("soft.npz").symlink_to("a.npz")
    Path("hard.npz").hardlink_to("a.npz")
    Path("dangling.npz").symlink_to("new.npz")
    Path("here").symlink_to(".")
    for name in ("ids.csv", "map.json", "links.toml"):
        Path(name).write_text("never read")
    shutil.copy(PULL, "own.py")
    Path("model").mkdir()
    save_checkpoint(Path("model"), sharded=True)
    return tmp_path


def contents(folder):
    files = [*folder.iterdir(), *(folder / "model").iterdir()]
    return {path: path.read_bytes() for path in files if path.is_file()}


@pytest.mark.parametrize(
    "flags",
    [
        "run --input a.npz --output a.npz",
        "run --input a.npz --output model/../a.npz",
        "run --input ~/a.npz --output ./a.npz",
        "run --input a.npz --output soft.npz",
        "run --input soft.npz --trace a.npz",
        "run --input a.npz --report hard.npz",
        "run --output new.npz --report new.npz",
        "run --output dangling.npz --trace here/new.npz",
        "run --balance --save-placement ~/new --trace new",
        "run --placement map.json --save-placement map.json",
        "run --routing ids.csv --report ids.csv",
        "run --protocol own.py:Pull --trace own.py",
        "run --report config.json",
        "run --model model --output model/shard-5.safetensors",
        "run --model model --output model/model.safetensors",
        "run --model model --trace model/config.json",
        f"plan --model model --csv model/{INDEX}",
        "plan --csv new --report new",
        "plan --routing ids.csv --csv ids.csv",
        "plan --topology links.toml --report links.toml",
        "plan -n 2 --balance --save-placement config.json",
    ],
)
def test_two_paths_that_are_one_file_are_refused(command, folder, flags):
    before, (name, *flags) = contents(folder), flags.split()
    line = command(name, "--model", "config.json", *flags).refusal()
    assert "are the same file" in line and f"{flags[-2]} {flags[-1]!r}" in line
    assert contents(folder) == before


def test_names_that_are_no_files_may_name_an_output(command, folder):
    for _ in range(2):
        assert command("plan", "--csv", "uniform", "--report", "granite-1b").status == 0
        assert command("plan", "--csv", "-", "--report", "h800-cx7").status == 0


def test_an_output_may_lie_beside_a_checkpoint(run_tiny, folder):
    for _ in range(2):
        assert run_tiny("--model", "model", "--output", "model/out.safetensors").status == 0


def test_one_file_may_be_read_twice(run_tiny, folder):
    arrays = {"hidden_states": np.ones((4, 64)), "topk_ids": np.array([[0, 1]] * 4)}
    save_file(arrays, "both.safetensors")
    flags = "--protocol", "own.py:Pull,./own.py:Pull", "--input", "both.safetensors"
    assert run_tiny(*flags, "--report", "report.html").status == 0


@pytest.mark.parametrize(
    "flags", ["plan --json --csv out", "run --report ./out", "check counter --trace here/out"]
)
def test_standard_output_is_a_file_too(folder, flags):
    def redirected(name):
        return spawn("sh", "-c", f'"$0" {flags} > {name}', BIN / "moecomm")

    assert "and standard output are the same file" in redirected("out").refusal()
    if flags.startswith("plan"):
        assert redirected("other").status == 0
        assert Path("other").read_text().startswith("{") and Path("out").read_text()


@pytest.mark.parametrize(
    "flags",
    [
        "check program.py:main --trace helper.py",
        "check program.py:main --trace link.json",
        "run --model config.json --protocol own.py:Pull --report helper.py",
    ],
)
def test_a_module_that_may_be_imported_is_not_overwritten(command, folder, flags):
    Path("helper.py").write_text("VALUE = 1")
    Path("link.json").symlink_to("helper.py")
    Path("program.py").write_text("def main(rank):\n    import helper")
    assert "is a Python module" in command(*flags.split()).refusal()
    assert Path("helper.py").read_text() == "VALUE = 1"
