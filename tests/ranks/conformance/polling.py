"""Polled windows, remote loads, polling loops and `idle`."""

import time

import ml_dtypes
import numpy as np
import pytest

import ranks
from tests.ranks.conformance.setups import Cases, neighbours
from tests.ranks.conformance.windows import ALL, INDEXES, SHAPE, numbers, same

cases = Cases()


@cases.program
def every_index_can_be_polled_and_awaited(rank):
    left, right = neighbours(rank)
    window = rank.window("window", SHAPE, np.int32, fill=-1, atomic_bytes=32)
    window.put(right, ALL, numbers(rank.id))
    for index in INDEXES.values():
        same(window.wait(index, "!=", -1), numbers(left)[index])
        same(window.poll(index), numbers(left)[index])
        same(window.wait(index, "==", numbers(left)[index]), numbers(left)[index])


@cases.program
def any_dtype_can_be_awaited(rank):
    _, right = neighbours(rank)
    padded = np.dtype("i1,f4", align=True)
    for dtype in map(np.dtype, (ml_dtypes.bfloat16, "?", ">i4", padded)):
        zero, one = np.zeros((), dtype), np.ones(3, dtype)
        window = rank.window(str(dtype), 3, dtype, fill=zero, atomic_bytes=dtype.itemsize)
        window.put(right, ALL, one)
        same(window.wait(ALL, "!=", zero), one)


@cases.program
def every_kind_of_store_reaches_a_poll(rank):
    _, right = neighbours(rank)
    window = rank.window("window", (5, 2), np.int32, fill=0, atomic_bytes=8)
    source, done = rank.window("source", 2, np.int32, fill=4), rank.signal("done", 1)
    window.write(0, 1)
    window.put_signal(right, 1, 2, done, 0)
    window.scatter([right], [2], 3)
    rank.copy(window.at(3, peer=right), source.at(ALL))
    rank.copy(window.at(4), source.at(ALL, peer=right), via=lambda x: x + 1)
    done.wait(0, "==", 1)
    assert window.read(1).tolist() == [2, 2]
    assert window.wait((ALL, 1), ">", 0).tolist() == [1, 2, 3, 4, 5]


@cases.program
def a_flag_vouches_for_its_unit_and_for_what_was_fenced(rank):
    left, right = neighbours(rank)
    lines = rank.window("lines", (4, 16), np.int64, fill=0, atomic_bytes=128)
    bulk = rank.window("bulk", 5000, np.int32)
    bulk.put(right, ALL, rank.id)
    rank.fence()
    lines.put(right, ALL, rank.id + 1)
    for line in (2, 0, 3, 1):
        assert lines.wait((line, 15), "!=", 0) == left + 1
        assert (lines.read(line) == left + 1).all()
        assert (bulk.read(ALL) == left).all()


@cases.case
def no_unit_is_ever_torn(setup):
    """Three writers each stream to their own rows. A unit is a row, and holds one value."""

    def program(rank, rounds, width):
        window = rank.window("window", (6, width), np.int32, fill=0, atomic_bytes=4 * width)
        if rank.id:
            for value in range(1, rounds + 1):
                window.put(0, slice(rank.id - 1, 6, 3), value)
                rank.fence()
            return
        latest = np.zeros(6, np.int32)
        while (latest < rounds).any():
            seen = window.poll(ALL)
            assert (seen == seen[:, :1]).all(), "a unit was torn"
            assert (seen[:, 0] >= latest).all(), "a unit went back"
            latest = seen[:, 0]

    setup.run(program, *((5, 4) if setup.backend == "sim" else (60, 16384)))


@cases.case
def a_poll_sees_all_its_units_at_one_moment(setup):
    def program(rank, rounds):
        window = rank.window("window", 4096, np.int32, fill=0, atomic_bytes=4)
        if rank.id == 3:
            for value in range(1, rounds + 1):
                for element in (0, 4095):
                    window.put(0, element, value)
                    rank.fence()
        while rank.id == 0 and (seen := window.poll(ALL))[-1] < rounds:
            assert seen[0] - seen[-1] in (0, 1)

    setup.run(program, 3 if setup.backend == "sim" else 50)


