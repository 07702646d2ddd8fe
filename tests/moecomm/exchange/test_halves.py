"""Dispatch and combine in two halves: a start that only sends, and its finish."""

import dataclasses
import itertools
import time

import ml_dtypes
import numpy as np
import pytest

import moecomm
import quant
import ranks
from moecomm._protocols.counter import Counter
from moecomm._protocols.lookup import PROTOCOLS
from tests.marks import BACKENDS, first_quick
from tests.moecomm.exchange.test_exchange import (
    BY_PARTS,
    assert_combined,
    assert_dispatched,
    expert_function,
    random_case,
    random_round,
)

BF16 = ml_dtypes.bfloat16
SIZES = {"num_experts": 4, "hidden": 4, "top_k": 2, "max_tokens": 3}
X = np.arange(1, 13).reshape(3, 4).astype(BF16)
IDS = np.array([[0, 1], [2, 3], [3, 0]])
WEIGHTS = np.full((3, 2), 0.5, np.float32)


class Late(Counter):
    """A user's protocol that keeps the rows that it is given, and sends only when it must."""

    def send_dispatch(self, outgoing):
        self.kept = (outgoing,)

    def receive_dispatch(self):
        super().send_dispatch(*self.kept)
        return super().receive_dispatch()

    def send_combine(self, y, incoming):
        self.kept = y, incoming

    def receive_combine(self, outgoing, weights, shared):
        super().send_combine(*self.kept)
        return super().receive_combine(outgoing, weights, shared)


def then_spoiled(start, *arguments, **options):
    """Starts with copies of the arrays, and overwrites those as soon as the start returns."""

    def own(value):
        return value.copy() if isinstance(value, np.ndarray) else value

    arguments, options = [*map(own, arguments)], {key: own(v) for key, v in options.items()}
    pending = start(*arguments, **options)
    for value in (*arguments, *options.values()):
        if isinstance(value, np.ndarray):
            value[...] = 77
    return pending


def overlapped_rounds(rank, spec, smooth, rounds):
    """Two exchanges take the rounds in turn. Each is half a round ahead of the other or behind."""

    def halves(exchange, number):
        mine, early = rounds[number][rank.id], number % 3 or spec.protocol in BY_PARTS
        first, second = (mine.weights, None) if early else (None, mine.weights)
        pending = then_spoiled(exchange.start_dispatch, mine.x, mine.ids, first, smooth=smooth)
        yield
        got = pending.finish()
        y = expert_function(got.x, np.repeat(got.experts, got.counts))
        pending = then_spoiled(exchange.start_combine, y, got, second, shared=mine.shared)
        yield
        results[number] = got, pending.finish()

    def stream(name, first):
        exchange = moecomm.Exchange(rank, spec, name=name)
        return itertools.chain(*(halves(exchange, n) for n in range(first, len(rounds), 2)))

    results = [None] * len(rounds)
    ahead, behind = stream("ahead", 0), stream("behind", 1)
    next(ahead)
    for _ in itertools.zip_longest(behind, ahead):
        pass
    return results


def assert_rounds(case, results, nodes):
    spec, smooth, rounds = case
    for number, inputs in enumerate(rounds):
        for rank, mine in enumerate(inputs):
            got, out = results[rank][number]
            assert_dispatched(spec, smooth, inputs, rank, got)
            assert_combined(spec, smooth, mine, out, nodes, rank)


