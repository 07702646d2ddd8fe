"""What torch_npu's dispatch and combine return."""

import numpy as np
import pytest

import moecomm
import quant
from moecomm._clients.chips import A2, A3, A5
from tests.moecomm.clients.moe_rank import MoeRank
from tests.moecomm.clients.simulated_group import (
    BFLOAT16,
    as_array,
    assert_begins_with,
    assert_bits,
    run_group,
    torch,
)

# A worked example: two ranks with two experts each.
IDS = [[0, 3], [2, 0], [1, 2]], [[3, 1], [0, 1], [1, 3]]
TRIPLES = (
    [(0, 0, 0), (0, 1, 1), (1, 1, 0), (0, 2, 0), (1, 0, 1), (1, 1, 1), (1, 2, 0)],
    [(0, 1, 0), (0, 2, 1), (0, 0, 1), (1, 0, 0), (1, 2, 1)],
)
PLACES = [0, 0, 0, 1, 0, 1], [0, 0, 0, 1, 2, 1]
COUNTS, RUNNING_COUNTS = ([3, 4], [2, 3]), ([3, 7], [2, 5])
CELL_ENDS = [2, 3, 4, 7], [2, 2, 3, 5]


def rows_of(values):
    return np.repeat(values, 1024).reshape(-1, 1024).astype(BFLOAT16)


@pytest.mark.parametrize("suffix", ["", "_v2"])
@pytest.mark.parametrize("chip", [A2, A3, A5])
def test_the_worked_example_in_each_layout(chip, suffix):
    def program(rank, name):
        me, triples = MoeRank(rank, name, suffix=suffix), np.int32(TRIPLES[rank.id])
        me.x, me.ids = rows_of(10 * rank.id + np.arange(3)), np.int32(IDS[rank.id])
        me.weights = np.float32([[1, 2]] * 3)
        assert me.dispatch(expert_token_nums_type=0)[3].tolist() == RUNNING_COUNTS[rank.id]
        rows, scales, index, counts, cells, tp_counts, weights = outputs = me.dispatch()

        assert rows.shape == (12, 1024) and scales.shape == (12,) and tp_counts.shape == (0,)
        assert_begins_with(rows, rows_of(10 * triples[:, 0] + triples[:, 1]))
        assert scales.isnan().all()
        assert index.shape == (12 * 128 if suffix else 6,)
        has_triples = suffix and chip != A2
        assert_begins_with(index, triples.ravel() if has_triples else np.int32(PLACES[rank.id]))
        assert_bits(counts, np.int64(COUNTS[rank.id]))
        assert_bits(cells, np.int32(CELL_ENDS[rank.id]))
        assert weights.shape == (12,) if chip == A2 else weights is None
        tripled = rows_of(3 * (10 * rank.id + np.arange(3)))
        assert_bits(me.combine(outputs), tripled)
        copies = [None if output is None else output.clone() for output in outputs]
        assert_bits(me.combine(copies), tripled)

    run_group(program, 2, chip=chip)


def exchange_of(rank, me, max_tokens=8, **fields):
    spec = moecomm.ExchangeSpec(
        num_experts=me.common["moe_expert_num"],
        hidden=me.x.shape[1],
        top_k=me.ids.shape[1],
        max_tokens=max_tokens,
        dtype=me.x.dtype,
        rounding="rint",
        **fields,
    )
    return moecomm.Exchange(rank, spec)


def assert_same_rows(outputs, want):
    assert outputs[3].tolist() == want.counts.tolist()
    if want.quantized is None:
        assert_begins_with(outputs[0], want.x)
        return
    scales = want.quantized.scale
    assert_begins_with(outputs[0], want.quantized.codes)
    width = int(np.prod(scales.shape[1:]))
    assert_begins_with(outputs[1], scales.reshape(-1, width) if scales.ndim > 1 else scales)


SHARED = {"shared_expert_num": 2, "shared_expert_rank_num": 4, "moe_expert_num": 6}
SHARED_FIELDS = {"shared_experts": 2, "shared_ranks": 4}
SPECIAL = {"zero_expert_num": 2, "copy_expert_num": 3, "choices": 11}
SPECIAL_FIELDS = {"zero_experts": 2, "copy_experts": 3}
E4M3 = torch.float8_e4m3fn


