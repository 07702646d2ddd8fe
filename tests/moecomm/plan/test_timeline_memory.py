"""The memory guard of a timed run, against the peak of real ones."""

import re
import sys

import numpy as np
import pytest

import moecomm
from examples.pull_protocol import Pull
from tests.moecomm.api.support import call
from tests.moecomm.command import spawn

# Prints the refusal of a machine with no memory, and then what the real run added to its peak.
MEASURE = """
import re, sys, moecomm
from pathlib import Path
from moecomm._plan import timed_limits

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

keywords = dict(model="deepseek-v3", timeline=True, **eval(sys.argv[1]))
real, timed_limits.free_memory = timed_limits.free_memory, lambda: 0
try:
    moecomm.plan(**keywords)
except moecomm.InputError as error:
    print(error)
timed_limits.free_memory, before = real, peak()
moecomm.plan(**keywords)
print(peak() - before)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "keywords",
    [
        {"ranks": 96, "tokens": 2},
        {"ranks": 8, "tokens": 1024},
        {"ranks": 16, "tokens": 128, "protocol": "payload"},
        {"ranks": 16, "tokens": 128, "protocol": "dedup"},
        {"ranks": 16, "tokens": 128, "combine_quant": "int8"},
    ],
    ids=str,
)
def test_the_estimate_is_near_the_peak(keywords):
    done = spawn(sys.executable, "-c", MEASURE, keywords)
    assert done.status == 0, done.err
    refusal, peak = done.out.splitlines()
    needed = int(re.search(r"needs about ([\d,]+) bytes", refusal)[1].replace(",", ""))
    assert 0.8 <= needed / int(peak) <= 2.5


class Hoarder(Pull):
    def __init__(self, rank, spec, name):
        super().__init__(rank, spec, name)
        rank.window("hoard", 1 << 20, np.uint8, fill=1)


def test_a_run_that_would_not_fit_is_refused_and_leaves_no_trace(monkeypatch, tmp_path):
    monkeypatch.setattr("moecomm._plan.timed_limits.free_memory", lambda: 1000)
    with pytest.raises(moecomm.InputError, match=r"the timed run needs .* but 1,000 bytes"):
        call("plan", trace=tmp_path / "trace.json")
    assert list(tmp_path.iterdir()) == []


def test_windows_whose_fill_would_not_fit_are_refused(monkeypatch):
    monkeypatch.setattr("moecomm._plan.timed_exchange.free_memory", lambda: 1 << 20)
    with pytest.raises(moecomm.InputError, match="'hoard', fills would write 2,097,152 bytes"):
        call("plan", protocol=Hoarder)
