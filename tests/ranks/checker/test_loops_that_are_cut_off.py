"""Pausing a polling loop must hide no race, fire no timeout and hold up no abandoned core."""

import contextlib

import numpy as np
import pytest

import ranks
from ranks._job import Job
from ranks._search.exhaustive import Exploration


def explored(program, size):
    """The kinds of fault and the results of the search alone, without its further sample."""
    exploration = Exploration(Job(program, size, ()))
    runs = [run for run, _ in exploration]
    assert exploration.complete, exploration.gap
    kinds = {fault.kind for run in runs for fault in run.faults.values()}
    return kinds, {run.results[0] for run in runs if run.ending == "finished"}


def poll_by_copy(rank, core, signal):
    word, pipe = core.scratch("word", 1, np.int32), core.pipe("MTE2")
    while True:
        rank.copy(word.at(0), signal.at(0), queue=pipe)
        core.order(pipe, core.scalar)
        if word.read(0):
            return


def a_core_polls_what_another_writes(rank, poller):
    go = rank.signal("go", 1)

    def kernel(core):
        if core.index != poller:
            go.write(0, 1)
            return
        while go.read(0) == 0:
            pass

    rank.launch(kernel, 2)


def a_rank_polls_what_another_writes(rank, poller):
    go = rank.signal("go", 1)
    if rank.id != poller:
        go.write(0, 1)
        return
    while go.fetch_add(1 - poller, 0, 0) == 0:
        pass


def a_rank_polls_into_a_word_that_another_puts(rank, poller):
    go, word = rank.signal("go", 1), rank.window("word", 1, np.int32, fill=0)
    if rank.id != poller:
        word.put_signal(poller, 0, np.int32(0), go, 0)
        return
    while True:
        rank.copy(word.at(0), go.at(0))
        rank.quiet()
        if word.read(0):
            return


@pytest.mark.parametrize("poller", [0, 1])
@pytest.mark.parametrize(
    ("program", "size", "kind"),
    [
        (a_core_polls_what_another_writes, 1, "signal-race"),
        (a_rank_polls_what_another_writes, 2, "signal-race"),
        (a_rank_polls_into_a_word_that_another_puts, 2, "race"),
    ],
)
def test_a_race_that_only_a_futile_turn_is_in(program, size, kind, poller):
    assert explored(lambda rank: program(rank, poller), size)[0] == {kind}


def sleep(signal, seconds):
    with contextlib.suppress(ranks.Timeout):
        signal.wait(1, "==", 1, timeout=seconds)


def test_a_wait_that_can_pass_does_not_time_out():
    def program(rank):
        go = rank.signal("go", 2)
        if rank.id == 1:
            sleep(go, 5)
            go.add(0, 0)
            return
        while go.wait(0, ">=", 0, timeout=1) == 0:
            pass

    assert explored(program, 2)[0] == set()
    assert ranks.check(program, 2, schedules=1).ok


def test_a_repeated_wait_has_all_its_time_once_it_blocks():
    def program(rank):
        state = rank.signal("state", 2, initial=[1, 0])
        if rank.id == 1:
            sleep(state, 5)
            state.add(0, 0, -1)
            sleep(state, 1)
            state.add(0, 0, 2)
            return
        while state.wait(0, ">=", 1, timeout=2) == 1:
            pass

    assert explored(program, 2)[0] == set()


def test_a_watchdog_ends_a_core_that_polls_by_a_copy():
    def program(rank):
        never = rank.signal("never", 2)

        def kernel(core):
            if core.index == 0:
                poll_by_copy(rank, core, never)
            never.wait(1, "==", 1, timeout=1)

        try:
            rank.launch(kernel, 2)
        except ranks.Timeout:
            return "gave up"

    assert explored(program, 1) == (set(), {"gave up"})
    assert ranks.run(program, 1) == ["gave up"]


def test_the_last_copy_of_an_abandoned_core_need_not_wait_for_news():
    def program(rank):
        go, begun = rank.signal("go", 1), rank.signal("begun", 1)
        go.add(0, 0)

        def kernel(core):
            if core.index == 1:
                begun.wait(0, "==", 1)
                raise LookupError
            begun.fetch_add(0, 0, 1)
            poll_by_copy(rank, core, go)

        with contextlib.suppress(LookupError):
            rank.launch(kernel, 2)
        return int(go.read(0))

    assert explored(program, 1) == (set(), {0, 1})