@pytest.mark.parametrize(
    ("chip", "size", "common", "dispatch", "comm_quant_mode", "fields"),
    [
        (A2, 3, {"hidden": 32, "comm_alg": "fullmesh"}, {"quant_mode": 2}, 0, {"quant": "int8"}),
        (A2, 3, SPECIAL, {}, 0, SPECIAL_FIELDS),
        (A3, 3, {"dtype": np.float16}, {"comm_alg": "fullmesh_v2"}, 2, {"combine_quant": "int8"}),
        (
            A3,
            3,
            SPECIAL,
            {"quant_mode": 2},
            2,
            SPECIAL_FIELDS | {"quant": "int8", "combine_quant": "int8"},
        ),
        (A3, 7, SHARED, {"quant_mode": 2}, 0, SHARED_FIELDS | {"quant": "int8"}),
        pytest.param(A3, 7, SHARED | {"suffix": ""}, {}, 0, SHARED_FIELDS, marks=pytest.mark.slow),
        pytest.param(
            A3, 7, SHARED | SPECIAL, {}, 0, SHARED_FIELDS | SPECIAL_FIELDS, marks=pytest.mark.slow
        ),
        (A5, 3, {}, {"quant_mode": 2, "y_dtype": E4M3}, 0, {"quant": "fp8-token"}),
        (A5, 3, {"hidden": 1056}, {"quant_mode": 3, "y_dtype": 292}, 0, {"quant": "fp8"}),
        (
            A5,
            3,
            {"hidden": 1056},
            {"quant_mode": 4, "y_dtype": E4M3},
            4,
            {"quant": "mxfp8", "combine_quant": "mxfp8"},
        ),
        (
            A5,
            3,
            {},
            {"quant_mode": 4, "y_dtype": 291},
            3,
            {"quant": "mxfp8-e5m2", "combine_quant": "mxfp8-e5m2"},
        ),
        (A5, 3, {}, {"quant_mode": 4, "y_dtype": 296}, 0, {"quant": "mxfp4"}),
    ],
)
@pytest.mark.parametrize("batch", ["unequal", "1-D mask", "2-D mask"])
def test_both_calls_give_the_bits_of_an_exchange(
    chip, size, common, dispatch, comm_quant_mode, fields, batch
):
    def program(rank, name):
        tokens = 1 + rank.id if batch == "unequal" else 5
        me = MoeRank(rank, name, tokens=tokens, top_k=3, **common)
        active = np.ones(me.ids.shape, bool)
        if batch == "unequal":
            me.common["global_bs"] = 8 * size
        elif batch == "1-D mask":
            active[2 * rank.id :] = False
            me.common["x_active_mask"] = active[:, 0].copy()
        else:
            me.common["x_active_mask"] = active = me.random.random(active.shape) < 0.5
        exchange, smooth, extras = exchange_of(rank, me, **fields), None, {}
        if exchange.spec.quant == "int8":
            smooth = me.normal(
                exchange.spec.shared_experts + exchange.spec.num_experts, me.x.shape[1]
            )
        if chip != A2 and not exchange.spec.shared_ranks:
            extras["shared_expert_x"] = me.normal(*me.x.shape, dtype=me.x.dtype)[None]
        if exchange.spec.copy_experts:
            extras["ori_x"] = me.x

        want = exchange.dispatch(me.x, np.where(active, me.ids, -1), smooth=smooth)
        me.ids[~active] = 999  # a masked id is never read
        outputs = me.dispatch(scales=smooth, **dispatch)
        assert_same_rows(outputs, want)
        if chip != A2 and me.suffix:
            assert_begins_with(outputs[2], want.source.astype(np.int32).ravel())

        y = me.normal(len(outputs[0]), me.x.shape[1], dtype=me.x.dtype)
        out = me.combine(outputs, expand_x=y, comm_quant_mode=comm_quant_mode, **extras)
        shared = extras.get("shared_expert_x", [None])[0]
        expected = exchange.combine(y[: len(want.x)], want, me.weights, shared=shared)
        expected.view(np.uint8)[~active.any(axis=1)] = 0xFF
        assert_bits(out, expected)

    run_group(program, size, chip=chip)


