"""Inputs that have broken other MoE layers, and calls that must be refused."""

import ml_dtypes
import numpy as np
import pytest

import moecomm
import ranks

BF16 = ml_dtypes.bfloat16
SIZES = {"num_experts": 4, "hidden": 4, "top_k": 2, "max_tokens": 3}
X = np.arange(1, 13).reshape(3, 4).astype(BF16)
IDS = np.array([[0, 1], [2, 3], [3, 0]])
HALVES = np.full((3, 2), 0.5, np.float32)


def echo(exchange, x=X, ids=IDS, weights=HALVES):
    got = exchange.dispatch(x, ids, weights)
    return exchange.combine(got.x, got), got.counts.tolist()


def on_ranks(size, use, **options):
    spec = moecomm.ExchangeSpec(**(SIZES | options))
    return ranks.run(lambda rank: use(moecomm.Exchange(rank, spec)), size)


def test_minus_one_is_not_the_last_expert():
    ids, weights = [[0, -1], [-1, -1], [3, 1]], [[1, np.nan], [5, np.inf], [0.5, 0.5]]
    [(out, counts)] = on_ranks(1, lambda exchange: echo(exchange, X, ids, weights))
    assert out.tolist() == [[1, 2, 3, 4], [0, 0, 0, 0], [9, 10, 11, 12]]
    assert counts == [1, 1, 0, 1]


@pytest.mark.parametrize("quant", ["none", "int8", "int4"])
def test_what_is_left_in_the_windows_does_not_leak(quant):
    x, ids = np.array([[0, 0, 0, 0], [1, 1, -1, 0]], BF16), [[0, 3], [-1, 2]]

    def after_nan(exchange):
        for _ in range(2):
            echo(exchange, np.full_like(X, np.nan))
        return echo(exchange, x, ids, HALVES[:2])[0].tolist()

    assert on_ranks(2, after_nan, quant=quant) == [[[0, 0, 0, 0], [0.5, 0.5, -0.5, 0]]] * 2


@pytest.mark.parametrize("quant", ["none", "int8", "int4"])
def test_layout_of_the_arrays_does_not_matter(quant):
    x = (np.random.default_rng(0).normal(size=(3, 4, 32)) * [[1], [10], [100], [1000]]).astype(BF16)

    def layouts(array):
        frozen = array.copy()
        frozen.flags.writeable = False
        return array, np.asfortranarray(array), np.repeat(array, 2, axis=1)[:, ::2], frozen

    def each_layout(exchange):
        outputs = set()
        for n, arrays in enumerate(
            zip(*map(layouts, (x.reshape(3, -1), IDS, HALVES)), strict=True)
        ):
            got = exchange.dispatch(*arrays)
            outputs.add(exchange.combine(layouts(got.x)[n], got).tobytes())
        return len(outputs)

    assert on_ranks(2, each_layout, quant=quant, hidden=128) == [1, 1]


def test_capacity_covers_a_hot_rank():
    results = on_ranks(2, lambda exchange: echo(exchange, ids=[[0, 1]] * 3))
    assert [counts for _, counts in results] == [[6, 6], [0, 0]]
    assert all(np.array_equal(out, X) for out, _ in results)


def test_callers_arrays_may_change_after_dispatch():
    def program(exchange):
        ids, weights = IDS.copy(), HALVES.copy()
        got = exchange.dispatch(X, ids, weights)
        ids[:], weights[:], got.source[:], got.counts[:] = -1, 0, 0, 0
        return exchange.combine(got.x, got).tolist()

    assert on_ranks(2, program) == [X.tolist()] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"expert_ids": [[0, 1], [2, 2], [0, 1]]}, r"rank \d: token 1 names expert 2 twice"),
        ({"expert_ids": [[0, 1], [0, 1], [4, 1]]}, "token 2 names expert 4, but the experts are"),
        ({"expert_ids": [[-2, 1]] * 3}, "token 0 names expert -2"),
        ({"expert_ids": IDS * 1.0}, "expert_ids is float64"),
        ({"expert_ids": IDS[:2]}, r"expert_ids has shape \(2, 2\)"),
        ({"expert_ids": [[0, 1], [2], [0, 1]]}, "expert_ids is ragged"),
        ({"weights": HALVES[:, :1]}, r"weights has shape \(3, 1\)"),
        ({"x": np.tile(X, (2, 1))}, "6 tokens, but max_tokens is 3"),
        ({"x": X.astype(np.float32)}, r"x is float32 \(3, 4\), but it must be bfloat16"),
        ({"smooth": np.ones((4, 4), np.float32)}, "it needs integers: use one of int8, int4"),
    ],
)
def test_refused_dispatch_leaves_the_exchange_usable(arguments, message):
    def program(exchange):
        with pytest.raises(moecomm.InputError, match=message):
            exchange.dispatch(**({"x": X, "expert_ids": IDS, "weights": HALVES} | arguments))
        return echo(exchange)[0].tolist()

    assert on_ranks(2, program) == [X.tolist()] * 2


