"""Programs that raise or deadlock."""

import re
import sys
import time

import numpy as np
import pytest

import ranks
from tests.ranks.conformance.setups import Cases

cases = Cases()


def failure(setup, kind, program, *args):
    with pytest.raises(ranks.ProtocolError) as caught:
        setup.run(program, *args)
    (finding,) = caught.value.findings
    assert finding.kind == kind
    assert finding.replay is None or setup.backend == "sim"
    return finding.message, caught.value.__cause__


def poll(load):
    while not load():
        pass


OCCUPATIONS = {
    "wait": lambda rank, window, flag: flag.wait(0, "==", 1),
    "sync": lambda rank, window, flag: rank.sync(),
    "allocate": lambda rank, window, flag: rank.window("more", (1,), np.int8),
    "return": lambda rank, window, flag: None,
    "poll_read": lambda rank, window, flag: poll(lambda: flag.read(0)),
    "poll_get": lambda rank, window, flag: poll(lambda: window.get(2, 0)),
    "poll_fetch_add": lambda rank, window, flag: poll(lambda: flag.fetch_add(2, 0, 0)),
}


def error_ends_ranks_that(occupation):
    def program(rank):
        window, flag = rank.window("window", (1,), np.int8, fill=0), rank.signal("flag", 1)
        if rank.id == 2:
            raise KeyError("no such expert")
        occupation(rank, window, flag)

    def case(setup):
        message, cause = failure(setup, "error", program)
        assert message.startswith("rank 2 raised KeyError: 'no such expert'")
        assert "endings.py" in message
        assert type(cause) is KeyError
        assert cause.args == ("no such expert",)

    return case


for name, occupation in OCCUPATIONS.items():
    cases[f"an_error_ends_ranks_that_{name}"] = error_ends_ranks_that(occupation)


@cases.case
def sys_exit_is_an_error(setup):
    message, cause = failure(setup, "error", lambda r: sys.exit(3) if r.id == 1 else r.barrier())
    assert message.startswith("rank 1 raised SystemExit")
    assert cause.code == 3


@cases.case
def errors_of_one_line_are_one_finding(setup):
    _, cause = failure(setup, "error", lambda rank: rank.id / 0)
    assert isinstance(cause, ZeroDivisionError)


@cases.case
def errors_of_two_lines_are_two_findings(setup):
    def program(rank):
        if rank.id == 0:
            raise KeyError
        raise OSError

    with pytest.raises(ranks.ProtocolError) as caught:
        setup.run(program)
    assert [finding.kind for finding in caught.value.findings] == ["error", "error"]


@cases.case
def a_dropped_signal_names_the_starved_rank(setup):
    def program(rank):
        ready = rank.signal("rows_ready", 8)
        if rank.id != 1:
            ready.add(2, 5)
        if rank.id == 2:
            with rank.phase("layer"), rank.phase("combine"):
                ready.wait(5, "==", 4)

    message, cause = failure(setup, "deadlock", program)
    line = program.__code__.co_firstlineno + 6
    assert "rank 2 waits for rows_ready[5] == 4, but it is 3" in message
    assert f"(endings.py:{line}, phase layer/combine)" in message
    assert re.search("ranks 0, 1 and 3 .*finished", message)
    assert cause is None


@cases.case
def a_deadlock_names_every_blocked_rank(setup):
    def program(rank):
        flag = rank.signal("flag", 3)
        flag.write(0, 1)
        if rank.id == 0:
            flag.wait(slice(None), ">=", 1)
        elif rank.id == 1:
            flag.wait_any(np.array([2]), "<", 0)
        elif rank.id == 2:
            rank.sync()
        else:
            rank.window("late", (1,), np.int8)

    message, _ = failure(setup, "deadlock", program)
    assert "rank 0 waits for flag[1] >= 1, but it is 0" in message
    assert re.search(r"rank 1 waits .*flag\[2\] < 0", message)
    assert re.search("rank 2 .*sync", message)
    assert re.search("rank 3 waits", message)


@cases.program
def ranks_may_reach_allocations_at_different_times(rank):
    for late in range(rank.size):
        time.sleep(0.01 * (rank.id == late))
        assert rank.window(f"window{late}", (1,), np.int8, fill=late).get(3, 0) == late


@cases.program
def a_slow_rank_is_no_deadlock(rank):
    baton = rank.signal("baton", 1)
    if rank.id > 0:
        assert baton.wait(0, ">", 0) == rank.id
    time.sleep(0.03)
    baton.set((rank.id + 1) % rank.size, 0, rank.id + 1)