def test_a_shared_rank_has_room_for_its_share_of_the_sources():
    def program(rank, name):
        outputs = MoeRank(rank, name, top_k=3, global_bs=7 * 5, **SHARED).dispatch()
        return len(outputs[0]), len(outputs[3]), len(outputs[4])

    assert run_group(program, 7) == [(5 * 4, 1, 7)] * 4 + [(5 * 7 * 2, 2, 14)] * 3


LINKS = {"HCCL_INTRA_PCIE_ENABLE": 1, "HCCL_INTRA_ROCE_ENABLE": 0}


@pytest.mark.parametrize(
    ("chip", "server", "common", "variables", "comm_quant_mode"),
    [
        (A2, 8, {"comm_alg": "hierarchy", "hidden": 64}, {}, 2),
        pytest.param(A2, 8, {"suffix": "", "hidden": 64}, LINKS, 0, marks=pytest.mark.slow),
        pytest.param(
            A3, 16, {"comm_alg": "hierarchy"}, {"HCCL_BUFFSIZE": 500}, 0, marks=pytest.mark.slow
        ),
    ],
)
def test_the_hierarchy_rounds_each_servers_sum(chip, server, common, variables, comm_quant_mode):
    size = 2 * server

    def program(rank, name):
        me = MoeRank(rank, name, tokens=2, top_k=4, **common)
        combine_quant = "int8" if comm_quant_mode else "none"
        exchange = exchange_of(rank, me, protocol="hierarchical", combine_quant=combine_quant)
        want = exchange.dispatch(me.x, me.ids, me.weights)
        outputs = me.dispatch(expert_scales=me.weights)
        assert_same_rows(outputs, want)
        tables = 2 * (2 * size) * 4 * 2 if chip == A2 else 0
        assert outputs[4].shape == (2 * size + tables,)
        assert_bits(
            me.combine(outputs, comm_quant_mode=comm_quant_mode), exchange.combine(want.x, want)
        )
        return me.weights, want.source, outputs[6]

    results = run_group(program, size, chip=chip, ranks_per_node=server, **variables)
    weights = np.stack([result[0] for result in results])
    for _, triples, expand_scales in results:
        assert_begins_with(expand_scales, weights[*triples.T])


def smoothed_blocks(row, factors):
    values = row.astype(np.float32) * factors
    blocks = np.split(values, range(128, len(row), 128))
    multipliers = [np.float32(448) / np.abs(block).max() for block in blocks]
    codes = np.concatenate([block * each for block, each in zip(blocks, multipliers, strict=True)])
    return codes.astype("float8_e4m3fn"), 1 / np.float32(multipliers)


def smoothed_row(row, factors):
    rows = quant.dynamic_quant(row[None], smooth=factors, format="e4m3")
    return rows.codes[0], rows.scale[0]


def static(row, factors):
    return np.int8(
        [min(max(round(value), -128), 127) for value in row.astype(np.float32) * factors]
    ), None


def by_quant(function, **options):
    def quantized(row, factors):
        rows = function(row[None], **options)
        return rows.codes[0], rows.scale.ravel() if rows.block else rows.scale[0]

    return quantized


@pytest.mark.parametrize(
    ("mode", "y_dtype", "shape", "twin"),
    [
        (1, None, (1,), static),
        (1, None, (1056,), static),
        (1, torch.int8, (4, 1056), static),
        (2, 291, None, by_quant(quant.dynamic_quant, format="e5m2")),
        (2, E4M3, (4, 1056), smoothed_row),
        (3, 291, None, by_quant(quant.block_quant, format="e5m2")),
        (3, E4M3, (4, 1056), smoothed_blocks),
        (4, 297, None, by_quant(quant.mx_quant, format="e1m2")),
        (5, E4M3, None, by_quant(quant.mx_quant, scale_alg="cublas")),
    ],
)
def test_the_modes_that_no_exchange_has(mode, y_dtype, shape, twin):
    table = shape and np.random.default_rng(0).uniform(20, 90, shape).astype(np.float32)

    def program(rank, name):
        me = MoeRank(rank, name, hidden=1056)
        me.ids = np.int32(IDS[rank.id])
        return me.x, me.dispatch(quant_mode=mode, y_dtype=y_dtype, scales=table)

    results = run_group(program, 2, chip=A5)
    for (_, outputs), triples in zip(results, TRIPLES, strict=True):
        rows = [
            twin(results[s][0][t], table[IDS[s][t][k]] if np.ndim(table) == 2 else table)
            for s, t, k in triples
        ]
        codes, scales = zip(*rows, strict=True)
        assert_begins_with(outputs[0], np.stack(codes))
        assert_begins_with(outputs[1], np.float32([]) if mode == 1 else np.stack(scales))