@pytest.mark.parametrize("other", [{"placement": [[2, 3], [0, 1]]}, {"num_experts": 3}])
def test_ranks_must_agree_on_the_spec(other):
    def program(rank):
        moecomm.Exchange(rank, moecomm.ExchangeSpec(**(SIZES | (other if rank.id else {}))))

    with pytest.raises(ranks.ProtocolError, match=rf"{next(iter(other))} is .* on rank 0, but"):
        ranks.run(program, 2)


@pytest.mark.parametrize(("protocol", "part"), [("hierarchical", "node"), ("dedup", "rank")])
def test_a_sum_by_parts_needs_weights_early_and_refuses_smoothing(protocol, part):
    def program(exchange):
        with pytest.raises(moecomm.InputError, match=f"{protocol}.* {part} .* them to dispatch"):
            exchange.dispatch(X, IDS)
        with pytest.raises(moecomm.InputError, match="leave smooth out"):
            exchange.dispatch(X, IDS, HALVES, smooth=np.ones((4, 4), np.float32))
        return echo(exchange)[1]

    assert on_ranks(2, program, protocol=protocol, quant="int8") == [[4, 2], [2, 4]]


def test_dedup_without_weights_sends_nothing():
    def program(rank):
        exchange = moecomm.Exchange(rank, moecomm.ExchangeSpec(**SIZES, protocol="dedup"))
        with pytest.raises(moecomm.InputError, match="needs weights"):
            exchange.start_dispatch(X, IDS)
        refused = sum(rank.profile()["dispatch"].bytes_put.values())
        echo(exchange)
        return refused, sum(rank.profile()["dispatch"].bytes_put.values())

    # Two tokens go to each rank, with 8 bytes of elements and 20 of label, and a count of 4.
    assert ranks.run(program, 2) == [(0, 2 * (2 * 28 + 4))] * 2


def test_calls_alternate_and_weights_go_to_one():
    def program(exchange):
        def refused(message, call, *arguments):
            with pytest.raises(moecomm.InputError, match=message):
                call(*arguments)

        refused("no dispatch", exchange.combine, X, None)
        old = exchange.dispatch(X, IDS, HALVES)
        refused("call combine first", exchange.dispatch, X, IDS)
        refused("both", exchange.combine, old.x, old, HALVES)
        refused("y is", exchange.combine, old.x[1:], old)
        exchange.combine(old.x, old)
        got = exchange.dispatch(X, IDS)
        refused("last dispatch", exchange.combine, got.x, old, HALVES)
        refused("neither", exchange.combine, got.x, got)
        return exchange.combine(got.x, got, HALVES).tolist()

    assert on_ranks(2, program) == [X.tolist()] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": 0}, "hidden is 0"),
        ({"top_k": 5}, "top_k is 5"),
        ({"dtype": np.float32}, "dtype is float32"),
        ({"quant": "int7"}, "quant is 'int7'.*int8"),
        ({"quant": "int4", "hidden": 3}, "hidden is 3"),
        ({"protocol": "smoke"}, "protocol is 'smoke'"),
        ({"rounding": "floor"}, "rounding is 'floor'"),
        ({"placement": [[0, 1], [3]]}, "leaves out expert 2"),
        ({"placement": [[0, 1, 2], [3, 4]]}, "names expert 4"),
    ],
)
def test_bad_spec(options, message):
    with pytest.raises(moecomm.InputError, match=message):
        moecomm.ExchangeSpec(**(SIZES | options))


SPEC = {"num_experts": 4, "hidden": 2, "top_k": 2, "max_tokens": 1}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"rounding": "rint"}, "rounding is round on rank 0, but rint on rank 2"),
        ({"hidden": 4}, "hidden is 2 on rank 0, but 4 on rank 2"),
        ({"max_tokens": 3}, "max_tokens is 1 on rank 0, but 3"),
        ({"num_experts": 5}, "num_experts is 4 on rank 0, but 5"),
        ({"top_k": 1, "quant": "int8"}, "but 1 on rank 2; quant is none on rank 0, but int8"),
        ({"dtype": np.float16}, "dtype is bfloat16 on rank 0, but float16"),
        ({"protocol": "flags"}, "protocol is counter on rank 0, but flags"),
        ({"placement": [[0], [1], [3, 2]]}, "placement is None on rank 0, but one with"),
    ],
)
def test_ranks_whose_specs_differ_are_told_the_field(change, words):
    def program(rank):
        moecomm.Exchange(rank, moecomm.ExchangeSpec(**SPEC | (change if rank.id == 2 else {})))

    [finding] = ranks.check(program, 3, schedules=1).findings
    assert words in finding.message.splitlines()[0] and "signal(" not in finding.message


@pytest.mark.mpi
def test_after_a_mismatch_on_mpi_every_rank_knows_and_can_try_again():
    def program(rank):
        rounding = "rint" if rank.id else "round"
        with pytest.raises(moecomm.InputError) as refusal:
            moecomm.Exchange(rank, moecomm.ExchangeSpec(**SPEC, rounding=rounding))
        moecomm.Exchange(rank, moecomm.ExchangeSpec(**SPEC), name="again")
        return str(refusal.value).partition(":")[0]

    told = ranks.run(program, 2, backend="mpi")
    assert told == ["rounding is round on rank 0, but rint on rank 1"] * 2
