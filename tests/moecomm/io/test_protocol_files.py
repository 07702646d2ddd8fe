"""A protocol in a user's file is run when it is needed, and never stale."""

import importlib.util
import os
import py_compile
import sys

import pytest

import moecomm
import ranks

PROTOCOL = """
from pathlib import Path
from moecomm._protocols.counter import Counter
{imports}

with Path(__file__).with_name("runs").open("a") as runs:
    runs.write("x")

class Mine(Counter):
    def __init__(self, rank, spec, name):
        super().__init__(rank, spec, name)
        {late}
        Path(__file__).with_name("seen").write_text(str({value}))
"""


def write(folder, value, imports="", late=""):
    folder.mkdir(exist_ok=True)
    edit(folder / "mine.py", PROTOCOL.format(value=value, imports=imports, late=late))
    return f"{folder / 'mine.py'}:Mine"


def edit(path, text):
    """Leaves no trace in the file's time."""
    path.write_text(text)
    os.utime(path, (1e9, 1e9))


def spec_of(protocol):
    return moecomm.ExchangeSpec(num_experts=4, hidden=8, top_k=2, max_tokens=1, protocol=protocol)


def connect(rank, spec):
    moecomm.Exchange(rank, spec)


def seen(folder, spec):
    ranks.run(connect, 4, args=(spec,))
    return (folder / "seen").read_text()


def test_a_file_is_run_when_it_is_needed_and_once_for_all_ranks(tmp_path):
    path = list(sys.path)
    spec = spec_of(write(tmp_path, 1))
    assert not (tmp_path / "runs").exists() and sys.path == path
    assert [seen(tmp_path, spec), seen(tmp_path, spec)] == ["1", "1"]
    assert (tmp_path / "runs").read_text() == "x" and sys.path == path


def test_an_edit_is_seen_despite_bytecode_and_an_equal_size_and_time(tmp_path):
    spec = spec_of(write(tmp_path, 1))
    py_compile.compile(tmp_path / "mine.py")
    assert seen(tmp_path, spec) == "1"
    write(tmp_path, 2)
    assert seen(tmp_path, spec) == "2"
    assert (tmp_path / "runs").read_text() == "xx"


@pytest.mark.parametrize("when", ["imports", "late"])
@pytest.mark.parametrize("module", ["settings", ".settings", "parts.settings"])
def test_an_edit_of_a_neighbour_is_seen(tmp_path, monkeypatch, when, module):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    folder = tmp_path / "lab"
    spec = spec_of(write(folder, "VALUE", **{when: f"from {module} import VALUE"}))
    if module.startswith("."):
        (folder / "__init__.py").touch()
    neighbour = folder.joinpath(*module.split(".")).with_suffix(".py")
    neighbour.parent.mkdir(exist_ok=True)
    for value in "12":
        edit(neighbour, f"VALUE = {value}")
        assert seen(folder, spec) == value


def test_each_folder_has_its_own_neighbours(tmp_path, monkeypatch):
    for name in ("one", "two"):
        write(tmp_path / name, "VALUE", imports="from settings import VALUE")
        (tmp_path / name / "settings.py").write_text(f"VALUE = {name!r}")
    for name in ("one", "two", "one"):
        monkeypatch.chdir(tmp_path / name)
        assert seen(tmp_path / name, spec_of("mine.py:Mine")) == name


def test_other_code_cannot_import_from_the_files_folder(tmp_path):
    (tmp_path / "unrelated.py").touch()
    seen(tmp_path, spec_of(write(tmp_path, 1)))
    assert importlib.util.find_spec("unrelated") is None


def test_a_file_that_was_broken_works_once_it_is_mended(tmp_path):
    path, spec = list(sys.path), spec_of(write(tmp_path, 1, imports="1 / 0"))
    with pytest.raises(ranks.ProtocolError, match="does not import: ZeroDivisionError at line 4"):
        seen(tmp_path, spec)
    assert sys.path == path
    write(tmp_path, 1)
    assert seen(tmp_path, spec) == "1"


@pytest.mark.parametrize("protocol", ["countr", "mine.py:", int, moecomm.Protocol])
def test_a_spec_refuses_what_it_can_tell_without_running_a_file(protocol):
    with pytest.raises(moecomm.InputError):
        spec_of(protocol)


@pytest.mark.parametrize("backend", ["sim", "mpi"])
@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("gone.py:Mine", "no such file"),
        ("mine.py:Yours", "use one of Mine"),
        ("mine.py:Path", "not known"),
    ],
)
def test_the_command_refuses_a_bad_target(command, tiny_model, tmp_path, backend, target, message):
    write(tmp_path, 1)
    flags = ("--model", tiny_model, "--backend", backend, "--protocol", tmp_path / target)
    assert message in command("run", *flags).refusal()
