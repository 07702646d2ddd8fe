"""Waits that give up."""

import time

import numpy as np
import pytest

import ranks
from tests.ranks.conformance.endings import failure
from tests.ranks.conformance.setups import Cases, neighbours

cases = Cases()
LONG = 50.0  # seconds that no case lasts


def waits(rank):
    """Each kind of wait, as a function of its timeout. `release` lets a rank's waits pass."""
    flag = rank.signal("flag", 2, initial=[1, 0])
    window = rank.window("window", 2, np.int32, fill=[1, 0], atomic_bytes=4)

    def release(peer):
        flag.set(peer, 1, 1)
        window.put(peer, 1, 1)

    return release, [
        lambda timeout: flag.wait([0, 1], "==", 1, timeout).tolist(),
        lambda timeout: [*flag.wait_any([1], "==", 1, timeout).tolist(), 1],
        lambda timeout: window.wait([0, 1], "==", 1, timeout).tolist(),
    ]


@cases.case
def a_wait_times_out_although_all_ranks_wait(setup):
    def program(rank):
        _, kinds = waits(rank)
        start = time.perf_counter()
        for wait in kinds:
            for timeout in (0, 0.03):
                with pytest.raises(ranks.Timeout, match=r"the wait for (slot|row).* timed out"):
                    wait(timeout)
        return time.perf_counter() - start

    lasted = setup.run(program)
    assert setup.backend == "sim" or min(lasted) >= 0.09


@cases.program
def a_wait_that_passes_does_not_time_out(rank):
    release, kinds = waits(rank)
    release(neighbours(rank)[1])
    for timeout in (LONG, 0):
        assert [wait(timeout) for wait in kinds] == [[1, 1]] * 3


@cases.program
def a_timed_wait_is_no_deadlock(rank):
    release, kinds = waits(rank)
    if rank.id == 2:
        with pytest.raises(ranks.Timeout):
            kinds[0](0.1)
        for peer in range(rank.size):
            release(peer)
    assert [wait(None) for wait in kinds] == [[1, 1]] * 3


@cases.program
def a_core_times_out_while_others_wait_or_poll(rank):
    release, kinds = waits(rank)
    done = rank.signal("done", 1)

    def kernel(core):
        if core.index == 3:
            with pytest.raises(ranks.Timeout):
                kinds[0](0.02)
            release(rank.id)
            done.add(rank.id, 0)
        while core.index == 2 and not done.read(0):
            pass
        return kinds[2](LONG if core.index else None)

    assert rank.launch(kernel, 4) == [[1, 1]] * 4


@cases.program
def a_loop_of_timeouts_lets_others_run(rank):
    release, kinds = waits(rank)

    def kernel(core):
        if core.index:
            return release(neighbours(rank)[1])
        while True:
            try:
                return kinds[0](0)
            except ranks.Timeout:
                pass

    assert rank.launch(kernel, 2) == [[1, 1], None]


@cases.case
def an_uncaught_timeout_is_an_error(setup):
    def program(rank):
        flag = rank.signal("flag", 1)
        flag.wait(0, "==", 1, timeout=0.01 if rank.id == 1 else None)

    message, cause = failure(setup, "error", program)
    assert message.startswith("rank 1 raised Timeout: the wait for slot 0 of signal 'flag'")
    assert isinstance(cause, ranks.Timeout)


@cases.case
def a_deadlock_is_found_after_a_timeout(setup):
    def program(rank):
        flag = rank.signal("flag", 1)
        if rank.id == 1:
            with pytest.raises(ranks.Timeout):
                flag.wait(0, "==", 1, timeout=0.02)
        flag.wait(0, "==", 2)

    message, _ = failure(setup, "deadlock", program)
    assert "rank 1 waits for flag[0] == 2" in message
