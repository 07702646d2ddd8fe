"""Times worked by hand, for each row of the table in docs/clock.md."""

import numpy as np
import pytest

import ranks
from tests.ranks.clock.support import LINKS, NO_LATENCY, ROW_BYTES, ends, rows, timed


def send(rank, pairs, count=10):
    """Each (sender, receiver) is a put, a fence and an add."""
    box, ready = rows(rank), rank.signal("ready", 1)
    for receiver in (b for a, b in pairs if a == rank.id):
        box.put(receiver, slice(count), 1)
        rank.fence()
        ready.add(receiver, 0)
    ready.wait(0, "==", sum(b == rank.id for _, b in pairs))


@pytest.mark.parametrize(
    ("pairs", "ranks_per_node", "expected"),
    [
        ([(0, 1)], None, [0, 10.5]),  # the fence costs no second latency
        ([(0, 1)], 1, [0, 43]),
        ([(0, 0)], None, [0]),
        ([(0, 1), (1, 0)], None, [10.5, 10.5]),  # in and out are two ports
        ([(0, 1), (0, 2)], None, [0, 10.5, 20.5]),
        ([(1, 0), (2, 0), (3, 0)], None, [30.5, 0, 0, 0]),
        ([(0, 2), (0, 1)], 2, [0, 10.5, 43]),  # within and between are two more
        ([(0, 2), (1, 2), (1, 3)], None, [0, 0, 20.5, 20.5]),  # a busy receiver holds up no sender
    ],
)
def test_puts(pairs, ranks_per_node, expected):
    program = lambda rank: send(rank, pairs)  # noqa: E731
    assert ends(program, len(expected), ranks_per_node=ranks_per_node) == expected


def test_an_all_to_all_in_which_all_begin_with_rank_0_takes_one_ranks_bytes():
    pairs = [(a, b) for a in range(32) for b in range(32)]
    assert timed(send, 32, args=(pairs, 1)).total_us == pytest.approx(31 + 0.5)


def test_each_node_may_have_its_own_rate():
    links = ranks.Links(within_node_gb_per_s=[100, 50])
    assert ends(lambda r: send(r, [(0, 1), (2, 3)]), 4, links, ranks_per_node=2) == [0, 10, 0, 20]


def test_ports_are_reserved_in_order_of_time_and_not_of_rank():
    def program(rank):
        box = rows(rank)
        rank.compute(us=[50, 0, 0][rank.id])
        if rank.id < 2:
            box.put(2, slice(10), 1)
            rank.quiet()

    assert ends(program, 3) == [60.5, 10.5, 0]


def test_work_overlaps_a_put_and_a_return_does_not_wait_for_one():
    def program(rank):
        rows(rank).put(1 - rank.id, slice(10), 1)
        rank.compute(us=4)
        if rank.id:
            rank.quiet()

    assert ends(program) == [4, 10.5]


def test_a_quiet_waits_for_its_own_queue_and_a_barrier_for_all():
    def program(rank, finish):
        box = rows(rank)
        if rank.id == 0:
            box.put(1, 0, 1, queue=1)
            box.put(2, slice(5), 1, queue=2)
        finish(rank)

    assert ends(lambda r: program(r, lambda r: r.quiet(1)), 3) == [1.5, 0, 0]
    assert ends(lambda r: program(r, ranks.Rank.sync), 3) == [0, 0, 0]
    assert ends(lambda r: program(r, ranks.Rank.barrier), 3) == [6.5] * 3


def test_a_signal_has_no_bytes():
    def program(rank):
        ball = rank.signal("ball", 1)
        for turn in range(1, 6):
            if rank.id == 0:
                ball.set(1, 0, turn)
            ball.wait(0, "==", turn)
            if rank.id == 1:
                ball.add(0, 0)

    assert ends(program) == [5, 4.5]
    assert ends(program, ranks_per_node=1) == [30, 27]


def test_the_signal_of_a_put_signal_lands_with_its_data():
    def program(rank):
        box, ready = rows(rank), rank.signal("ready", 2)
        if rank.id == 0:
            box.put_signal(1, slice(3), 1, ready, 0)
            box.put_signal(1, slice(3, 10), 1, ready, 1)
        else:
            assert ready.wait_any([0, 1], "==", 1).tolist() == [0]

    assert ends(program) == [0, 3.5]


def test_a_scatter_is_a_put_to_each_peer():
    def program(rank):
        box = rows(rank)
        if rank.id == 0:
            box.scatter([0, 1, 2, 1], [0, 1, 2, 3], 1)
            rank.quiet()

    assert ends(program, 3) == [3.5, 0, 0]


def test_gets_block_in_turn_and_copies_from_peers_do_not():
    def program(rank, blocks):
        box, mine = rows(rank, fill=rank.size), rows(rank, "mine")
        for peer in (0, 1, 2) * (rank.id == 0):
            if blocks:
                mine.write(slice(10), box.get(peer, slice(10)))
            else:
                rank.copy(mine.at(slice(10)), box.at(slice(10), peer=peer))
        rank.compute(us=2)
        rank.quiet()

    assert ends(lambda r: program(r, True), 3) == [2 * (1 + 10) + 2, 2, 2]
    assert ends(lambda r: program(r, False), 3) == [1 + 20, 2, 2]
    assert ends(lambda r: program(r, True), 3, ranks_per_node=2) == [11 + 46 + 2, 2, 2]


def test_gets_from_one_rank_share_its_port():
    assert ends(lambda rank: rows(rank).get(0, slice(10)), 3) == [0, 11, 21]


