"""A proof leaves out the turns that find nothing and change nothing, and only those."""

import contextlib

import numpy as np
import pytest

import ranks
from ranks._job import Job
from ranks._search.exhaustive import Exploration

LOOPS = []


def gives(*results, runs=None):
    """`runs` is the number of runs that end, where every turn but the last is futile."""
    return lambda loop: LOOPS.append(pytest.param(loop, set(results), runs, id=loop.__name__))


def count_to_two(rank, loop):
    count = rank.signal("count", 2)
    if rank.id == 0:
        count.add(1, 0)
        rank.fence()
        count.add(1, 0)
        return None
    return loop(rank, count)


@gives(2, runs=1)
def assigns_its_answer(rank, count):
    while (seen := count.read(0)) != 2:
        pass
    return seen


@gives(2, runs=1)
def assigns_it_in_a_phase(rank, count):
    with rank.phase("wait"):
        while True:
            seen = count.read(0)
            if seen == 2:
                return seen


@gives(None, runs=1)
def compares_arrays_in_a_helper(rank, count):
    wanted = np.array([2])

    def is_done():
        return np.all(wanted == count.read([0]))

    while not is_done():
        rank.idle()


@gives(None, runs=1)
def copies_the_counter(rank, count):
    def kernel(core):
        word, pipe = core.scratch("word", 1, np.int32), core.pipe("MTE2")
        while True:
            rank.copy(word.at(0), count.at(0), queue=pipe)
            core.set_flag(pipe, core.scalar)
            core.wait_flag(pipe, core.scalar)
            if word.read(0) == 2:
                break

    rank.launch(kernel, 1)


@gives(False, True)
def notes_that_it_had_to_wait(rank, count):
    waited = False
    while count.read(0) != 2:
        waited = True
    return waited


@gives((), (0,), (1,), (0, 1))
def collects_what_it_sees(rank, count):
    seen = set()
    while (value := count.read(0)) != 2:
        seen.add(value)
    return tuple(sorted(seen))


@gives(-1, 0, 1)
def keeps_the_answer_before(rank, count):
    value = -1
    while True:
        before, value = value, count.read(0)
        if value == 2:
            return before


@gives(-1, 0, 1)
def holds_the_answer_before_on_the_stack(rank, count):
    value = -1
    while True:
        pair = (value, value := count.read(0))
        if value == 2:
            return pair[0]
        del pair


@gives(2, 0)
def holds_what_a_call_has_used_up(rank, count):
    left = [2]

    def take():
        taken, left[0] = left[0], 0
        return taken

    while (total := take() + 10 * count.read(0)) < 20:
        pass
    return total - 20


@gives(2, 0)
def passes_it_to_a_helper_that_uses_it_last(rank, count):
    left = [2]

    def take():
        taken, left[0] = left[0], 0
        return taken

    def poll(first):
        return [first] if count.read(0) == 2 else None

    while True:
        if found := poll(take()):
            return found[0]


@gives(None, -1)
def leaves_the_old_value_to_a_handler(rank, count):
    value = None
    with contextlib.suppress(ZeroDivisionError):
        while True:
            value = 1 // (count.read(0) - 2)
    return value


@pytest.mark.parametrize(("loop", "results", "runs"), LOOPS)
def test_no_result_is_lost(loop, results, runs):
    exploration = Exploration(Job(count_to_two, 2, (loop,)))
    ended = [run for run, _ in exploration if run.ending == "finished"]
    assert {run.results[1] for run in ended} == results
    assert not any(run.faults for run in ended)
    if runs:
        assert exploration.complete and len(ended) == runs


def kinds(loop):
    report = ranks.check(count_to_two, 2, args=(loop,), exhaustive=True, schedules=10_000)
    return {finding.kind for finding in report.findings}


def test_a_flag_that_each_turn_sets_is_set_twice():
    def loop(rank, count):
        def kernel(core):
            while True:
                seen = count.read(0)
                core.set_flag(core.scalar, core.scalar)
                if seen == 2:
                    break
            core.wait_flag(core.scalar, core.scalar)

        rank.launch(kernel, 1)

    runs = [run for run, _ in Exploration(Job(count_to_two, 2, (loop,)))]
    assert {fault.kind for run in runs for fault in run.faults.values()} == {"flag"}


def test_what_a_futile_turn_saw_still_wakes_a_later_idle():
    def loop(rank, count):
        while count.read(0) != 2:
            pass
        rank.idle()  # at once if the loop saw anything but 2, and else never
        return "woken"

    runs = [run for run, _ in Exploration(Job(count_to_two, 2, (loop,)))]
    assert {run.ending for run in runs} >= {"finished", "stuck"}


def test_a_loop_that_can_never_end_is_a_deadlock():
    def loop(rank, count):
        while count.read(0) != 3:
            rank.idle()

    assert kinds(loop) == {"deadlock"}


def test_a_loop_that_can_miss_its_value_is_a_deadlock():
    def loop(rank, count):
        while count.read(0) != 1:
            pass

    assert kinds(loop) == {"deadlock"}


def polled(rank):
    count = rank.signal("count", 2)
    for peer in range(rank.size):
        count.add(peer, slice(None), 1)
    for slot in range(2):
        while count.read(slot) != rank.size:
            pass


@pytest.mark.parametrize("size", [2, 3])
def test_polling_for_every_add_is_proved_in_few_schedules(size):
    report = ranks.check(polled, size, exhaustive=True)
    assert report.ok and report.exhaustive and report.schedules <= 200


def round_robin(rank, idles):
    flag = rank.signal("flag", rank.size)
    for peer in range(rank.size):
        flag.set(peer, rank.id, 1)
    left = set(range(rank.size))
    while left:
        for peer in sorted(left):
            if flag.read(peer):
                left.discard(peer)
        if left and idles:
            rank.idle()


def test_a_round_robin_is_told_to_idle_and_is_then_proved():
    report = ranks.check(round_robin, 2, args=(False,), exhaustive=True, schedules=100)
    assert not report.exhaustive and "rank.idle()" in report.cut_short
    report = ranks.check(round_robin, 2, args=(True,), exhaustive=True)
    assert report.ok and report.exhaustive
