import numpy as np
import pytest

import moecomm
import quant
import ranks
from tests.moecomm.clients.deepep.simulated import (
    BOTH_MODES,
    Buffer,
    Config,
    Group,
    as_array,
    as_tensor,
    bits,
    findings,
    inputs,
    is_unwritten,
    line_of,
    on_buffers,
    rows_of,
    torch,
)

# The worked example: two ranks with two experts each, and two channels.
IDS = [[[0, 1], [3, 0], [-1, -1]], [[2, -1], [1, 2], [3, 2]]]
VALUES = [[1, 2, 3], [10, 20, 30]]
WEIGHTS = torch.tensor([[1.0, 2], [3, 4], [5, 6]])
TWO_CHANNELS = Config(4)


def dispatch(buffer, x=None, ids=None, weights=WEIGHTS, experts=4, **options):
    x = rows_of(*VALUES[buffer.rank], hidden=16) if x is None else x
    ids = torch.tensor(IDS[buffer.rank]) if ids is None else ids
    per_rank, per_node, per_expert, in_rank, _ = buffer.get_dispatch_layout(ids, experts)
    return buffer.dispatch(
        x, None, per_rank, per_node, in_rank, per_expert, ids, weights, **options
    )


def test_dispatch_and_combine_give_the_bits_of_an_exchange_with_an_expert_on_each_rank():
    spec = moecomm.ExchangeSpec(num_experts=4, hidden=64, top_k=4, max_tokens=23, rounding="rint")

    def program(rank):
        x, ids, weights = inputs(rank.id, [23, 0, 7, 16][rank.id], 12, 3, hidden=64)
        owners = as_array(ids)[:, :, None] // 3 == np.arange(4)
        exchange, buffer = moecomm.Exchange(rank, spec), Buffer(Group(rank), **BOTH_MODES)
        want = exchange.dispatch(as_array(x), np.where(owners.any(axis=1), np.arange(4), -1))
        got, _, got_weights, _, handle, _ = dispatch(buffer, x, ids, weights, experts=12)
        assert bits(got) == want.x.tobytes()
        assert handle[3].tolist() == want.source[:, 1].tolist()
        y = inputs(9 + rank.id, len(got), 12, 3, hidden=64)[0]
        out, out_weights, _ = buffer.combine(y, handle, got_weights)
        ones = np.ones((len(x), 4), np.float32)
        assert bits(out) == exchange.combine(as_array(y), want, ones).tobytes()
        assert bits(out_weights) == bits(weights * (ids >= 0))

    ranks.run(program, 4)


def test_the_layout_counts_a_token_once_for_a_rank_and_skips_ids_that_are_no_expert():
    def program(buffer):
        return buffer.get_dispatch_layout(torch.tensor([[0, 1], [3, 0], [-1, 4], [1, 1]]), 4)

    per_rank, per_node, per_expert, in_rank, event = on_buffers(program)[0]
    assert (per_rank.tolist(), per_expert.tolist()) == ([3, 1], [2, 3, 0, 1])
    assert in_rank.tolist() == [[True, False], [True, True], [False, False], [True, False]]
    assert (per_rank.dtype, per_expert.dtype, in_rank.dtype) == (
        torch.int32,
        torch.int32,
        torch.bool,
    )
    assert per_node is None and event.event is None


def test_the_outputs_and_the_handle_of_a_worked_example():
    def program(buffer):
        x, ids, weights, counts, handle, _ = dispatch(buffer, config=TWO_CHANNELS)
        assert type(handle) is tuple and type(counts[0]) is int
        return [x[:, 0].tolist(), ids.tolist(), weights.tolist(), counts], [
            t.tolist() for t in handle
        ]

    (first, _), (second, handle) = on_buffers(program)
    assert first == [[1, 2, 20], [[0, 1], [-1, 0], [1, -1]], [[1, 2], [0, 4], [3, 0]], [2, 2]]
    assert second == [
        [2, 10, 20, 30],
        [[1, -1], [0, -1], [-1, 0], [1, 0]],
        [[3, 0], [1, 0], [0, 4], [5, 6]],
        [3, 2],
    ]
    assert handle == [
        [[2, 1], [3, 4]],
        [[1, 1], [2, 3]],
        [[0, 1], [0, 2]],
        [1, 0, 1, 2],
        [[False, True], [True, True], [False, True]],
        [[-1, 0], [0, 1], [-1, 0]],
    ]


def test_alignment_rounds_the_counts_up_and_pads_no_row():
    def program(buffer):
        x, _, _, counts, _, _ = dispatch(buffer, expert_alignment=2)
        return len(x), counts

    assert on_buffers(program) == [(3, [2, 2]), (4, [4, 2])]


def test_worst_tokens_fix_the_size_and_the_spare_rows_are_never_summed():
    def program(buffer):
        x, ids, weights, counts, handle, _ = dispatch(buffer, num_worst_tokens=6)
        used = [3, 4][buffer.rank]
        assert (len(x), counts) == (6, []) and ids[used:].eq(-1).all()
        assert is_unwritten(x[used:], weights[used:]) and not x[:used].isnan().any()
        assert bits(buffer.dispatch(rows_of(*VALUES[buffer.rank], hidden=16), handle)[0]) == bits(x)
        return buffer.combine(x, handle)[0][:, 0].tolist()

    assert on_buffers(program) == [[1, 4, 0], [10, 40, 30]]


