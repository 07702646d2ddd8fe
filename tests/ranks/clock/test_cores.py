"""Times worked by hand, for cores, pipes and flags."""

import numpy as np
import pytest

from tests.ranks.clock.support import ROW_BYTES, ends, rows, timed


def on_rank_0(kernel, cores=1):
    def program(rank):
        box, ready = rows(rank), rank.signal("ready", 1)
        if rank.id == 0:
            rank.launch(kernel, cores, args=(rank, box, ready))

    return program


def test_each_core_has_a_clock_and_a_launch_ends_with_the_last():
    def program(rank):
        def kernel(core):
            with rank.phase("tile"):
                rank.compute(us=[2, 5, 3][core.index])
            core.sync()
            rank.compute(us=[4, 1, 1][core.index])

        rank.compute(us=1)
        rank.launch(kernel, 3)

    estimate = timed(program, 1)
    assert (estimate.total_us, estimate.phases) == (10, {"tile": 5})
    assert [step.core for step in estimate.critical_path if step.end_us > step.start_us] == [
        *(None, 1, 0)
    ]


def test_cores_share_their_ranks_ports_and_a_return_drains_its_pipes():
    def kernel(core, rank, box, ready):
        box.put(1 + core.index, slice(5), 1, queue=core.pipe("MTE3"))

    assert ends(on_rank_0(kernel, 2), 3) == [10.5, 0, 0]


def test_a_flag_delays_the_departure_and_not_the_core():
    def kernel(core, rank, box, ready):
        load, store = core.pipe("MTE2"), core.pipe("MTE3")
        row = core.scratch("row", (3, ROW_BYTES), np.uint8).at(slice(None))
        rank.copy(row, box.at(slice(3), peer=1), queue=load)  # until 1 + 3
        core.set_flag(load, store)
        core.wait_flag(load, store)
        rank.copy(box.at(slice(3), peer=2), row, queue=store)  # from 4 until 7.5
        rank.compute(us=5)

    assert ends(on_rank_0(kernel), 3) == [7.5, 0, 0]


def test_a_held_put_leaves_the_port_to_others_meanwhile():
    def kernel(core, rank, box, ready):
        vector, late, early = map(core.pipe, ("V", "late", "early"))
        rank.compute(us=10, queue=vector)
        core.order(vector, late)
        box.put(1, slice(2), 1, queue=late)
        box.put(1, slice(2, 8), 1, queue=early)

    assert ends(on_rank_0(kernel)) == [12.5, 0]


@pytest.mark.parametrize(("between", "us"), [("fence", 10.5), ("barrier", 11)])
def test_a_pipe_barrier_costs_a_second_latency_and_a_fence_does_not(between, us):
    def program(rank):
        box, ready = rows(rank), rank.signal("ready", 1)

        def kernel(core):
            pipe = core.pipe("MTE3")
            box.put(1, slice(10), 1, queue=pipe)
            rank.fence(pipe) if between == "fence" else core.order(pipe, pipe)
            ready.add(1, 0, queue=pipe)

        ready.wait(0, "==", 1) if rank.id else rank.launch(kernel, 1)

    assert ends(program) == [us, us]


def test_a_fence_holds_back_a_landing_but_no_departure():
    def kernel(core, rank, box, ready):
        pipe = core.pipe("V")
        rank.compute(us=10, queue=pipe)
        rank.fence(pipe)
        ready.add(0, 0, queue=pipe)
        ready.wait(0, "==", 1)
        rank.compute(us=1)

    assert ends(on_rank_0(kernel), 1) == [11]


@pytest.mark.parametrize(("tile_us", "us"), [(3, 4 * 3 + 2.5), (1, 1 + 4 * 2 + 0.5)])
def test_a_pipeline_runs_at_the_pace_of_its_slower_stage(tile_us, us):
    def kernel(core, rank, box, ready):
        cube, store = core.pipe("M"), core.pipe("MTE3")
        for tile in range(4):
            rank.compute(us=tile_us, queue=cube)
            core.order(cube, store)
            box.put(1, slice(2 * tile, 2 * tile + 2), 1, queue=store)

    assert ends(on_rank_0(kernel)) == [us, 0]


def test_two_pipes_compute_side_by_side_until_a_flag_stops_the_core():
    def kernel(core, rank, box, ready):
        cube, vector = core.pipe("M"), core.pipe("V")
        rank.compute(us=6, queue=cube)
        rank.compute(us=4, queue=vector)
        core.order(vector, core.scalar)
        rank.compute(us=3)

    assert ends(on_rank_0(kernel), 1) == [7]


@pytest.mark.parametrize(("synced", "us"), [(True, 10.5), (False, 1)])
def test_a_quiet_covers_another_cores_put_only_if_it_comes_after_it(synced, us):
    def kernel(core, rank, box, ready):
        if core.index == 0:
            box.put(1, slice(10), 1)
        rank.compute(us=1)
        if synced:
            core.sync()
        if core.index == 1:
            rank.quiet()

    assert ends(on_rank_0(kernel, 2)) == [us, 0]


def test_a_signal_between_cores_hands_over_a_numbered_queue():
    def kernel(core, rank, box, ready):
        if core.index == 0:
            box.put(1, slice(10), 1)
            ready.add(0, 0)
        else:
            ready.wait(0, "==", 1)
            rank.quiet()

    assert ends(on_rank_0(kernel, 2)) == [10.5, 0]


def test_a_cores_error_ends_the_others_at_that_time():
    def kernel(core, rank):
        rank.compute(us=[2, 100][core.index])
        raise KeyError(core.index)

    def program(rank):
        with pytest.raises(KeyError, match="0"):
            rank.launch(kernel, 2, args=(rank,))

    assert ends(program, 1) == [2]