def test_a_copy_carries_the_bytes_of_its_place_on_the_peer():
    def program(rank):
        narrow, wide = rows(rank), rank.window("wide", (1, ROW_BYTES), np.float32)
        if rank.id == 0:
            rank.copy(wide.at(0), narrow.at(0, peer=1), via=lambda x: x.astype(np.float32))
        elif rank.id == 2:
            rank.copy(wide.at(0, peer=3), narrow.at(0), via=lambda x: x.astype(np.float32))
        rank.quiet()

    assert ends(program, 4, ranks_per_node=1) == [6 + 4, 0, 3 + 16, 0]


@pytest.mark.parametrize(
    "call",
    [
        lambda count: count.fetch_add(1, 0, 1),
        lambda count: count.compare_swap(1, 0, 0, 1),
        lambda count: count.read(0, peer=1),
        lambda count: count.fetch_add(1, [0, 1, 2], 1),
    ],
)
def test_a_fetching_atomic_takes_two_latencies_and_none_at_home(call):
    assert ends(lambda rank: call(rank.signal("count", 3)), ranks_per_node=1) == [6, 0]


def test_a_fetching_atomic_acts_when_it_reaches_the_peer():
    def program(rank):
        count = rank.signal("count", 1)
        count.wait(0, "==", 1) if rank.id else count.fetch_add(1, 0, 1)

    assert ends(program, ranks_per_node=1) == [6, 3]


@pytest.mark.parametrize(
    ("work", "us"),
    [
        ({}, 0),
        ({"us": 2.5}, 2.5),
        ({"flops": 3e8}, 3),
        ({"bytes": 7e6}, 7),
        ({"us": 1, "flops": 3e8, "bytes": 7e6}, 8),
        ({"us": 1, "flops": np.int64(9 * 10**8), "bytes": 7e6}, 10),
    ],
)
def test_compute(work, us):
    assert ends(lambda rank: rank.compute(**work), 1) == [us]


@pytest.mark.parametrize(
    "meet", [ranks.Rank.sync, rows, lambda r: r.signal("s", 1), lambda r: r.team(range(3))]
)
def test_a_collective_call_ends_when_the_last_rank_comes(meet):
    def program(rank):
        rank.compute(us=[1, 7, 3][rank.id])
        meet(rank)
        rank.compute(us=rank.id)

    assert ends(program, 3) == [7, 8, 9]


def test_a_team_waits_for_its_own_members_and_uses_the_jobs_links():
    def program(rank):
        rank.compute(us=[1, 100, 2, 100][rank.id])
        if rank.id in (0, 2):
            send(rank.team([2, 0]), [(0, 1)], count=1)

    assert ends(program, 4, ranks_per_node=2) == [2 + 4 + 3, 100, 2, 100]


def test_a_wait_for_data_ends_when_the_put_arrives():
    def program(rank):
        box = rows(rank, fill=0, atomic_bytes=16)
        if rank.id == 0:
            box.put(1, slice(10), 9)
        else:
            assert box.wait((slice(10), 0), "!=", 0).tolist() == [9] * 10

    assert ends(program) == [0, 10.5]


def test_many_puts_in_flight_pay_one_latency():
    def program(rank):
        box = rank.window("box", (1, 100), np.uint8)
        for _ in range(25_000 * rank.id):
            box.put(0, 0, 1)
        rank.quiet()

    assert timed(program).total_us == pytest.approx(25 + 0.5)


def test_phases_give_the_longest_time_on_any_rank():
    def program(rank):
        for _ in range(2):
            with rank.phase("layer"):
                rank.compute(us=1)
                with rank.phase("experts"):
                    rank.compute(us=10 * rank.id)
        return rank.id

    estimate = timed(program, 3)
    assert estimate.phases == {"layer": 42, "layer/experts": 40}
    assert (estimate.total_us, estimate.results) == (42, [0, 1, 2])


def test_the_critical_path_follows_what_each_event_waited_for():
    def program(rank):
        box, ready = rows(rank), rank.signal("ready", 1)
        rank.compute(us=[1, 5, 2][rank.id])
        if rank.id:
            box.put_signal(0, slice(10), 1, ready, 0)
        else:
            with rank.phase("receive"):
                ready.wait(0, "==", 2)
            rank.compute(us=3)

    estimate, first = timed(program, 3, LINKS), program.__code__.co_firstlineno
    path = estimate.critical_path
    assert [(s.rank, s.operation, s.source, s.issued_us, s.start_us, s.end_us) for s in path] == [
        (2, "compute", f"test_transfers.py:{first + 2}", 0, 0, 2),
        (2, "put_signal box", f"test_transfers.py:{first + 4}", 2, 2, 12),
        (1, "put_signal box", f"test_transfers.py:{first + 4}", 5, 12, 22.5),
        (0, "wait ready", f"test_transfers.py:{first + 7}", 1, 22.5, 22.5),
        (0, "compute", f"test_transfers.py:{first + 8}", 22.5, 22.5, 25.5),
    ]
    assert (path[2].port, path[2].peer, path[2].bytes) == ("rank 0 in, within node", 0, 10**6)
    assert path[3].phase == "receive"
    assert str(estimate).startswith("an estimated 25.500 us\n  phase receive: 21.500 us")


def test_a_get_is_one_step_of_the_path():
    [step] = timed(lambda rank: rows(rank).get(1, 0)).critical_path
    assert (step.rank, step.operation, step.peer, step.end_us) == (0, "get box", 1, 2)


def test_a_long_path_is_printed_in_part():
    estimate = timed(lambda rank: [rank.compute(us=1) for _ in range(50)], 1, NO_LATENCY)
    assert len(estimate.critical_path) == 50 and "(10 steps left out)" in str(estimate)
