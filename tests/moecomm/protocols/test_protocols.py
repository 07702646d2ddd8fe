"""The built-in protocols are clean, and need every line of their signalling."""

import inspect
import re

import pytest

import ranks
from moecomm._exchange.trial import trial
from moecomm._protocols.lookup import PROTOCOLS
from moecomm._transport.blocks import BlockMailbox

SIGNALLING = re.compile(r"\s+self\.(rank\.fence|[\w.]+\.wait|[\w.]+\.write)\(.*\)")


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(("size", "per_node"), [(1, None), (2, None), (3, 2), (4, 2), (5, 3)])
def test_proved(protocol, size, per_node):
    report = ranks.check(trial, size, args=(protocol, 5), exhaustive=True, ranks_per_node=per_node)
    assert report.ok and report.exhaustive, report


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("schedules", [4, pytest.param(200, marks=pytest.mark.slow)])
def test_clean_under_sampling_at_eight_ranks(protocol, schedules):
    report = ranks.check(trial, 8, args=(protocol,), schedules=schedules, ranks_per_node=3)
    assert report.ok, report


def mutants(name):
    """The protocol's source without one fence, wait or clear, or without its second half."""
    lines = inspect.getsource(inspect.getmodule(PROTOCOLS[name])).splitlines()
    for number, line in enumerate(lines):
        if SIGNALLING.fullmatch(line):
            changed = re.sub(r"\S.*", "pass", line)
        elif "self.round % 2" in line:
            changed = line.replace("% 2", "% 1")
        else:
            continue
        source = "\n".join([*lines[:number], changed, *lines[number + 1 :]])
        yield pytest.param(name, source, id=f"{name}:{number + 1}:{line.strip()}")


@pytest.mark.parametrize(
    ("name", "fences", "waits"), [("counter", 2, 2), ("payload", 1, 3), ("dedup", 2, 2)]
)
def test_each_fence_wait_clear_and_the_second_half_has_a_mutant(name, fences, waits):
    assert len(list(mutants(name))) == fences + 2 * waits + 1


@pytest.mark.slow
@pytest.mark.parametrize(("name", "source"), [m for name in PROTOCOLS for m in mutants(name)])
def test_every_mutant_is_caught(name, source, monkeypatch):
    namespace = {}
    exec(compile(source, f"{name}.py", "exec"), namespace)
    monkeypatch.setitem(PROTOCOLS, name, namespace[PROTOCOLS[name].__name__])
    assert not ranks.check(trial, 4, args=(name,), schedules=4, ranks_per_node=2).ok


@pytest.mark.parametrize("protocol", ["payload", "dedup"])
@pytest.mark.parametrize("size", [2, 3])
def test_mutate_finds_every_sync_needed(protocol, size):
    report = ranks.mutate(trial, size, args=(protocol,), exhaustive=True)
    assert report.ok and len(report.omissions) == 4 and not report.needless, report


def test_payload_must_wait_for_every_block_of_a_row(monkeypatch):
    every = BlockMailbox.block_flags

    def only_the_last(self, half):
        rows, _, flag = every(self, half)
        return rows, self.blocks.shape[1] - 1, flag

    monkeypatch.setattr(BlockMailbox, "block_flags", only_the_last)
    report = ranks.check(trial, 2, args=("payload",), schedules=4)
    assert "race" in {finding.kind for finding in report.findings}


def test_payload_relies_on_a_block_landing_at_once(monkeypatch):
    window = ranks.Rank.window

    def with_half_the_unit(self, name, *arguments, **options):
        if name.endswith(".blocks"):
            options["atomic_bytes"] //= 2
        return window(self, name, *arguments, **options)

    monkeypatch.setattr(ranks.Rank, "window", with_half_the_unit)
    report = ranks.check(trial, 2, args=("payload",), schedules=4)
    assert "race" in {finding.kind for finding in report.findings}
