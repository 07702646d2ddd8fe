"""Launches, scratch, pipes and flags. Expected values are worked out from the programs."""

import numpy as np
import pytest

from tests.ranks.conformance.endings import OCCUPATIONS, failure
from tests.ranks.conformance.setups import Cases, neighbours

cases = Cases()
ALL = slice(None)


@cases.program
def a_launch_gives_results_in_order(rank):
    def kernel(core, base):
        core.sync()
        return base + core.index, core.count

    assert rank.launch(kernel, 3, args=(10,)) == [(10, 3), (11, 3), (12, 3)]
    assert rank.launch(kernel, 1, args=(rank.id,)) == [(rank.id, 1)]
    assert rank.launch(lambda core: core.index, 1024) == list(range(1024))


@cases.program
def cores_send_rows_through_scratch(rank):
    left, right = neighbours(rank)
    rows = np.arange(8 * 64, dtype=np.float32).reshape(8, 64)
    x = rank.window("x", (8, 64), np.float32)
    inbox, arrived = rank.window("inbox", (8, 64), np.float32), rank.signal("arrived", 1)
    x.write(ALL, rows + rank.id)

    def send(core):
        load, store = core.pipe("MTE2"), core.pipe("MTE3")
        row = core.scratch("row", 64, np.float32).at(ALL)
        for i in range(core.index, 8, core.count):
            core.order(store, load)
            rank.copy(row, x.at(i), queue=load)
            core.order(load, store)
            rank.copy(inbox.at(i, peer=right), row, queue=store)
            core.order(store, store)
            arrived.add(right, 0, 1, queue=store)

    rank.launch(send, 2)
    arrived.wait(0, "==", 8)
    assert (inbox.read(ALL) == rows + left).all()


@cases.program
def flags_hand_two_buffers_to_and_fro(rank):
    _, right = neighbours(rank)
    x = rank.window("x", (6, 4), np.int32, fill=np.arange(6, dtype=np.int32)[:, None])

    def kernel(core):
        load, vector = core.pipe("MTE2"), core.pipe("V")
        assert core.pipe("V") is vector
        buffers, total = core.scratch("in", (2, 4), np.int32), core.scratch("sum", 4, np.int32, 0)
        for turn, row in enumerate(range(6)):
            half = turn % 2
            if turn >= 2:
                core.wait_flag(vector, load, half)
            rank.copy(buffers.at(half), x.at(row, peer=right), queue=load)
            core.set_flag(load, vector, half)
            core.wait_flag(load, vector, half)
            rank.copy(total.at(ALL), total.at(ALL), buffers.at(half), via=np.add, queue=vector)
            core.order(vector, vector)
            if turn < 4:
                core.set_flag(vector, load, half)
        core.set_flag(vector, core.scalar)
        core.wait_flag(vector, core.scalar)
        return total.read(ALL).tolist()

    assert rank.launch(kernel, 2) == [[15] * 4] * 2


@cases.program
def scratch_is_each_cores_own(rank):
    def kernel(core):
        scratch = core.scratch("same name", (2, 3), np.int16, fill=core.index)
        scratch.write((1, 1), 100 + core.index)
        core.sync()
        with scratch.borrow(1) as row, scratch.borrow([0]) as rows:
            return row.tolist(), rows.tolist()

    assert rank.launch(kernel, 2) == [([0, 100, 0], [[0] * 3]), ([1, 101, 1], [[1] * 3])]


@cases.program
def pipes_are_drained_by_a_return_a_quiet_and_a_barrier(rank):
    left, right = neighbours(rank)
    inbox = rank.window("inbox", (3, 1000), np.int32)

    def kernel(core):
        pipe = core.pipe("MTE3")
        inbox.put(right, 0, rank.id, queue=pipe)
        rank.quiet(pipe)
        rank.sync()
        assert (inbox.read(0) == left).all()
        inbox.put(right, 1, rank.id, queue=pipe)
        rank.barrier()
        assert (inbox.read(1) == left).all()
        inbox.put(right, 2, rank.id, queue=pipe)

    rank.launch(kernel, 1)
    rank.sync()
    assert (inbox.read(2) == left).all()