@cases.program
def a_stream_of_puts_does_not_starve_a_poller(rank):
    """The streams end only when the poller says that it has seen its own row."""
    window = rank.window("window", (4, 256), np.int32, fill=0, atomic_bytes=1024)
    stop = rank.signal("stop", 1)
    if rank.id == 0:
        window.wait(0, "==", 1)
        for peer in (1, 2, 3):
            stop.set(peer, 0, 1)
        return
    turn = 0
    while not stop.read(0):
        turn += 1
        window.put(0, rank.id, turn)
        rank.quiet()
        if (rank.id, turn) == (3, 1):
            window.put(0, 0, 1)


@cases.program
def a_counter_can_be_read_from_afar(rank):
    _, right = neighbours(rank)
    data, counts = rank.window("data", 1000, np.int32), rank.signal("counts", 3, np.uint8)
    data.write(ALL, rank.id)
    counts.set(rank.id, [2, 0], [200 + rank.id, 7])
    while not counts.read(ALL, peer=right)[[0, 2]].all():
        pass
    assert (data.get(right, ALL) == right).all()
    assert counts.read([2, 1, 0], peer=right).tolist() == [200 + right, 0, 7]
    assert type(counts.read(0, peer=right)) is int


@cases.program
def sets_may_share_a_line_if_they_are_ordered(rank):
    _, right = neighbours(rank)
    flags = rank.signal("flags", 32, line_bytes=64)
    flags.set(right, [0, 1], [1, 2])
    rank.fence()
    flags.set(right, 2, 3)
    flags.set(rank.id, 16, 4)
    assert flags.wait([0, 1, 2, 16], "!=", 0).tolist() == [1, 2, 3, 4]


def by_a_copy(rank, core, flag, polled):
    seen, pipe = core.scratch("seen", 1, np.int32), core.pipe("MTE2")
    rank.copy(seen.at(0), flag.at(0), queue=pipe)
    core.order(pipe, core.scalar)
    return seen.read(0)


ATOMIC_LOADS = {
    "read": lambda rank, core, flag, polled: flag.read(0),
    "remote_read": lambda rank, core, flag, polled: flag.read(0, peer=3 - rank.id),
    "fetch_add": lambda rank, core, flag, polled: flag.fetch_add(3 - rank.id, 0, 0),
    "compare_swap": lambda rank, core, flag, polled: flag.compare_swap(rank.id, 0, 1, 1),
    "wait": lambda rank, core, flag, polled: flag.wait(0, ">=", 0),
    "poll": lambda rank, core, flag, polled: polled.poll(0),
    "window_wait": lambda rank, core, flag, polled: polled.wait(0, ">=", 0),
    "copy": by_a_copy,
}


def a_loop_lets_others_run(rank, idles):
    """Core 0 needs core 1 of another rank, which first needs a message from here."""
    flag = rank.signal("flag", 2)
    polled = rank.window("polled", 1, np.int32, fill=0, atomic_bytes=4)

    def kernel(core, load):
        if core.index == 0:
            turns = 1
            while not load(rank, core, flag, polled):
                turns += 1
                if idles:
                    rank.idle()
            return turns
        flag.add(3 - rank.id, 1)
        flag.wait(1, "==", 1)
        time.sleep(0.002)
        flag.set(3 - rank.id, 0, 1)
        polled.put(3 - rank.id, 0, 1)

    for name, load in ATOMIC_LOADS.items():
        turns, _ = rank.launch(kernel, 2, args=(load,))
        assert turns <= 2 or not idles, name
        rank.barrier()
        flag.write(ALL, 0)
        polled.write(0, 0)
        rank.barrier()


