"""Ranks that die, raise, stay away or are busy."""

import contextlib
import os
import time

import pytest

import ranks
from tests.ranks.attach.support import FORK, SECONDS, attached, die, findings_of, in_processes, job

KILLED = "error: rank 2 was killed, or ended without leaving the job"


def wait_for_rank_2(what_it_does):
    def program(rank):
        flag = rank.signal("flag", 1)
        if rank.id == 2:
            return what_it_does(flag)
        return int(flag.wait(0, "==", 1))

    return program


@pytest.mark.parametrize("end", [die, lambda: os._exit(0)], ids=["kill", "exit"])
def test_a_dead_rank_is_named_before_the_deadlock(tmp_path, end):
    death, deadlock = findings_of(*job(tmp_path, 3, wait_for_rank_2(lambda flag: end()))[:2])
    assert death == KILLED
    assert deadlock.startswith("deadlock: rank 0 waits for flag[0] == 1, but it is 0 (test_endings")
    assert "rank 1 waits" in deadlock
    assert deadlock.endswith("rank 2 died")
    assert not list(tmp_path.iterdir())


def test_a_forked_child_does_not_keep_its_dead_parent_alive(tmp_path):
    may_end = FORK.Event()

    def fork_and_die(flag):
        FORK.Process(target=may_end.wait, args=(2 * SECONDS,)).start()
        die()

    def wait_and_release(*args):
        try:
            attached(*args)
        finally:
            may_end.set()

    program = wait_for_rank_2(fork_and_die)
    errors = in_processes(*[(wait_and_release, tmp_path, r, 3, program, 20) for r in range(3)])
    assert findings_of(*errors[:2])[0] == KILLED


def test_a_death_stops_nobody_who_can_finish(tmp_path):
    def signal_and_die(flag):
        flag.add(0, 0)
        flag.add(1, 0)
        die()

    assert job(tmp_path, 3, wait_for_rank_2(signal_and_die)) == [1, 1, None]


def test_a_death_ends_a_loop_that_polls(tmp_path):
    def program(rank):
        flag = rank.signal("flag", 1)
        if rank.id == 2:
            die()
        while rank.id == 0 and not flag.read(0):
            time.sleep(0.01)

    death, poll = findings_of(job(tmp_path, 3, program)[0])
    assert death == KILLED
    assert poll.startswith("error: rank 0 polls in vain (test_endings.py:")


def test_an_exception_stays_itself_and_the_others_quote_it(tmp_path):
    *stuck, error = job(tmp_path, 3, wait_for_rank_2(lambda flag: {}["no such expert"]))
    assert (type(error), error.args) == (KeyError, ("no such expert",))
    (deadlock,) = findings_of(*stuck)
    assert deadlock.endswith("rank 2 raised KeyError: 'no such expert'")
    assert not list(tmp_path.iterdir())


def test_a_deadlock_reads_as_on_the_other_backends(tmp_path):
    program = wait_for_rank_2(lambda flag: flag.add(0, 0, 2))
    with pytest.raises(ranks.ProtocolError) as simulated:
        ranks.run(program, 3)
    expected = [f"deadlock: {finding.message}" for finding in simulated.value.findings]
    assert "it passed 1: rank 2's add" in expected[0]
    assert findings_of(*job(tmp_path, 3, program)[:2]) == expected


def test_a_rank_that_never_comes_is_named(tmp_path):
    timeout, deadlock = findings_of(*job(tmp_path, 3, print, present=[1], timeout=0.2))
    assert timeout.startswith("error: no rank made an update for 0.2 s, and ranks 0 and 2 never")
    assert deadlock.startswith("deadlock: rank 1 waits in attach() for ranks 0 and 2")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_busy_rank_is_named_and_told_when_it_comes_back(tmp_path):
    gave_up = FORK.Event()

    def come_back_late(flag):
        gave_up.wait(SECONDS)
        flag.add(0, 0)

    def rank_of(number):
        try:
            attached(tmp_path, number, 3, wait_for_rank_2(come_back_late), timeout=1.5)
        finally:
            gave_up.set()

    timeout, _ = findings_of(*in_processes(*[(rank_of, number) for number in range(3)]))
    assert timeout.startswith("error: no rank made an update for 1.5 s, and rank 2 was busy else")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_each_update_starts_the_timeout_anew(tmp_path):
    def crawl(flag):
        for _ in range(20):
            time.sleep(0.1)
            flag.add(2, 0)
        flag.add(0, 0)
        flag.add(1, 0)

    assert job(tmp_path, 3, wait_for_rank_2(crawl), timeout=1.5) == [1, 1, None]


def test_a_program_that_swallows_the_stop_still_fails(tmp_path):
    with pytest.raises(ranks.ProtocolError, match="rank 0 waits for flag"):  # noqa: SIM117
        with ranks.attach(tmp_path, 0, 1) as rank, contextlib.suppress(BaseException):
            rank.signal("flag", 1).wait(0, "==", 1)
