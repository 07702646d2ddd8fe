import ml_dtypes
import numpy as np
import pytest

import moecomm
import ranks
from moecomm._clients.calls.lanes import Post, Term
from moecomm._clients.calls.rings import Rings
from moecomm._clients.calls.routed import Routed
from moecomm._clients.misuse import MisuseError, named_ranks
from moecomm._transport.wire import narrowed, quantize


def pass_messages(rank, lengths, capacity, peers):
    def message(source, target, number):
        return bytes((source + 3 * target + 7 * number + i) % 256 for i in range(lengths[number]))

    rings, got = Rings(rank, capacity), []
    for number in range(len(lengths)):
        for peer in peers(rank):
            rings.post(peer, message(rank.id, peer, number))
    got += rings.move()
    while len(got) < len(lengths) * len(peers(rank)) or not all(map(rings.has_sent, peers(rank))):
        rings.wait()
        got += rings.move()
    for peer in peers(rank):
        expected = [message(peer, rank.id, number) for number in range(len(lengths))]
        assert [data for source, data in got if source == peer] == expected


def test_messages_longer_than_a_ring_arrive_whole_and_in_order_in_any_schedule():
    args = [0, 30, 3], 13, lambda rank: range(rank.size)
    report = ranks.check(pass_messages, 3, args=args, schedules=20)
    assert report.ok, report


def caught(program, size):
    def catching(rank):
        with pytest.raises(MisuseError) as error:
            program(Post(rank).lane("group 1", range(size), "test"))
        return str(error.value)

    return ranks.run(catching, size)


def test_calls_finish_in_any_order_and_lanes_overtake_each_other():
    def program(rank):
        post = Post(rank)
        lanes = {user: post.lane("group 1", [1, 0], user) for user in "ab"}
        calls = ["a0", "a1", "b0"] if rank.id else ["b0", "a0", "a1"]
        started = {
            call: lanes[call[0]].start(call, [(call, rank.id, peer) for peer in (1, 0)])
            for call in calls
        }
        for call in ("a1", "b0", "a0"):
            assert started[call]() == [(call, 1, rank.id), (call, 0, rank.id)]

    assert ranks.check(program, 2, schedules=10).ok


def test_all_ranks_give_one_finding_for_a_term_that_differs():
    def program(lane):
        lane.start("dispatch", terms={"M": Term(8 if lane.id == 1 else 4, "agree")})()

    line = f"test_calls.py:{program.__code__.co_firstlineno + 1}"
    assert set(caught(program, 3)) == {
        f"mismatch: ranks 0 and 2 call dispatch ({line}) with M 4, but rank 1 calls dispatch "
        f"({line}) with M 8, on group 1, of ranks 0 to 2\n  fix: agree"
    }


def test_different_operations_are_a_finding():
    (finding,) = set(caught(lambda lane: lane.start(["dispatch", "combine"][lane.id])(), 2))
    assert "rank 0 calls dispatch" in finding and "but rank 1 calls combine" in finding


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"quant": "int8"},
        {"quant": "fp8", "shared_experts": 1, "shared_ranks": 1, "copy_experts": 2},
    ],
    ids=str,
)
def test_a_routed_dispatch_gives_the_bits_of_an_exchange(options):
    spec = moecomm.ExchangeSpec(num_experts=6, hidden=128, top_k=3, max_tokens=5, **options)

    def program(rank):
        random, tokens = np.random.default_rng(rank.id), [5, 0, 3][rank.id]
        x = random.normal(size=(tokens, 128)).astype(ml_dtypes.bfloat16)
        ids = random.random((tokens, 7 + spec.copy_experts)).argsort()[:, :3] - 1
        exchange = moecomm.Exchange(rank, spec)
        want = exchange.dispatch(x, ids)
        routed = Routed(Post(rank).lane("all", range(3), "test"), spec)
        route = routed.route(ids)
        rows = narrowed(quantize(x, spec.quant), spec.dtype)[route.pairs // spec.terms]
        got = routed.start_sending("dispatch", route, [rows], terms={})()
        assert np.array_equal(got.origins, want.source)
        assert np.array_equal(got.cells.sum(axis=1), want.counts)
        assert got.arrays[0].tobytes() == want.x.tobytes()

    ranks.run(program, 3)


@pytest.mark.parametrize(
    ("ids", "words"),
    [
        ([[0, 1], [1, 0]], "expert 0 for 2 of its tokens, but rank 0 returns 1 rows"),
        ([[1, 2], [0, 1]], "expert 0 for token 1, choice 0, but rank 0 returns a row for token 0"),
    ],
)
def test_a_combine_with_other_ids_is_a_finding(ids, words):
    def program(lane):
        routed = Routed(lane, moecomm.ExchangeSpec(num_experts=3, hidden=4, top_k=2, max_tokens=2))
        route, rows = routed.route(np.array([[0, 1], [1, 2]])), np.ones((4, 4), ml_dtypes.bfloat16)
        y, origins, cells = routed.start_sending("d", route, [rows], terms={})()
        other = routed.route(np.array(ids))
        routed.start_returning("c", other, y, cells, origins=origins[:, 1:], terms={})()

    assert words in caught(program, 1)[0]


@pytest.mark.parametrize(
    ("numbers", "words"),
    [([3], "rank 3"), ([1, 0], "ranks 0 and 1"), ([0, 1, 2, 5, 7, 8], "ranks 0 to 2, 5, 7 and 8")],
)
def test_ranks_are_named_in_runs(numbers, words):
    assert named_ranks(numbers) == words
