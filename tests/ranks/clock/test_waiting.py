"""Polling loops and timeouts get their times, and none of them hangs."""

import contextlib

import numpy as np
import pytest

import ranks
from tests.ranks.clock.support import LINKS, NO_LATENCY, ends


def spin(rank, flag, box):
    while not flag.read(0):
        pass


def spin_on_data(rank, flag, box):
    while not box.poll(0):
        pass


def spin_on_many(rank, flag, box):
    while not any(flag.read(slot) for slot in reversed(range(flag.slots))):
        pass


def idle(rank, flag, box):
    while not flag.read(0):
        rank.idle()


def count_turns(rank, flag, box):
    while not flag.read(0):
        flag.fetch_add(rank.id, 1, 1)


def under_a_lock(rank, flag, box):
    seen = 0
    while not seen:
        flag.compare_swap(rank.id, 1, 0, 1)
        seen = flag.read(0)
        flag.write(1, 0)


def by_copies(rank, flag, box):
    def kernel(core):
        seen, pipe = core.scratch("seen", 1, np.int32, fill=0), core.pipe("MTE2")
        while not seen.read(0):
            rank.copy(seen.at(0), flag.at(0), queue=pipe)
            rank.quiet(pipe)

    rank.launch(kernel, 1)


def by_timeouts(rank, flag, box):
    while True:
        with contextlib.suppress(ranks.Timeout):
            return flag.wait(0, "==", 1, timeout=0)


def backing_off(rank, flag, box):
    while not flag.read(0):
        rank.compute(us=3)


def from_afar(rank, flag, box):
    while not flag.read(0, peer=0):
        pass


def waiting(wait, at_us):
    """Rank 0 sets a flag on the first two ranks at that time, if ever. Rank 2 has other work."""

    def program(rank):
        flag = rank.signal("flag", 40)
        box = rank.window("box", 1, np.int32, fill=0, atomic_bytes=4)
        if rank.id == 1:
            wait(rank, flag, box)
        elif rank.id == 2:
            rank.compute(us=7)
            rank.compute(us=100)
        elif at_us is not None:
            rank.compute(us=at_us)
            for peer in (0, 1):
                flag.set(peer, 0, 1)
                box.put(peer, 0, 1)

    return program


FREE_LOOPS = spin, spin_on_data, spin_on_many, idle, count_turns, under_a_lock, by_copies


@pytest.mark.parametrize("wait", [*FREE_LOOPS, by_timeouts])
def test_a_loop_whose_turns_are_free_ends_when_its_news_arrives(wait):
    arrival = 20.5 + (4e-5 if wait is spin_on_data else 0)
    assert ends(waiting(wait, 20), 3) == [20, arrival, 107]


@pytest.mark.parametrize(
    ("wait", "at_us", "us"),
    [
        (backing_off, 20, 21),
        (backing_off, 9000, 9003),  # after more turns than a deadlock gets
        (from_afar, 20, 21),  # the read that reaches rank 0 at 20.5 is the first to see it
    ],
)
def test_a_loop_whose_turns_take_time_ends_with_a_whole_turn(wait, at_us, us):
    assert ends(waiting(wait, at_us), 3) == [at_us, us, 107]


@pytest.mark.parametrize("links", [LINKS, NO_LATENCY])
@pytest.mark.parametrize("wait", [spin, spin_on_data, idle, by_copies, backing_off, from_afar])
def test_a_loop_that_cannot_end_is_the_deadlock_that_a_run_reports(wait, links):
    with pytest.raises(ranks.ProtocolError) as timed:
        ranks.estimate(waiting(wait, None), 3, links)
    with pytest.raises(ranks.ProtocolError) as plain:
        ranks.run(waiting(wait, None), 3)
    [found], [expected] = timed.value.findings, plain.value.findings
    assert (found.kind, found.message, found.replay) == ("deadlock", expected.message, None)


@pytest.mark.slow
@pytest.mark.parametrize("wait", [count_turns, under_a_lock, by_timeouts])
def test_a_loop_that_keeps_busy_for_ever_is_a_deadlock_too(wait):
    with pytest.raises(ranks.ProtocolError, match=r"^deadlock"):
        ranks.estimate(waiting(wait, None), 3, LINKS, max_steps=30_000)


def test_endless_work_meets_the_step_limit():
    def program(rank):
        while True:
            rank.compute(us=rank.id)

    with pytest.raises(ranks.ProtocolError, match="not ended after 1,000 steps"):
        ranks.estimate(program, 2, LINKS, max_steps=1000)


@pytest.mark.parametrize("us", [0, 1])
def test_a_loop_that_only_reads_again_is_not_held_back(us):
    def wait(rank, flag, box):
        for _ in range(300):
            flag.read(0), box.read(0)
            rank.compute(us=us)

    assert ends(waiting(wait, 1000), 3) == [1000, 300 * us, 107]


@pytest.mark.parametrize(
    "call",
    [
        lambda flag, box, s: flag.wait(0, "==", 1, timeout=s),
        lambda flag, box, s: flag.wait_any([0, 1], "==", 1, timeout=s),
        lambda flag, box, s: box.wait(0, "==", 1, timeout=s),
    ],
)
def test_a_timeout_fires_by_the_clock_while_others_move(call):
    def too_short(rank, flag, box):
        rank.compute(us=1)
        with pytest.raises(ranks.Timeout):
            call(flag, box, 8e-6)

    assert ends(waiting(too_short, 20), 3) == [20, 9, 107]
    long_enough = ranks.estimate(waiting(lambda rank, *both: call(*both, 5.0), 200), 3, LINKS)
    assert long_enough.total_us == pytest.approx(200.5, abs=1e-4)


def test_a_wait_that_is_met_at_its_deadline_passes():
    def wait(rank, flag, box):
        rank.compute(us=20.5)
        flag.wait(0, "==", 1, timeout=0)

    assert ends(waiting(wait, 20), 3) == [20, 20.5, 107]