@cases.program
def a_quiet_covers_another_cores_put_on_a_numbered_queue(rank):
    left, right = neighbours(rank)
    inbox = rank.window("inbox", (3, 1000), np.int32)

    def kernel(core):
        inbox.put(right, core.index, rank.id, queue=2)
        core.sync()
        if core.index == 1:
            rank.quiet(2)
            rank.sync()
        core.sync()
        return int(inbox.read(ALL).max())

    assert rank.launch(kernel, 3) == [left] * 3


@cases.program
def cores_meet_at_every_sync(rank):
    board = rank.window("board", 5, np.int32)

    def kernel(core):
        for turn in range(4):
            board.write(core.index, turn * core.index)
            core.sync()
            assert board.read(ALL).tolist() == [turn * index for index in range(5)]
            core.sync()

    rank.launch(kernel, 5)


@cases.program
def cores_may_take_turns_at_the_ranks_sync(rank):
    def kernel(core):
        for turn in range(core.count):
            if turn == core.index:
                rank.sync()
            core.sync()
        return core.index

    assert rank.launch(kernel, 3) == [0, 1, 2]


@cases.program
def a_baton_passes_through_every_core_of_every_rank(rank):
    baton = rank.signal("baton", 3)

    def kernel(core):
        first = (rank.id, core.index) == (0, 2)
        count = 0 if first else baton.wait(core.index, ">", 0)
        if core.index:
            baton.set(rank.id, core.index - 1, count + 1)
        elif rank.id < 3:
            baton.set(rank.id + 1, 2, count + 1)
        return count

    assert rank.launch(kernel, 3) == [3 * rank.id + 2, 3 * rank.id + 1, 3 * rank.id]


@cases.program
def each_core_has_its_own_phase(rank):
    window = rank.window("window", 2, np.int32)

    def kernel(core):
        with rank.phase(f"core {core.index}"):
            core.sync()
            window.put(rank.id, core.index, 1)
            core.sync()

    with rank.phase("outer"):
        rank.launch(kernel, 2)
    sent = {name: sum(phase.bytes_put.values()) for name, phase in rank.profile().items()}
    assert sent == {"outer": 0, "outer/core 0": 4, "outer/core 1": 4}


@cases.program
def a_cores_error_is_raised_by_launch_and_the_rank_may_go_on(rank):
    left, right = neighbours(rank)
    inbox, flag = rank.window("inbox", 1000, np.int32), rank.signal("flag", 2)

    def kernel(core):
        if core.index == 0:
            inbox.put(right, ALL, rank.id, queue=core.pipe("MTE3"))
            core.set_flag(core.pipe("MTE3"), core.pipe("V"))
        core.sync()
        if core.index == 1:
            raise KeyError("no such expert")
        try:
            while not flag.read(0):
                if core.index:
                    rank.idle()
        finally:
            flag.add(rank.id, 1)  # an abandoned core does nothing more

    with pytest.raises(KeyError, match="no such expert"):
        rank.launch(kernel, 3)
    rank.sync()
    assert (inbox.read(ALL) == left).all()
    rank.barrier()
    assert rank.launch(lambda core: flag.read(1), 2) == [0, 0]


def error_ends_cores_that(occupation):
    def program(rank):
        window, flag = rank.window("window", (1,), np.int8, fill=0), rank.signal("flag", 1)

        def kernel(core):
            if (rank.id, core.index) == (2, 1):
                raise KeyError("no such expert")
            if core.index == 0:
                occupation(rank, window, flag)
            core.sync()

        rank.launch(kernel, 3)

    def case(setup):
        message, cause = failure(setup, "error", program)
        assert "rank 2" in message.splitlines()[0]
        assert f'cores.py", line {program.__code__.co_firstlineno + 5}' in message
        assert (type(cause), cause.args) == (KeyError, ("no such expert",))

    return case


for name in ("wait", "sync", "return", "poll_read", "poll_get"):
    cases[f"an_error_ends_cores_that_{name}"] = error_ends_cores_that(OCCUPATIONS[name])