def assert_overlap_equals_plain_loops(case, per_node, **options):
    size = len(case[2][0])
    results = ranks.run(overlapped_rounds, size, args=case, ranks_per_node=per_node, **options)
    assert_rounds(case, results, [rank // per_node for rank in range(size)])


@pytest.mark.parametrize("protocol", [*PROTOCOLS, Late])
@pytest.mark.parametrize("seed", first_quick(range(20), 8))
def test_an_overlapped_pair_equals_plain_loops(seed, protocol):
    case = random_case(seed, rounds=7, protocol=protocol)
    assert_overlap_equals_plain_loops(case, 1 + seed % 4, seed=seed)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("seed", "protocol", "per_node"),
    first_quick(
        [
            (5, "counter", 8),
            (5, "flags", 2),
            (0, "hierarchical", 2),
            (0, "payload", 8),
            (5, "dedup", 8),
        ]
    ),
)
def test_an_overlapped_pair_equals_plain_loops_on_mpi(seed, protocol, per_node):
    case = random_case(seed, rounds=30, protocol=protocol)
    assert len(case[2][0]) > 2
    assert_overlap_equals_plain_loops(case, per_node, backend="mpi")


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("size", [2, 3])
def test_an_overlapped_pair_is_proved(protocol, size):
    spec, rng = moecomm.ExchangeSpec(**SIZES, protocol=protocol), np.random.default_rng(size)
    rounds = [[random_round(rng, spec) for _ in range(size)] for _ in range(6)]
    options = {"args": (spec, None, rounds), "ranks_per_node": size - 1}
    report = ranks.check(overlapped_rounds, size, exhaustive=True, **options)
    assert report.ok and report.exhaustive, report


def starts_alone(rank, protocol, first):
    """In each call, the other ranks are held back until the start of rank `first` has returned."""
    exchange = moecomm.Exchange(rank, moecomm.ExchangeSpec(**SIZES, protocol=protocol))
    started, calls = rank.signal("started", 1), itertools.count(1)

    def alone(start, *arguments):
        if rank.id != first:
            started.wait(0, ">=", next(calls))
        pending = start(*arguments)
        if rank.id == first:
            for peer in range(rank.size):
                started.add(peer, 0)
        return pending.finish()

    for _ in range(3):
        got = alone(exchange.start_dispatch, X, IDS, WEIGHTS)
        out = alone(exchange.start_combine, got.x, got).tolist()
        assert out == X.tolist()
    return out


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("first", range(3))
def test_a_start_waits_for_no_other_rank(protocol, first):
    report = ranks.check(starts_alone, 3, args=(protocol, first), exhaustive=True, ranks_per_node=2)
    assert report.ok and report.exhaustive, report


@pytest.mark.parametrize("half", ["send_dispatch", "send_combine"])
def test_a_start_that_did_wait_would_be_seen(half):
    def waiting(self, *arguments):
        getattr(Counter, half)(self, *arguments)
        self.rank.sync()

    protocol = type("Waiting", (Counter,), {half: waiting})
    report = ranks.check(starts_alone, 3, args=(protocol, 0), schedules=1)
    assert [finding.kind for finding in report.findings] == ["deadlock"]


@pytest.mark.mpi
@pytest.mark.parametrize("protocol", first_quick(PROTOCOLS))
def test_a_start_waits_for_no_other_rank_across_nodes_on_mpi(protocol):
    results = ranks.run(starts_alone, 3, args=(protocol, 0), backend="mpi", ranks_per_node=2)
    assert results == [X.tolist()] * 3


@pytest.mark.mpi
def test_a_start_on_one_node_returns_while_the_others_make_no_call_at_all(tmp_path):
    """Between nodes, MPI moves data only while its target is in some call."""

    def program(rank):
        def alone(start, *arguments):
            started, deadline = tmp_path / f"{protocol}.{start.__name__}", time.monotonic() + 20
            rank.barrier()
            while rank.id and not started.exists():
                assert time.monotonic() < deadline, f"{started.name} has not returned on rank 0"
                time.sleep(0.01)
            pending = start(*arguments)
            started.touch()
            return pending.finish()

        outputs = []
        for protocol in PROTOCOLS:
            spec = moecomm.ExchangeSpec(**SIZES, protocol=protocol)
            exchange = moecomm.Exchange(rank, spec, name=protocol)
            got = alone(exchange.start_dispatch, X, IDS, WEIGHTS)
            outputs.append(alone(exchange.start_combine, got.x, got).tolist())
        return outputs

    results = ranks.run(program, 3, backend="mpi")
    assert results == [[X.tolist()] * len(PROTOCOLS)] * 3


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_only_relays_need_one_order_of_finishes(protocol):
    def program(rank):
        spec = moecomm.ExchangeSpec(**SIZES, protocol=protocol)
        pair = [moecomm.Exchange(rank, spec, name=name) for name in "ab"]
        pair = pair[::-1] if rank.id else pair
        gots = [each.finish() for each in [e.start_dispatch(X, IDS, WEIGHTS) for e in pair]]
        for pending in [e.start_combine(got.x, got) for e, got in zip(pair, gots, strict=True)]:
            assert pending.finish().tolist() == X.tolist()

    report = ranks.check(program, 4, schedules=4, ranks_per_node=2)
    expected = {"deadlock"} if protocol == "hierarchical" else set()
    assert {finding.kind for finding in report.findings} == expected


@pytest.mark.parametrize("protocol", [*PROTOCOLS, Late])
def test_quantised_tokens_may_change_after_the_start(protocol):
    def program(rank):
        spec = moecomm.ExchangeSpec(**SIZES, quant="int8", protocol=protocol)
        x = quant.dynamic_quant(np.array([[127, -3, 0, 64]], BF16))
        pending = moecomm.Exchange(rank, spec).start_dispatch(x, [[0, 3]], [[1, 1]])
        x.codes[...], x.scale[...] = 1, 9
        return pending.finish().x.tolist()

    assert ranks.run(program, 2, ranks_per_node=1) == [[[127, -3, 0, 64]] * 2] * 2


def test_whole_calls_hand_the_protocol_the_callers_own_arrays():
    class Watching(Late):
        def receive_combine(self, outgoing, weights, shared):
            given = outgoing.codes, self.kept[0], shared
            seen.extend(map(np.shares_memory, given, (X, y, X)))
            return super().receive_combine(outgoing, weights, shared)

    def program(rank):
        exchange = moecomm.Exchange(rank, moecomm.ExchangeSpec(**SIZES, protocol=Watching))
        exchange.combine(y, exchange.dispatch(X, IDS, WEIGHTS), shared=X)

    seen, y = [], np.ones((6, 4), BF16)
    ranks.run(program, 1)
    assert seen == [True] * 3


def traffic(rank):
    return {phase: dataclasses.replace(each, seconds=0) for phase, each in rank.profile().items()}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_halves_count_as_whole_calls_do_and_mix_with_them(protocol):
    def program(rank, halving):
        exchange = moecomm.Exchange(rank, moecomm.ExchangeSpec(**SIZES, protocol=protocol))
        if rank.id in halving:
            got = exchange.start_dispatch(X, IDS, WEIGHTS).finish()
            return exchange.start_combine(got.x, got).finish().tolist(), traffic(rank)
        got = exchange.dispatch(X, IDS, WEIGHTS)
        return exchange.combine(got.x, got).tolist(), traffic(rank)

    whole, mixed, halved = (
        ranks.run(program, 3, args=(halving,), ranks_per_node=2) for halving in ([], [1], [0, 1, 2])
    )
    assert whole == mixed == halved
    assert all(halved[0][1][phase].bytes_put for phase in ("dispatch", "combine"))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_refused_half_sends_nothing_and_leaves_the_exchange_usable(backend):
    def program(rank, protocol):
        def refused(message, call, *arguments):
            before = traffic(rank)
            with pytest.raises(moecomm.InputError, match=f"^rank {rank.id}: {message}"):
                call(*arguments)
            assert traffic(rank) == before

        def all_refused(unfinished, got):
            rule = f"follows an unfinished {unfinished}, but .* one call pending .* finish"
            for call in (exchange.start_dispatch, exchange.dispatch):
                refused(f"{call.__name__} {rule}", call, X, IDS, WEIGHTS)
            for call in (exchange.start_combine, exchange.combine):
                refused(f"{call.__name__} {rule}", call, got.x, got)

        spec = moecomm.ExchangeSpec(**SIZES, protocol=protocol)
        exchange = moecomm.Exchange(rank, spec, name=protocol)
        got = exchange.dispatch(X, IDS, WEIGHTS)
        exchange.combine(got.x, got)
        refused("start_combine has no dispatch", exchange.start_combine, got.x, got)
        refused("token 1 names expert 4", exchange.start_dispatch, X, IDS + 1, WEIGHTS)
        dispatch = exchange.start_dispatch(X, IDS, WEIGHTS)
        all_refused("start_dispatch", got)
        got = dispatch.finish()
        refused("this start_dispatch is already finished, but .*: keep", dispatch.finish)
        refused("start_dispatch follows dispatch", exchange.start_dispatch, X, IDS, WEIGHTS)
        refused("got is a Pending", exchange.start_combine, got.x, dispatch)
        refused("y is", exchange.start_combine, got.x[1:], got)
        combine = exchange.start_combine(got.x, got)
        refused("this start_dispatch is already finished", dispatch.finish)
        all_refused("start_combine", got)
        first = combine.finish()
        again = exchange.start_dispatch(X + X, IDS, WEIGHTS)
        refused("this start_combine is already finished", combine.finish)
        refused("this start_dispatch is already finished", dispatch.finish)
        got = again.finish()
        return first.tolist(), exchange.combine(got.x, got).tolist()

    results = ranks.run(lambda rank: [program(rank, p) for p in PROTOCOLS], 2, backend=backend)
    assert results == [[(X.tolist(), (X + X).tolist())] * len(PROTOCOLS)] * 2