cases.program(a_loop_lets_others_run, False, name="a_busy_loop_lets_others_run")
cases.program(a_loop_lets_others_run, True, name="an_idle_loop_turns_only_on_news")


@cases.program
def idle_returns_at_once_without_a_load_or_after_news(rank):
    flag = rank.signal("flag", 3)
    rank.idle()
    flag.read(0)
    flag.write(0, 1)
    rank.idle()
    rank.idle()
    flag.read([0, 1])
    flag.write(1, 1)
    flag.read([1, 2])
    flag.write(1, 0)
    rank.idle()  # slot 1 is as at first, but differs from the other value that was seen
    flag.fetch_add(rank.id, 2, 1)
    rank.idle()


@cases.program
def idle_waits_only_for_the_landing_of_a_copy_that_is_not_complete(rank):
    flag = rank.signal("flag", 1, initial=7)

    def kernel(core):
        load, other = core.pipe("load"), core.pipe("other")
        word = core.scratch("word", 1, np.int32)
        rank.copy(word.at(0), flag.at(0), queue=load)
        core.order(other, core.scalar)
        core.order(load, other)
        rank.idle()
        core.order(other, core.scalar)
        return word.read(0)

    assert rank.launch(kernel, 1) == [7]


@cases.program
def idle_compares_bits(rank):
    window = rank.window("window", 2, np.float32, fill=[np.nan, 0], atomic_bytes=4)
    polled = rank.signal("polled", 1)

    def kernel(core):
        if core.index:
            polled.wait(0, "==", 1)
            window.write(1, -0.0)
            return None
        window.poll(ALL)
        polled.add(rank.id, 0)
        rank.idle()
        return bool(np.signbit(window.poll(1)))

    assert rank.launch(kernel, 2) == [True, None]


@cases.program
def idle_watches_every_slot_that_was_loaded(rank):
    _, right = neighbours(rank)
    flags, polled = rank.signal("flags", 1100), rank.signal("polled", 1)
    if rank.id == 3:
        for slot in range(1100):
            flags.read(slot)
        polled.add(right, 0)
        rank.idle()
        assert flags.read(5) == 1
    elif rank.id == 0:
        polled.wait(0, "==", 1)
        time.sleep(0.01)
        flags.add(3, 5)


def idle_awaits_news_after(rank, load):
    """`load` sees 0 in slot 1, which another core changes only when nothing else can move."""
    flag, loaded = rank.signal("flag", 3, initial=[1, 0, 0]), rank.signal("loaded", 1)

    def kernel(core):
        if core.index:
            loaded.wait(0, "==", 1)
            with pytest.raises(ranks.Timeout):
                loaded.wait(0, "==", 2, timeout=0.01)
            return flag.add(rank.id, 1)
        load(rank, flag)
        rank.quiet()
        loaded.add(rank.id, 0)
        rank.idle()
        return flag.read(1)

    assert rank.launch(kernel, 2) == [1, None]


def a_wait_that_times_out(rank, flag):
    with pytest.raises(ranks.Timeout):
        flag.wait([1, 2], "==", [0, 9], timeout=0)


for name, load in {
    "a_wait_any_that_another_slot_met": lambda rank, flag: flag.wait_any([0, 1], "==", 1),
    "a_wait_that_times_out": a_wait_that_times_out,
    "an_update_from_a_signal": lambda rank, flag: flag.add(rank.id, 2, flag.at(1)),
}.items():
    cases.program(idle_awaits_news_after, load, name=f"idle_awaits_news_after_{name}")


@cases.program
def a_wait_takes_integers_of_any_width_that_fit(rank):
    window = rank.window("window", (1, 3), np.int8, fill=0, atomic_bytes=1)
    window.put((rank.id + 1) % rank.size, 0, [1, 2, 3])
    assert window.wait(0, "==", np.arange(1, 4, dtype=np.int64)).tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="cannot represent"):
        window.wait(0, "==", np.array([257, 2, 3]))