def test_smoothing_more_pairs_than_the_quantiser_has_groups():
    def program(rank, name):
        me = MoeRank(rank, name, tokens=130, hidden=32, top_k=8, moe_expert_num=8)
        spec = moecomm.ExchangeSpec(num_experts=8, hidden=32, top_k=8, max_tokens=130, quant="int8")
        smooth = me.normal(8, 32)
        want = moecomm.Exchange(rank, spec).dispatch(me.x, me.ids, smooth=smooth)
        assert_same_rows(me.dispatch(quant_mode=2, scales=smooth), want)

    run_group(program, 2, chip=A2)


def test_smoothing_more_experts_than_the_quantiser_has_groups():
    def program(rank, name):
        me = MoeRank(rank, name, tokens=1, moe_expert_num=1024, shared_expert_rank_num=1)
        smooth = me.normal(1025, 1024)
        want = exchange_of(rank, me, quant="int8", shared_experts=1, shared_ranks=1, max_tokens=1)
        got = me.dispatch(quant_mode=2, scales=smooth)
        assert_same_rows(got, want.dispatch(me.x, me.ids, smooth=smooth))

    run_group(program, 3)


def test_a_const_expert_mixes_the_token_with_its_vector_by_a_softmax():
    counts = {"zero_expert_num": 2**31 - 10, "copy_expert_num": 1, "const_expert_num": 2}
    copy = 4 + counts["zero_expert_num"]

    def program(rank, name):
        me = MoeRank(rank, name, **counts)
        me.ids = np.int32([[copy + 1, 3], [copy, copy + 2], [copy - 1, 4]])
        first, second = (me.normal(2, 1024) / 32).astype(BFLOAT16), np.zeros((2, 1024), BFLOAT16)
        v = me.normal(2, 1024, dtype=BFLOAT16)
        out = me.combine(
            me.dispatch(),
            ori_x=me.x,
            const_expert_alpha_1=first,
            const_expert_alpha_2=second,
            const_expert_v=v,
        )
        x, first, v, w = (a.astype(np.float64) for a in (me.x, first, v, me.weights))
        own = 1 / (1 + np.exp(-(x[:2] * first).sum(axis=1, keepdims=True)))
        mixed = own * x[:2] + (1 - own) * v
        exact = [w[0, 0] * mixed[0] + w[0, 1] * x[0], w[1, 0] * x[1] + w[1, 1] * mixed[1], 0 * x[2]]
        # One rounding to bfloat16, and float32's own error.
        np.testing.assert_allclose(as_array(out).astype(float), exact, rtol=2**-8, atol=1e-5)

    run_group(program, 2)


def test_calls_may_be_repeated_with_other_sizes_and_take_none_for_a_default():
    def program(rank, name):
        MoeRank(rank, name, tokens=1, global_bs=2).dispatch(quant_mode=2)
        me = MoeRank(rank, name, global_bs=None, comm_alg=None, tp_world_size=1, group_tp=name)
        me.weights[:] = 0.5
        strided = torch.from_numpy(np.asfortranarray(me.x.astype(np.float32))).bfloat16()
        assert not strided.is_contiguous()
        outputs = me.dispatch(x=strided.requires_grad_(), quant_mode=None)
        assert_bits(me.combine(outputs), me.x)
        assert_bits(me.combine(outputs), me.x)

    run_group(program, 2)


@pytest.mark.parametrize("chip", [A2, A3, A5])
def test_without_the_hierarchy_weights_travel_on_every_chip_but_the_a3(chip):
    def program(rank, name):
        me = MoeRank(rank, name, top_k=2)
        triples = exchange_of(rank, me).dispatch(me.x, me.ids).source
        return me.weights, triples, me.dispatch(expert_scales=me.weights)[6]

    results = run_group(program, 2, chip=chip)
    weights = np.stack([result[0] for result in results])
    for _, triples, expand_scales in results:
        if chip == A3:
            assert expand_scales is None
        else:
            assert_begins_with(expand_scales, weights[*triples.T])
