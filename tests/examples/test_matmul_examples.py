"""The examples of the fused matmuls, which check their own results."""

import runpy
import sys

import pytest

from tests.examples.kernels import assert_proved
from tests.examples.transcripts import ROOT
from tests.moecomm.command import spawn

FOLDER = ROOT / "examples" / "matmul"
SHAPES = {"all_gather.py": (18, 8), "reduce_scatter.py": (6, 8)}


@pytest.mark.parametrize("name", SHAPES)
def test_it_is_proved(name):
    assert_proved(runpy.run_path(str(FOLDER / name))["main"], 2, 3)


@pytest.mark.slow
@pytest.mark.mpi
@pytest.mark.parametrize("name", SHAPES)
def test_it_runs_as_a_script(name):
    done = spawn(sys.executable, FOLDER / name)
    assert (done.status, done.out) == (0, f"{[SHAPES[name]] * 3}\n"), done.err
