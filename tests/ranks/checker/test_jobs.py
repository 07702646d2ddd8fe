"""Several jobs give the report of one, and leave no process however the search ends."""

import contextlib
import multiprocessing
import os
import select
import signal
import subprocess
import sys

import numpy as np
import pytest

import ranks
from ranks._search import search

pytestmark = pytest.mark.timeout(60)


@pytest.fixture(autouse=True)
def no_process_is_left():
    yield
    assert not multiprocessing.active_children()


def lottery(rank):
    """The order of the tickets chooses the fault, so most faults need a schedule of their own."""
    window, tickets = rank.window("w", 1, np.int32, fill=0), rank.signal("tickets", 2)
    drawn = rank.id, tickets.fetch_add(0, 0, 1), tickets.fetch_add(0, 1, 1)
    if drawn[:2] == (0, 3):
        raise ValueError("it came last")
    if drawn[:2] == (1, 3):
        tickets.wait(0, "==", 99)
    if drawn[1:] == (2, 1):
        window.put(0, 0, 1)
        window.get(0, 0)


@pytest.mark.parametrize(("jobs", "seed"), [(2, 0), (3, 1), (5, 2)])
def test_the_report_is_that_of_one_job(jobs, seed):
    alone, ticks = ranks.check(lottery, 4, seed=seed), []
    assert {finding.kind for finding in alone.findings} == {"race", "deadlock", "error"}
    assert ranks.check(lottery, 4, seed=seed, jobs=jobs, progress=lambda: ticks.append(1)) == alone
    assert len(ticks) == alone.schedules


def test_the_search_stops_at_the_same_schedule(monkeypatch):
    monkeypatch.setattr(search, "_STEPS_AFTER_A_FAULT", 500)
    alone = ranks.check(lottery, 4)
    assert alone.schedules < 100 and ranks.check(lottery, 4, jobs=2) == alone


def test_the_workers_run_all_but_the_first_of_a_clean_sample(capfd):
    def program(rank):
        print("ran")

    assert ranks.check(program, 1, schedules=20, jobs=2).schedules == 20
    assert capfd.readouterr() == ("ran\n", "")


def test_a_proof_is_the_same_with_the_sample_that_tests_it():
    def poll(rank):
        ready = rank.signal("ready", 1)
        ready.add(1, 0, 1 - rank.id)
        while rank.id and not ready.read(0):
            pass

    proof = ranks.check(poll, 2, exhaustive=True, jobs=2)
    assert proof.exhaustive and proof == ranks.check(poll, 2, exhaustive=True)


def test_a_fault_that_only_a_worker_sees_is_not_passed_over():
    runs = []

    def program(rank):
        runs.append(1)
        assert len(runs) < 5

    with pytest.raises(ranks.ReplayError, match="program is not deterministic"):
        ranks.check(program, 1, jobs=2)


def test_a_window_that_is_too_large_is_refused_as_by_one_job():
    with pytest.raises(ranks.SetupError, match="more than this machine can give"):
        ranks.check(lambda rank: rank.window("w", 1 << 55, np.int8), 1, jobs=2)


@pytest.mark.parametrize(
    ("end", "how"),
    [(lambda: os._exit(3), "exit status 3"), (lambda: signal.raise_signal(9), "Killed")],
)
def test_a_dead_worker_is_an_error(end, how):
    caller = os.getpid()
    with pytest.raises(ranks.SetupError, match=f"a worker of the search died \\({how}"):
        ranks.check(lambda rank: os.getpid() == caller or end(), 1, jobs=2)


@pytest.mark.parametrize("jobs", [0, 257, 1.5, True, None])
def test_a_bad_number_of_jobs_is_refused(jobs):
    with pytest.raises((TypeError, ValueError), match=f"jobs is {jobs}, but it must be"):
        ranks.check(lottery, 4, jobs=jobs)


ENDLESS = """
import os, signal, time, ranks

def program(rank):
    os.write(1, b"+")
    time.sleep(50)

signal.signal(signal.SIGINT, signal.default_int_handler)
ranks.check(program, 1, jobs=3)
"""


@pytest.mark.parametrize(
    ("kill", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)]
)
def test_busy_workers_end_with_their_caller(kill, number):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", ENDLESS], process_group=0, **pipes) as caller:
        try:
            assert [caller.stdout.read(1) for _ in range(3)] == [b"+"] * 3
            kill(caller.pid, number)
            # Each worker holds this pipe open for as long as it lives.
            assert select.select([caller.stdout], [], [], 20)[0] and not caller.stdout.read(1)
            assert caller.stderr.read().count(b"Traceback") == (number == signal.SIGINT)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(caller.pid, signal.SIGKILL)
