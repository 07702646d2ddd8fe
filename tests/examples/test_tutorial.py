import re
import runpy
import sys

import pytest

import ranks
from tests.examples.transcripts import PAGES, ROOT, refreshed
from tests.moecomm.command import spawn

COMBINE = ROOT / "examples" / "tutorial" / "combine.py"
SCALE = COMBINE.with_name("scale.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pasted_output_is_real(page, tmp_path):
    assert page.read_text() == refreshed(page, tmp_path), "run python -m tests.examples.transcripts"


@pytest.mark.parametrize("page", ["tutorial.md", "porting.md"])
def test_the_tutorials_code_is_the_examples(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    source = "".join(path.read_text() for path in COMBINE.parent.glob("*.py"))
    assert blocks
    assert [block for block in blocks if block not in source] == []


@pytest.mark.parametrize(
    ("name", "size", "ok"),
    [
        ("once", 4, True),
        ("repeated", 2, False),
        ("alternating", 2, True),
        ("alternating", 3, False),
        ("acknowledged", 4, True),
    ],
)
def test_each_step_gets_the_verdict_that_the_text_gives(name, size, ok):
    program = runpy.run_path(str(COMBINE))[name]
    report = ranks.check(program, size, exhaustive=ok, schedules=12)
    assert (report.ok, report.exhaustive) == (ok, ok)


@pytest.mark.mpi
def test_it_runs_as_a_script():
    assert spawn(sys.executable, COMBINE).out == "[1.0, 3.0, 5.0, 3.0]\n"


@pytest.mark.parametrize(
    ("name", "rounds", "ok"),
    [("ported", 1, True), ("ported", 2, False), ("fixed", 2, True), ("fixed", 3, True)],
)
def test_each_step_of_the_port_gets_the_verdict_that_the_text_gives(name, rounds, ok):
    report = ranks.check(runpy.run_path(str(SCALE))[name], 2, args=(rounds,), exhaustive=True)
    assert (report.ok, report.exhaustive) == (ok, True)


@pytest.mark.mpi
def test_the_port_gives_the_right_values_on_mpi_in_spite_of_its_race():
    printed = spawn(sys.executable, SCALE).out
    assert printed == "[[20.0, 22.0, 24.0, 26.0], [0.0, 2.0, 4.0, 6.0]]\n"
    assert f"`{printed.strip()}`" in (ROOT / "docs/porting.md").read_text()


@pytest.mark.slow
def test_its_own_tests_pass():
    done = spawn(sys.executable, "-m", "pytest", COMBINE.parent, "-p", "no:cacheprovider")
    assert (done.status, "6 passed" in done.out) == (0, True), done.out
