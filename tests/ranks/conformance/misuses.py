"""Wrong uses of places, cores, polls and teams. Each is a clear error at the user's own line."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

import ranks
from ranks._site import user_traceback
from tests.ranks.conformance.endings import failure
from tests.ranks.conformance.setups import Cases

cases = Cases()
ALL = slice(None)


def handles(rank):
    return SimpleNamespace(
        rank=rank,
        w=rank.window("w", (4, 2), np.float32, fill=0),
        s=rank.signal("s", 4),
        peer=(rank.id + 1) % rank.size,
    )


def all_are_refused(h, misuses):
    for phrase, call in misuses:
        with pytest.raises((TypeError, ValueError, IndexError, RuntimeError)) as caught:
            call(h)
        assert phrase in str(caught.value), (phrase, caught.value)
        assert user_traceback(caught.value)[-1].lineno == call.__code__.co_firstlineno


OF_PLACES = [
    ("must be a place", lambda h: h.rank.copy(h.w, 1)),
    ("must be a place", lambda h: h.rank.copy(h.w.at(0), h.w)),
    ("only be a source", lambda h: h.rank.copy(h.s.at(0), 1)),
    ("out of range", lambda h: h.w.at(4)),
    ("out of range", lambda h: h.s.at(0, peer=4)),
    ("out of range", lambda h: h.s.read(0, peer=-1)),
    ("named twice", lambda h: h.rank.copy(h.w.at([1, 1]), 1)),
    ("without via it takes one", lambda h: h.rank.copy(h.w.at(0), h.w.at(1), h.w.at(2))),
    ("must be a function", lambda h: h.rank.copy(h.w.at(0), 1, via="add")),
    ("at most one", lambda h: h.rank.copy(h.w.at(0, peer=h.peer), h.w.at(1, peer=h.peer))),
    ("nothing is cast", lambda h: h.rank.copy(h.w.at(0), h.s.at(0))),
    ("nothing is cast", lambda h: h.rank.copy(h.w.at(0), np.ones(2))),
    ("does not broadcast", lambda h: h.rank.copy(h.w.at(0), h.w.at(ALL))),
    ("must be on this rank", lambda h: h.w.put(0, 0, h.w.at(1, peer=h.peer))),
    ("must be on this rank", lambda h: h.s.add(0, 0, h.s.at(1, peer=h.peer))),
    ("must be values", lambda h: h.w.write(0, h.w.at(1))),
    ("must be values", lambda h: h.w.put(0, ALL, h.w)),
    ("counts in integers", lambda h: h.s.set(0, 0, h.w.at((0, 0)))),
]
OF_POLLS = [
    ("needs a window with atomic_bytes", lambda h: h.w.poll(0)),
    ("needs a window with atomic_bytes", lambda h: h.w.wait(0, "==", 0)),
    ("no fill", lambda h: h.rank.window("a", 4, np.int32, atomic_bytes=4)),
    ("multiple of 4", lambda h: h.rank.window("a", 4, np.int32, fill=0, atomic_bytes=6)),
    ("multiple of 4", lambda h: h.rank.signal("a", 4, line_bytes=2)),
    ("at least 0", lambda h: h.s.wait(0, "==", 1, timeout=-1)),
    ("number of seconds", lambda h: h.s.wait_any(0, "==", 1, timeout="1")),
]
OF_LAUNCHES_AND_TEAMS = [
    ("at least 1", lambda h: h.rank.launch(print, 0)),
    ("at most 1,024", lambda h: h.rank.launch(print, 1025)),
    ("pass a function", lambda h: h.rank.launch(None, 1)),
    ("leaves out the caller", lambda h: h.rank.team([h.peer])),
    ("names a rank twice", lambda h: h.rank.team([h.rank.id, h.rank.id])),
    ("out of range", lambda h: h.rank.team([h.rank.id, 4])),
    ("different teams", lambda h: h.w.put_signal(0, 0, 1, h.teams_signal, 0)),
]
IN_A_KERNEL = [
    ("calls launch()", lambda h: h.rank.launch(print, 1)),
    ("calls window()", lambda h: h.rank.window("a", 1, np.int8)),
    ("calls signal()", lambda h: h.rank.signal("a", 1)),
    ("calls team()", lambda h: h.rank.team([h.rank.id])),
    ("has no peer", lambda h: h.scratch.at(0, peer=0)),
    ("has no peer", lambda h: h.scratch.put(0, 0, 1)),
    ("has no peer", lambda h: h.scratch.get(0, 0)),
    ("must be a pipe", lambda h: h.core.set_flag(0, h.pipe)),
    ("must be a pipe", lambda h: h.core.order(h.pipe, "V")),
    ("flags only", lambda h: h.rank.copy(h.w.at(0), 1, queue=h.core.scalar)),
    ("core.pipe('V')", lambda h: h.rank.quiet("V")),
]
USES_OF_A_CORES_OWN = [
    lambda h: h.scratch.read(0),
    lambda h: h.scratch.write(0, 1),
    lambda h: h.rank.copy(h.place, 1),
    lambda h: h.s.add(0, 0, queue=h.pipe),
    lambda h: h.rank.quiet(h.pipe),
    lambda h: h.core.order(h.pipe, h.pipe),
    lambda h: h.core.sync(),
]


def equip(h, core):
    h.core, h.pipe, h.scratch = core, core.pipe("V"), core.scratch("scratch", 1, np.int32, 0)
    h.place = h.scratch.at(0)


@cases.program
def refusals_change_nothing(rank):
    h = handles(rank)
    h.teams_signal = rank.team([rank.id]).signal("s", 1)
    all_are_refused(h, OF_PLACES + OF_POLLS + OF_LAUNCHES_AND_TEAMS)

    def kernel(core):
        equip(h, core)
        all_are_refused(h, IN_A_KERNEL)

    rank.launch(kernel, 1)
    rank.barrier()
    assert not h.w.read(ALL).any()
    assert not h.s.read(ALL).any()


@cases.program
def a_cores_pipes_and_scratch_are_its_own_while_it_runs(rank):
    h = handles(rank)

    def kernel(core):
        if core.index == 0:
            equip(h, core)
        core.sync()
        if core.index == 1:
            all_are_refused(h, [("belongs to core 0", use) for use in USES_OF_A_CORES_OWN])
        core.sync()

    rank.launch(kernel, 2)
    too_late = [("after core 0 returned", use) for use in USES_OF_A_CORES_OWN]
    all_are_refused(h, too_late)
    rank.launch(lambda core: all_are_refused(h, too_late), 1)


def ends_the_job(phrase, kind, misuse):
    """For an error that a backend finds, which it may do after the call."""

    def program(rank):
        misuse(handles(rank))
        rank.barrier()

    def case(setup):
        message, cause = failure(setup, "error", program)
        assert re.search(phrase, message.splitlines()[0]), message
        assert re.search(rf'misuses\.py(", line |:){misuse.__code__.co_firstlineno}\b', message)
        assert isinstance(cause, kind)

    return case


def widen(x):
    return x.astype(np.float64)


for name, (phrase, kind, misuse) in {
    "via_raises": (
        "ZeroDivisionError",
        ZeroDivisionError,
        lambda h: h.rank.copy(h.w.at(0), via=lambda: 1 / 0),
    ),
    "via_gives_another_dtype": (
        "the result of via is float64",
        TypeError,
        lambda h: h.rank.copy(h.w.at(0), h.w.at(1), via=widen),
    ),
    "via_gives_another_shape": (
        "does not broadcast",
        ValueError,
        lambda h: h.rank.copy(h.w.at(0), h.w.at(slice(1, 4)), via=np.negative),
    ),
    "two_cores_sync_one_team": (
        "cores [01] and [01] of rank 0 both call sync",
        RuntimeError,
        lambda h: h.rank.id or h.rank.launch(lambda core: h.rank.sync(), 2),
    ),
    "members_in_two_orders": (
        r"rank 0 makes a team of ranks \[0, 1, 2, 3\] but rank 1 of ranks \[1, 2, 3, 0\]",
        ranks.MismatchError,
        lambda h: h.rank.team(np.roll(range(4), -h.rank.id)),
    ),
    "atomic_bytes_differ": (
        "atomic_bytes=1.* but rank 1 calls .*atomic_bytes=2",
        ranks.MismatchError,
        lambda h: h.rank.window("a", 8, np.int8, fill=0, atomic_bytes=h.rank.id + 1),
    ),
    "line_bytes_differ": (
        "line_bytes=4.* but rank 1 calls .*line_bytes=8",
        ranks.MismatchError,
        lambda h: h.rank.signal("a", 8, line_bytes=4 * h.rank.id + 4),
    ),
}.items():
    cases[name] = ends_the_job(phrase, kind, misuse)
