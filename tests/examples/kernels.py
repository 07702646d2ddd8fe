"""What the tests of examples/kernels share."""

import runpy
from types import SimpleNamespace

import pytest

import ranks
from tests.examples.transcripts import ROOT
from tests.marks import BACKENDS

KERNELS = ROOT / "examples" / "kernels"
on_both_backends = pytest.mark.parametrize("backend", BACKENDS)


def load(name):
    return SimpleNamespace(**runpy.run_path(str(KERNELS / f"{name}.py")))


def lines_with(name, *texts):
    """The numbers of the kernel's lines that hold one of these texts."""
    lines = (KERNELS / f"{name}.py").read_text().splitlines()
    return [n for n, line in enumerate(lines, 1) if any(text in line for text in texts)]


def without(name, *numbers):
    """The kernel's module, with `pass` in place of these lines."""
    path = KERNELS / f"{name}.py"
    lines = path.read_text().splitlines()
    for number in numbers:
        line = lines[number - 1]
        lines[number - 1] = line.removesuffix(line.lstrip()) + "pass"
    names = {"__name__": name}
    exec(compile("\n".join(lines), path, "exec"), names)
    return SimpleNamespace(**names)


def kinds(report):
    return {finding.kind for finding in report.findings}


def assert_proved(program, size, *args):
    report = ranks.check(program, size, args=args, exhaustive=True)
    assert report.ok and report.exhaustive, report
