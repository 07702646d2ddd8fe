"""Each fault from the field is found, told and replayed, and its fix is clean."""

import runpy
from pathlib import Path

import pytest

import ranks

GALLERY = Path(__file__).parents[2] / "examples" / "gallery"

# For each file: its ranks, and for each kind that it must show, phrases of one such finding.
FAULTS = {
    "missing_fence": (2, {"race": ["row 0 of window 'inbox'", "no fence between"]}),
    "wrong_queue": (2, {"race": ["on queue 1", "on queue 0", "rank.quiet(queue=1)"]}),
    "shared_counter": (2, {"race": ["row 0 of window 'chunks'", "orders only its own data"]}),
    "stale_flag": (2, {"race": ["released by a stale signal", "round 1"]}),
    "late_update": (2, {"signal-race": ["count[0]", "sync completes nothing", "barrier()"]}),
    "startup_clear": (
        2,
        {"signal-race": ["flag[0]"], "deadlock": ["erased", "rank 1's write (startup_clear.py:9)"]},
    ),
    "one_buffer": (2, {"race": ["read", "phase dispatch", "phase combine", "separate regions"]}),
    "overshoot": (2, {"deadlock": ["waits for flag[0] == 1, but it is 2", "passed 1", ">= 1"]}),
    "counter_wrap": (2, {"overflow": ["sent[0]", "wraps to -2147483648", "wider"]}),
    "empty_rank": (2, {"deadlock": ["told[1] == 1", "rank 1 finished without signalling"]}),
    "incomplete_wait": (5, {"race": ["arrived[0] >= 3", "wait for every sender"]}),
    "never_reset": (2, {"race": ["'results'", "round 2"], "deadlock": ["== 2, but it is"]}),
    "early_free": (2, {"race": ["scratch 'buffer'", "MTE2 overwrites", "move that set_flag"]}),
    "refilled_source": (2, {"race": ["'page'", "may still be reading", "rank.quiet(queue=1)"]}),
    "torn_line": (2, {"race": ["bytes 64 to 127", "nothing of bytes 0 to 63", "in each unit"]}),
    "shared_line": (2, {"signal-race": ["slots 0 and 1 lie in one 64-byte line", "16 apart"]}),
    "early_unlock": (2, {"race": ["'total'", "compare_swap acts at once", "rank.quiet()"]}),
}
each_fault = pytest.mark.parametrize("name", FAULTS)


def load(name, function):
    return runpy.run_path(str(GALLERY / f"{name}.py"))[function]


def assert_found_and_replayed(name, **options):
    program, (size, expected) = load(name, "broken"), FAULTS[name]
    report = ranks.check(program, size, **options)
    assert {finding.kind for finding in report.findings} == set(expected)
    for kind, phrases in expected.items():
        messages = [finding.message for finding in report.findings if finding.kind == kind]
        wanted = [f"{name}.py:", *phrases]
        assert any(all(phrase in message for phrase in wanted) for message in messages), report
    for finding in report.findings:
        again = ranks.replay(program, size, finding.replay).findings
        assert (finding.kind, finding.message) in [(each.kind, each.message) for each in again]


def test_every_file_is_tested_and_listed():
    assert {path.stem for path in GALLERY.glob("*.py")} == set(FAULTS)
    table = (GALLERY / "README.md").read_text()
    assert [name for name in FAULTS if f"({name}.py)" not in table] == []


@each_fault
def test_the_fault_is_found_at_default_settings(name):
    assert_found_and_replayed(name)


@each_fault
def test_an_exhaustive_search_finds_it_too(name):
    assert_found_and_replayed(name, exhaustive=True)


@each_fault
def test_the_fix_is_clean_and_proved(name):
    fixed, size = load(name, "fixed"), FAULTS[name][0]
    assert ranks.check(fixed, size, schedules=20).findings == []
    for count in (size, 4):
        proof = ranks.check(fixed, count, exhaustive=True)
        assert (proof.findings, proof.exhaustive) == ([], True)


def one_after_another(rank, programs):
    for program in programs:
        program(rank.team(range(rank.size)))  # a team has names of its own
        rank.barrier()
    return len(programs)


@pytest.mark.mpi
@pytest.mark.parametrize("size", [2, pytest.param(5, marks=pytest.mark.slow)])
def test_the_fixes_run_on_mpi(size):
    programs = [load(name, "fixed") for name in FAULTS]
    done = ranks.run(one_after_another, size, args=(programs,), backend="mpi")
    assert done == [len(FAULTS)] * size


@pytest.mark.slow
@each_fault
@pytest.mark.parametrize("seed", range(20))
def test_the_fault_is_found_with_every_seed(name, seed):
    assert_found_and_replayed(name, seed=seed)


@pytest.mark.slow
@each_fault
def test_the_verdicts_hold_on_the_commands_default_of_four_ranks(name):
    assert not ranks.check(load(name, "broken"), 4).ok
    assert ranks.check(load(name, "fixed"), 4).findings == []
