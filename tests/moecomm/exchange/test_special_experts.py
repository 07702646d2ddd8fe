"""Shared ranks, zero and copy experts and quantised combine, against plain loops."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest

import moecomm
import quant
import ranks
from examples.pull_protocol import Pull
from tests.marks import first_quick
from tests.moecomm.exchange import plain
from tests.moecomm.exchange.test_exchange import (
    BF16,
    BY_PARTS,
    as_it_arrives,
    bits,
    exchange_rounds,
    expert_function,
    random_round,
)

SERVING_ALL = ("counter", "flags", "payload")
COMBINE_FORMATS = ("none", "int8", "mxfp8", "mxfp8-e5m2")


def int8_by_eights(row):
    values = []
    for start in range(0, len(row), 8):
        group = row[start : start + 8].astype(np.float32)
        scale = np.abs(group).max() * np.float32(1 / 127)
        codes = [round(float(np.float16(v / scale))) if scale else 0 for v in group]
        values += [np.float32(code) * np.float32(scale.astype(row.dtype)) for code in codes]
    return np.array(values, np.float32)


def mx_values(row, element):
    info, values = ml_dtypes.finfo(element), []
    for start in range(0, len(row), 32):
        block = row[start : start + 32].astype(np.float64)
        largest = np.abs(block).max()
        scale = 2.0 ** (np.floor(np.log2(largest)) - (info.maxexp - 1)) if largest else 1
        codes = (block / scale).clip(-float(info.max), float(info.max)).astype(element)
        values.extend(codes.astype(np.float64) * scale)
    return np.array(values, np.float32)


def as_it_returns(spec, row):
    twins = {
        "none": lambda: row,
        "int8": lambda: int8_by_eights(row),
        "mxfp8": lambda: mx_values(row, ml_dtypes.float8_e4m3fn),
        "mxfp8-e5m2": lambda: mx_values(row, ml_dtypes.float8_e5m2),
    }
    return twins[spec.combine_quant]().astype(spec.dtype)


def random_case(seed, rounds=4, **fixed):
    rng = np.random.default_rng(seed)
    routed_ranks, num_experts = int(rng.integers(1, 4)), int(rng.integers(1, 7))
    shared, zero, copy = rng.integers(3, size=3).tolist()
    options = {
        "num_experts": num_experts,
        "hidden": int(rng.choice([2, 8, 14, 70])),
        "max_tokens": int(rng.integers(1, 5)),
        "dtype": (BF16, np.float16)[rng.integers(2)],
        "quant": str(rng.choice(["none", "int8", "int4-asym"])),
        "rounding": str(rng.choice(["round", "rint"])),
        "combine_quant": COMBINE_FORMATS[seed % 4],
        "shared_experts": shared,
        "shared_ranks": shared * int(rng.integers(1, 3)),
        "zero_experts": zero,
        "copy_experts": copy,
    } | fixed
    ids = num_experts + options["zero_experts"] + options["copy_experts"]
    if seed % 3 == 0:
        slots = rng.permutation([*range(num_experts), *rng.integers(num_experts, size=2)])
        lists = np.split(slots, np.sort(rng.integers(len(slots), size=routed_ranks - 1)))
        options["placement"] = [[]] * (options["shared_ranks"] if seed % 2 else 0) + lists
    spec = moecomm.ExchangeSpec(top_k=int(rng.integers(1, min(ids, 4) + 1)), **options)
    smooth = None
    if spec.quant != "none" and seed % 5 < 2 and spec.protocol in SERVING_ALL:
        shape = (spec.shared_experts + num_experts, spec.hidden)
        smooth = rng.uniform(0.5, 2, shape).astype(np.float32)
    any_id = dataclasses.replace(spec, num_experts=ids, placement=None)
    size = spec.shared_ranks + routed_ranks
    return spec, smooth, [[random_round(rng, any_id) for _ in range(size)] for _ in range(rounds)]


def first_shared_id(spec):
    return spec.num_experts + spec.zero_experts + spec.copy_experts


def experts_by_rank(spec, size):
    held = [
        [first_shared_id(spec) + j]
        for j in range(spec.shared_experts)
        for _ in range(spec.shared_ranks // spec.shared_experts)
    ]
    return held + plain.experts_by_rank(spec, size - len(held))[len(held) - size :]


def terms_of(spec, ids, weights):
    """(k, expert, weight) of one token, in the order in which they are added."""
    terms = [(k, e, w) for k, (e, w) in enumerate(zip(ids, weights, strict=True)) if e != -1]
    shared = [(spec.top_k + j, first_shared_id(spec) + j, 1) for j in range(spec.shared_experts)]
    return terms and terms + shared


def place_of(spec, size, expert, sender):
    """The rank and slot, or None for an expert that is nowhere."""
    places = [
        (rank, slot)
        for rank, experts in enumerate(experts_by_rank(spec, size))
        for slot, held in enumerate(experts)
        if held == expert
    ]
    return places[sender % len(places)] if places else None


def arrival(spec, smooth, row, expert):
    is_routed = expert < spec.num_experts
    smooth_row = spec.shared_experts + expert if is_routed else expert - first_shared_id(spec)
    return as_it_arrives(spec, smooth, row, smooth_row)


def assert_dispatched(spec, smooth, inputs, rank, got):
    rows = sorted(
        (place[1], source, token, k, expert)
        for source, theirs in enumerate(inputs)
        for token, (ids, weights) in enumerate(zip(theirs.ids, theirs.weights, strict=True))
        for k, expert, _ in terms_of(spec, ids, weights)
        if (place := place_of(spec, len(inputs), expert, source)) and place[0] == rank
    )
    experts = experts_by_rank(spec, len(inputs))[rank]
    assert got.experts.tolist() == experts
    assert got.counts.tolist() == [sum(row[0] == s for row in rows) for s in range(len(experts))]
    assert got.source.tolist() == [list(row[1:4]) for row in rows]
    assert bits(got.x) == [
        bits(arrival(spec, smooth, inputs[source].x[token], expert))
        for _, source, token, _, expert in rows
    ]


def expected_sum(spec, smooth, mine, token, nodes, rank):
    row, terms, homes = mine.x[token], [], []
    by_parts = spec.protocol not in SERVING_ALL
    for _, expert, weight in terms_of(spec, mine.ids[token], mine.weights[token]):
        if place := place_of(spec, len(nodes), expert, rank):
            y = expert_function(arrival(spec, smooth, row, expert), np.array(expert))
            terms.append((weight, y if by_parts else as_it_returns(spec, y)))
            homes.append(place[0] if spec.protocol == "dedup" else nodes[place[0]])
        elif expert >= spec.num_experts + spec.zero_experts:
            terms.append((weight, row))
    if by_parts:
        parts = [
            [term for term, home in zip(terms, homes, strict=True) if home == node]
            for node in sorted(set(homes))
        ]
        terms = [(1, as_it_returns(spec, plain.weighted_sum(p, spec, "rint"))) for p in parts]
    terms += [] if mine.shared is None else [(1, mine.shared[token])]
    return plain.weighted_sum(terms, spec, spec.rounding)


def assert_equals_plain_loops(case, *, ranks_per_node=None, **options):
    spec, smooth, rounds = case
    size = len(rounds[0])
    results = ranks.run(exchange_rounds, size, args=case, ranks_per_node=ranks_per_node, **options)
    nodes = [rank // (ranks_per_node or size) for rank in range(size)]
    for number, inputs in enumerate(rounds):
        for rank, mine in enumerate(inputs):
            got, out = results[rank][number]
            assert_dispatched(spec, smooth, inputs, rank, got)
            assert bits(out) == [
                bits(expected_sum(spec, smooth, mine, token, nodes, rank))
                for token in range(len(mine.x))
            ]


@pytest.mark.parametrize("protocol", SERVING_ALL)
@pytest.mark.parametrize("seed", first_quick(range(30), 15))
def test_equals_plain_loops(seed, protocol):
    assert_equals_plain_loops(random_case(seed, protocol=protocol), seed=seed)


@pytest.mark.parametrize("protocol", BY_PARTS)
@pytest.mark.parametrize("seed", range(20))
def test_a_sum_by_parts_quantises_each_part(seed, protocol):
    unserved = {"shared_experts": 0, "shared_ranks": 0, "copy_experts": 0}
    case = random_case(seed, protocol=protocol, **unserved)
    assert_equals_plain_loops(case, seed=seed, ranks_per_node=2)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("seed", "protocol"), first_quick([(1, "counter"), (6, "flags"), (3, "payload")])
)
def test_equals_plain_loops_on_mpi(seed, protocol):
    every = {"shared_experts": 2, "shared_ranks": 2, "zero_experts": 1, "copy_experts": 2}
    case = random_case(seed, rounds=20, protocol=protocol, **every)
    assert_equals_plain_loops(case, backend="mpi", ranks_per_node=2)


@pytest.mark.parametrize("protocol", SERVING_ALL)
def test_shared_ranks_are_proved(protocol):
    every = {"shared_experts": 1, "shared_ranks": 1, "copy_experts": 1, "combine_quant": "int8"}
    case = random_case(1, protocol=protocol, **every)
    report = ranks.check(exchange_rounds, len(case[2][0]), args=case, exhaustive=True)
    assert report.ok and report.exhaustive


def small_spec(**fields):
    sizes = {"num_experts": 2, "hidden": 32, "top_k": 2, "max_tokens": 1}
    return moecomm.ExchangeSpec(**(sizes | fields))


def test_a_copy_expert_adds_the_token_as_it_was_at_dispatch():
    def program(rank):
        exchange = moecomm.Exchange(rank, small_spec(quant="int4", zero_experts=1, copy_experts=1))
        x = np.linspace(1, 2, 32).astype(BF16)[None]
        given = x.copy()
        got = exchange.dispatch(x, [[2, 3]], [[np.nan, 2]])
        x[:] = 0
        assert bits(exchange.combine(got.x, got)) == bits(given + given)
        return sum(rank.profile()["combine"].bytes_put.values())

    assert ranks.run(program, 2) == [0, 0]


def test_a_copy_of_quantised_tokens_is_what_their_codes_stand_for():
    def program(rank):
        exchange = moecomm.Exchange(rank, small_spec(quant="mxfp4", copy_experts=1))
        x = quant.mx_quant(np.array([[6, 2.25] * 16], BF16), format="e2m1")
        got = exchange.dispatch(x, [[-1, 2]], [[1, 1]])
        return exchange.combine(got.x, got)[0, :2].tolist()

    assert ranks.run(program, 1) == [[6, 2]]


@pytest.mark.parametrize(("name", "row_bytes"), [("int8", 32 + 4 * 2), ("mxfp8", 32 + 2)])
def test_combine_sends_codes_and_scales_and_zeros_stay_zeros(name, row_bytes):
    def program(rank):
        exchange = moecomm.Exchange(rank, small_spec(combine_quant=name))
        got = exchange.dispatch(np.zeros((1, 32), BF16), [[0, 1]], [[1, 1]])
        assert bits(exchange.combine(got.x, got)) == [[0] * 32]
        return dict(rank.profile()["combine"].bytes_put)

    assert ranks.run(program, 2) == [{0: row_bytes, 1: row_bytes}] * 2


SHARED = {"shared_experts": 1, "shared_ranks": 1}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"shared_experts": 2, "shared_ranks": 3}, "shared_ranks is 3, .* a multiple of 2"),
        ({"shared_experts": 1}, "shared_ranks is 0, .* pass shared= to combine"),
        ({"shared_ranks": 1}, "shared_experts is 0, .* give shared_experts too"),
        ({"shared_experts": 1, "shared_ranks": 2}, "at least one of the 2 ranks"),
        ({"zero_experts": -1}, "zero_experts is -1"),
        ({"top_k": 5, "zero_experts": 1, "copy_experts": 1}, "more than the 4 experts"),
        ({"combine_quant": "int4"}, "combine_quant is 'int4'.* none, int8, mxfp8"),
        ({**SHARED, "placement": [[0], [1]]}, "routed experts on rank 0"),
        (
            {**SHARED, "protocol": "hierarchical"},
            "shared_ranks is 1, .* of counter, flags, payload",
        ),
        ({**SHARED, "protocol": "dedup"}, "shared_ranks is 1, but protocol 'dedup' does not"),
        ({"copy_experts": 1, "protocol": "dedup"}, "copy_experts is 1, but protocol 'dedup'"),
        ({"copy_experts": 1, "protocol": "hierarchical"}, "copy_experts is 1, but protocol 'hier"),
        ({"combine_quant": "int8", "protocol": Pull}, "combine_quant is 'int8', .*'Pull'.* serves"),
    ],
)
def test_what_cannot_work_is_refused(fields, message):
    def program(rank):
        with pytest.raises(moecomm.InputError, match=message):
            moecomm.Exchange(rank, small_spec(**fields))
        moecomm.Exchange(rank, small_spec())

    ranks.run(program, 2)


def test_a_users_protocol_gets_zero_experts_for_nothing():
    def program(rank):
        exchange = moecomm.Exchange(rank, small_spec(zero_experts=1, protocol=Pull))
        with pytest.raises(moecomm.InputError, match="names expert 3, but the experts are 0 to 2"):
            exchange.dispatch(np.ones((1, 32), BF16), [[3, 1]], [[5, 3]])
        got = exchange.dispatch(np.ones((1, 32), BF16), [[2, 1]], [[5, 3]])
        return float(exchange.combine(got.x, got)[0, 0])

    assert ranks.run(program, 2) == [3, 3]