@pytest.mark.parametrize("scale_type", [torch.float32, torch.int32])
def test_quantised_rows_keep_their_bits_with_a_cached_handle_and_scales_by_column(scale_type):
    sent = [quant.block_quant(as_array(inputs(r, 3, 4, 2, hidden=256)[0])) for r in range(2)]

    def program(buffer):
        handle, rows = dispatch(buffer)[4], sent[buffer.rank]
        scales = as_tensor(rows.scale).view(scale_type).T.contiguous().T
        got, *nothing, _ = buffer.dispatch((as_tensor(rows.codes), scales), handle)
        assert nothing == [None] * 4 and got[1].is_contiguous()
        return got

    codes, scales = on_buffers(program)[0]
    assert (codes.dtype, scales.dtype) == (torch.float8_e4m3fn, scale_type)
    assert bits(codes) == sent[0].codes[:2].tobytes() + sent[1].codes[1].tobytes()
    assert bits(scales) == sent[0].scale[:2].tobytes() + sent[1].scale[1].tobytes()


def test_dispatch_moves_any_dtype_and_records_no_gradient():
    def program(buffer):
        x = rows_of(*VALUES[buffer.rank], hidden=8).float().requires_grad_()
        return dispatch(buffer, x)[0]

    got = on_buffers(program)[0]
    assert (got.dtype, got.requires_grad, got[:, 7].tolist()) == (torch.float32, False, [1, 2, 20])


def test_biases_are_added_before_the_rows_in_float32():
    def program(buffer):
        x, *_, handle, _ = dispatch(buffer)
        large = rows_of(2**30, 2**30, 2**30, hidden=16)  # which would swallow rows added before it
        one, two = rows_of(5, 6, 7, hidden=16), (large, -large)
        return [buffer.combine(x, handle, bias=bias)[0][:, 0].tolist() for bias in (one, two)]

    assert on_buffers(program)[0] == [[6, 10, 7], [1, 4, 0]]


def test_no_rank_need_have_a_token():
    def program(buffer):
        x, _, weights, counts, handle, _ = dispatch(buffer, *inputs(0, 0, 4, 2, hidden=16))
        out, out_weights, _ = buffer.combine(x, handle, weights)
        return x.shape, counts, out.shape, out_weights.shape

    assert on_buffers(program)[0] == ((0, 16), [0, 0], (0, 16), (0, 2))


def test_events_pass_from_call_to_call_and_outputs_are_unwritten_until_theirs():
    def program(buffer):
        ids, x = torch.tensor(IDS[buffer.rank]), rows_of(*VALUES[buffer.rank], hidden=16)
        beside = {"async_finish": True, "allocate_on_comm_stream": True}
        *layout, in_rank, event = buffer.get_dispatch_layout(ids, 4, buffer.capture(), **beside)
        per_rank, _, per_expert = layout
        assert is_unwritten(per_rank, per_expert)
        *got, counts, handle, event = buffer.dispatch(
            x,
            None,
            per_rank,
            None,
            in_rank,
            per_expert,
            ids,
            WEIGHTS,
            previous_event=event,
            **beside,
        )
        assert is_unwritten(*got, handle[0], handle[3]) and counts == [[2, 2], [3, 2]][buffer.rank]
        out, weights, event = buffer.combine(got[0], handle, got[2], previous_event=event, **beside)
        assert is_unwritten(out, weights)
        event.current_stream_wait()
        again, *_, event = buffer.dispatch(out, handle, async_finish=True)
        assert again.isnan().all()
        event.current_stream_wait()
        return again[:, 0].tolist()

    assert on_buffers(program) == [[1, 4, 40], [4, 10, 40, 30]]


def test_buffers_on_one_group_overtake_each_other_and_take_each_others_events():
    def program(rank):
        group = Group(rank)
        buffers = [Buffer(group, 1 << 24) for _ in range(2)]
        x, *_, handle, _ = dispatch(buffers[0])
        order = [(0, 1), (1, 0)][rank.id]
        calls = {i: buffers[i].combine(x * (i + 1), handle, async_finish=True) for i in order}
        calls[0][2].current_stream_wait()
        assert is_unwritten(calls[1][0])
        return (
            buffers[0].dispatch(calls[1][0], handle, previous_event=calls[1][2])[0][:, 0].tolist()
        )

    assert ranks.run(program, 2)[0] == [2, 8, 80]


@pytest.mark.parametrize("operation", ["combine", "dispatch with a handle"])
def test_handles_of_different_dispatches_are_a_finding(operation):
    def program(buffer):
        first = dispatch(buffer)
        second = dispatch(buffer, ids=torch.tensor(IDS[buffer.rank]).roll(1, 0))
        x, *_, handle, _ = [first, second][buffer.rank]
        buffer.combine(x, handle) if operation == "combine" else buffer.dispatch(x[:3], handle)

    assert findings(program)[0].startswith(
        f"mismatch: in {operation} ({line_of(program, 4)}), rank 0's handle expects 1 rows from "
        "rank 1, which sends those of other tokens"
    )


def test_too_few_worst_tokens_are_a_finding():
    first, second = findings(lambda buffer: dispatch(buffer, num_worst_tokens=3))
    assert first is None and "with num_worst_tokens 3, but receives 4 rows" in second


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"config": TWO_CHANNELS}, "with num_sms 4"),
        ({"config": Config(20, 6, 128)}, "with num_max_nvl_chunked_recv_tokens 128"),
        ({"experts": 8}, "with num_experts 8"),
        ({"x": rows_of(1, 2, 3, hidden=32)}, "with rows of 32 torch.bfloat16 and 0 scales"),
    ],
)
def test_ranks_that_disagree_on_the_queues_are_a_finding(options, words):
    (finding,) = set(findings(lambda buffer: dispatch(buffer, **options if buffer.rank else {})))
    assert "but rank 1 calls dispatch (test_normal.py:" in finding and words in finding
