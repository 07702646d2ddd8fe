"""`Exchange` against plain loops, worked examples and constructed ties."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

import moecomm
import ranks
from tests.marks import BACKENDS_WITH_SLOW_MPI, first_quick
from tests.moecomm.exchange import plain

BF16 = ml_dtypes.bfloat16
PROTOCOLS = ("counter", "flags", "hierarchical", "payload", "dedup")
BY_PARTS = ("hierarchical", "dedup")

TWINS = {
    "int8-asym": lambda row: plain.asymmetric_values(row, 127),
    "int4-asym": lambda row: plain.asymmetric_values(row, 7),
    "fp8-token": plain.fp8_token_values,
    "nvfp4": plain.nvfp4_values,
}


@dataclass
class Round:
    x: np.ndarray
    ids: np.ndarray
    weights: np.ndarray
    shared: np.ndarray | None


def bits(array):
    return array.view(np.uint16).tolist()


def expert_function(rows, experts):
    return (rows.astype(np.float32) * (1 + experts[..., None] / 8).astype(np.float32)).astype(
        rows.dtype
    )


def random_round(rng, spec):
    tokens = rng.choice([0, spec.max_tokens, rng.integers(spec.max_tokens + 1)])
    pool = rng.permutation(spec.num_experts)[: rng.integers(spec.top_k, spec.num_experts + 1)]
    ids = np.array([rng.permutation(pool)[: spec.top_k] for _ in range(tokens)], np.int32)
    ids = ids.reshape(tokens, spec.top_k)
    ids[rng.random(ids.shape) < rng.choice([0, 0.3, 0.9])] = -1
    x, shared = rng.standard_normal((2, tokens, spec.hidden)).astype(spec.dtype)
    return Round(x, ids, rng.random(ids.shape, np.float32), shared if rng.random() < 0.5 else None)


def random_case(seed, rounds=4, **fixed):
    rng = np.random.default_rng(seed)
    size, num_experts = int(rng.integers(1, 6)), int(rng.integers(1, 10))
    placement = None
    if seed % 3 == 0:
        slots = rng.permutation([*range(num_experts), *rng.integers(num_experts, size=3)])
        placement = np.split(slots, np.sort(rng.integers(len(slots), size=size - 1)))
    options = {
        "num_experts": num_experts,
        "hidden": 2 * int(rng.integers(1, 9)),
        "top_k": int(rng.integers(1, min(num_experts, 4) + 1)),
        "max_tokens": int(rng.integers(1, 6)),
        "dtype": (BF16, np.float16)[rng.integers(2)],
        "quant": str(rng.choice(["none", "int8", "int4"])),
        "rounding": str(rng.choice(["round", "rint"])),
        "placement": placement,
    }
    spec = moecomm.ExchangeSpec(**(options | fixed))
    smooth = None
    if spec.quant.startswith("int") and seed % 2 and spec.protocol not in BY_PARTS:
        smooth = rng.uniform(0.5, 2, (num_experts, spec.hidden)).astype(np.float32)
    return spec, smooth, [[random_round(rng, spec) for _ in range(size)] for _ in range(rounds)]


def exchange_rounds(rank, spec, smooth, rounds):
    exchange, results = moecomm.Exchange(rank, spec), []
    for number, inputs in enumerate(rounds):
        mine, early = inputs[rank.id], number % 2 or spec.protocol in BY_PARTS
        got = exchange.dispatch(mine.x, mine.ids, mine.weights if early else None, smooth=smooth)
        y = expert_function(got.x, np.repeat(got.experts, got.counts))
        out = exchange.combine(y, got, None if early else mine.weights, shared=mine.shared)
        results.append((got, out))
    return results


def as_it_arrives(spec, smooth, row, expert):
    if spec.quant == "none":
        return row
    values = row.astype(np.float32) * (np.float32(1) if smooth is None else smooth[expert])
    if twin := TWINS.get(spec.quant):
        return twin(values).astype(spec.dtype)
    codes, scale = plain.integer_codes(values, {"int8": 127, "int4": 7}[spec.quant])
    return (codes * scale).astype(spec.dtype)


def assert_dispatched(spec, smooth, inputs, rank, got):
    rows = plain.received(spec, [each.ids for each in inputs], rank)
    experts = plain.experts_by_rank(spec, len(inputs))[rank]
    assert got.experts.tolist() == experts
    assert got.counts.tolist() == [sum(row[0] == s for row in rows) for s in range(len(experts))]
    assert got.source.tolist() == [list(row[1:]) for row in rows]
    assert (got.quantized is None) == (spec.quant == "none")
    assert bits(got.x) == [
        bits(as_it_arrives(spec, smooth, inputs[source].x[token], experts[slot]))
        for slot, source, token, _ in rows
    ]


def assert_combined(spec, smooth, mine, out, nodes, rank):
    assert (out.shape, out.dtype) == (mine.x.shape, spec.dtype)
    for token, row in enumerate(mine.x):
        terms = [
            (weight, expert_function(as_it_arrives(spec, smooth, row, expert), np.array(expert)))
            for expert, weight in zip(mine.ids[token], mine.weights[token], strict=True)
            if expert != -1
        ]
        if spec.protocol in BY_PARTS:
            experts = [expert for expert in mine.ids[token] if expert != -1]
            owners = [plain.destination(spec, len(nodes), e, rank)[0] for e in experts]
            homes = owners if spec.protocol == "dedup" else [nodes[owner] for owner in owners]
            by_node = [
                [term for term, home in zip(terms, homes, strict=True) if home == node]
                for node in sorted(set(homes))
            ]
            terms = [(1, plain.weighted_sum(part, spec, "rint")) for part in by_node]
        terms += [] if mine.shared is None else [(1, mine.shared[token])]
        assert bits(out[token]) == bits(plain.weighted_sum(terms, spec, spec.rounding))


def assert_equals_plain_loops(case, **options):
    spec, smooth, rounds = case
    results = ranks.run(exchange_rounds, len(rounds[0]), args=case, **options)
    nodes = [
        rank // (options.get("ranks_per_node") or len(results)) for rank in range(len(results))
    ]
    for number, inputs in enumerate(rounds):
        for rank, mine in enumerate(inputs):
            got, out = results[rank][number]
            assert_dispatched(spec, smooth, inputs, rank, got)
            assert_combined(spec, smooth, mine, out, nodes, rank)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("seed", range(40))
def test_equals_plain_loops(seed, protocol):
    case = random_case(seed, protocol=protocol)
    assert_equals_plain_loops(case, seed=seed, ranks_per_node=1 + seed % 4)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("seed", "protocol", "ranks_per_node"),
    first_quick(
        [
            (5, "counter", None),
            (5, "flags", 2),
            (0, "hierarchical", 2),
            (5, "payload", 2),
            (0, "dedup", 2),
        ]
    ),
)
def test_equals_plain_loops_over_many_rounds_on_mpi(seed, protocol, ranks_per_node):
    case = random_case(seed, rounds=40, protocol=protocol)
    assert len(case[2][0]) > 2
    assert_equals_plain_loops(case, backend="mpi", ranks_per_node=ranks_per_node)


@pytest.mark.parametrize("protocol", ["payload", "dedup"])
@pytest.mark.parametrize(
    ("quant", "hidden"),
    [("none", 1), ("none", 208), ("none", 241), ("int8", 417), ("int8-asym", 896), ("nvfp4", 800)],
)
@pytest.mark.parametrize("backend", BACKENDS_WITH_SLOW_MPI)
def test_rows_that_end_anywhere_in_a_block(backend, quant, hidden, protocol):
    case = random_case(5, rounds=3, protocol=protocol, quant=quant, hidden=hidden, max_tokens=2)
    assert_equals_plain_loops(case, backend=backend, ranks_per_node=2)


def test_row_order_of_the_device():
    ids = np.array([[[0, 3], [2, 0], [1, 2]], [[3, 1], [0, 1], [1, 3]]])

    def program(rank):
        spec = moecomm.ExchangeSpec(num_experts=4, hidden=2, top_k=2, max_tokens=3)
        got = moecomm.Exchange(rank, spec).dispatch(np.ones((3, 2), BF16), ids[rank.id])
        return " ".join("".join(map(str, row)) for row in got.source), got.counts.tolist()

    assert ranks.run(program, 2) == [
        ("000 011 110 020 101 111 120", [3, 4]),
        ("010 021 001 100 121", [2, 3]),
    ]


@pytest.mark.parametrize(
    ("dtype", "total", "away", "even"),
    [
        (BF16, 1.00390625, 1.0078125, 1.0),
        (BF16, -1.00390625, -1.0078125, -1.0),
        (BF16, 1.01171875, 1.015625, 1.015625),
        (BF16, 1.00390625 - 2**-23, 1.0, 1.0),
        (BF16, np.inf, np.inf, np.inf),
        (np.float16, 1 + 2**-11, 1 + 2**-10, 1.0),
        (np.float16, -(2**-25), -(2**-24), 0.0),
        (np.float16, 65520, np.inf, np.inf),
    ],
)
@pytest.mark.parametrize("hidden", [1, 2])
def test_ties(dtype, total, away, even, hidden):
    def program(rank, rounding):
        spec = moecomm.ExchangeSpec(
            num_experts=1, hidden=hidden, top_k=1, max_tokens=1, dtype=dtype, rounding=rounding
        )
        exchange = moecomm.Exchange(rank, spec)
        got = exchange.dispatch(np.ones((1, hidden), dtype), [[0]], [[total]])
        return float(exchange.combine(got.x, got)[0, -1])

    assert ranks.run(program, 1, args=("round",)) == [away]
    assert ranks.run(program, 1, args=("rint",)) == [even]


@pytest.mark.parametrize("hidden", [1, 2, 3, 64, 40_000])
def test_terms_are_added_in_order_of_k(hidden):
    # In order, each 1 is lost against 2**24; added in pairs they would survive.
    weights = [[2.0**24, *[1] * 14, -(2.0**24)], [*[1] * 14, 2.0**24, -(2.0**24)]] * 3

    def program(rank):
        spec = moecomm.ExchangeSpec(num_experts=16, hidden=hidden, top_k=16, max_tokens=6)
        exchange = moecomm.Exchange(rank, spec)
        got = exchange.dispatch(np.ones((6, hidden), BF16), [range(16)] * 6, weights)
        return exchange.combine(got.x, got).astype(float)

    np.testing.assert_array_equal(ranks.run(program, 1)[0].T, [[0, 14] * 3] * hidden)


def test_two_exchanges_overlap():
    def program(rank):
        spec = moecomm.ExchangeSpec(num_experts=3, hidden=2, top_k=1, max_tokens=1)
        pair = [moecomm.Exchange(rank, spec, name=name) for name in "ab"]
        gots = [
            exchange.dispatch(np.full((1, 2), rank.id + 10 * n, BF16), [[n]], [[2]])
            for n, exchange in enumerate(pair)
        ]
        return [float(e.combine(got.x, got)[0, 0]) for e, got in zip(pair, gots, strict=True)]

    assert ranks.run(program, 3) == [[0, 20], [2, 22], [4, 24]]
