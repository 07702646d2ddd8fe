"""What docs/architecture.md says of changing the code, tried on a copy of it."""

import json
import os
import re
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from tests.moecomm.command import BIN, TINY_CONFIG, spawn

ROOT = Path(__file__).parents[1]
# Scales for 64 elements, where the built-in fp8 has them for 128.
NEW_FORMAT = """
FORMATS["fp8-64"] = _block_fp8("e4m3", block=64, worst_error=16 / 448, gross_error=0.2)
"""


@pytest.fixture
def copy(tmp_path):
    half_written = shutil.ignore_patterns("*.pyc.*")  # by other processes, and soon renamed
    for package in ("moecomm", "quant", "ranks"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=half_written)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    return tmp_path


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def spawn_in(copy, *command):
    return spawn(*command, cwd=copy, env=os.environ | {"PYTHONPATH": str(copy), "COLUMNS": "200"})


@pytest.mark.parametrize("package", ["moecomm", "ranks"])
def test_the_page_draws_the_floors_that_are_enforced(package):
    linter = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    [floors] = (
        each["layers"] for each in linter["contracts"] if each.get("containers") == [package]
    )
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    picture = page.partition(f"## Inside {package}")[2].split("```")[1]
    drawn = re.findall(r"^_\w+(?: \| _\w+)*", picture, re.MULTILINE)
    assert drawn == [floor for floor in floors if floor != "__main__"]


@pytest.mark.parametrize(
    "words", [[], ["run"], ["plan"], ["fit"], ["check"], ["matmul"], ["doctor"], ["exec"]], ids=str
)
def test_help_imports_nothing_heavy(words):
    done = spawn(sys.executable, "-X", "importtime", "-m", "moecomm", *words, "--help")
    imported = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert done.out.startswith("usage: moecomm") and "moecomm._cli.parser" in imported
    assert not imported & {"numpy", "mpi4py", "rich"}


@pytest.mark.parametrize(
    ("command", "unneeded"),
    [
        ("check", {"moecomm._scenario", "moecomm._workload"}),
        ("plan", {"moecomm._run.experiment"}),
        ("run", {"moecomm._plan.plan"}),
    ],
)
def test_a_command_does_not_import_the_work_of_another(command, unneeded):
    code = f"import sys, moecomm._cli.{command}; print(*sys.modules)"
    imported = set(spawn(sys.executable, "-c", code).out.split())
    assert f"moecomm._cli.{command}" in imported
    assert not imported & {*unneeded, "rich.progress"}


def test_a_new_wire_format_touches_one_file(copy):
    append(copy / "moecomm/_transport/formats.py", NEW_FORMAT)
    (copy / "config.json").write_text(json.dumps(TINY_CONFIG | {"hidden_size": 256}))
    moecomm = sys.executable, "-m", "moecomm"
    flags = "--model", "config.json", "-n", 2, "--tokens", 4, "--quant", "fp8,fp8-64", "--json"
    flags += "--routing", "uniform", "--report", "report.html"
    old, new = spawn_in(copy, *moecomm, "run", "--backend", "sim", *flags).json["runs"]
    assert new["verified"] and new["dispatch_row_bytes"] == 256 + 4 * 4
    assert 0 < new["relative_error"]["float32"] != old["relative_error"]["float32"]
    planned = spawn_in(copy, *moecomm, "plan", *flags).json["plans"][1]
    assert planned["dispatch"]["matrix"] == new["dispatch"]["matrix"] != old["dispatch"]["matrix"]
    assert "fp8-64" in spawn_in(copy, *moecomm, "run", "--help").out


@pytest.mark.slow
@pytest.mark.skipif(not (BIN / "lint-imports").exists(), reason="needs the lint extra")
@pytest.mark.parametrize(
    ("file", "imported", "contract"),
    [
        ("moecomm/_transport/formats.py", "moecomm._transport.wire", "in a circle"),
        ("quant/_formats.py", "quant._mx", "in a circle"),
        ("ranks/_sim/operation.py", "ranks._sim.machine", "in a circle"),
        ("ranks/_sim/verbs.py", "ranks._checker.event", "the floors of ranks"),
        ("moecomm/_transport/spec.py", "moecomm._protocols.base", "the floors of moecomm"),
        ("moecomm/_plan/timing.py", "moecomm._run.bits", "the floors of moecomm"),
        ("moecomm/_api/calls.py", "argparse", "knows argparse"),
    ],
)
def test_import_linter_refuses_a_wrong_import(copy, file, imported, contract):
    append(copy / file, f"import {imported}\n")
    done = spawn_in(copy, BIN / "lint-imports", "--no-cache")
    assert done.status == 1 and f"{contract} BROKEN" in done.out, done.out
