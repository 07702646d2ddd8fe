import numpy as np
import pytest

import moecomm
import quant
import ranks
from tests.moecomm.clients.deepep.simulated import (
    BOTH_MODES,
    HIDDEN,
    Buffer,
    Group,
    as_array,
    bits,
    findings,
    inputs,
    is_unwritten,
    line_of,
    on_buffers,
    rows_of,
    torch,
)

# The worked example: two ranks with two experts each, and room for two tokens on a rank.
IDS = [[[0, 3], [3, -1]], [[3, 2], [0, 3]]]
VALUES = [[1, 2], [10, 20]]


def dispatch(buffer, **options):
    x, ids = rows_of(*VALUES[buffer.rank]), torch.tensor(IDS[buffer.rank])
    return buffer.low_latency_dispatch(x, ids, 2, 4, **{"use_fp8": False} | options)


def combine(buffer, y, handle, ids=None, **options):
    ids = torch.tensor(IDS[buffer.rank] if ids is None else ids)
    weights = torch.tensor([1.0, 0.5, 4.0])[: ids.shape[1]].repeat(len(ids), 1)
    return buffer.low_latency_combine(y, ids, weights, handle, **options)


def valid_rows(packed, count):
    return torch.cat([rows[:n] for rows, n in zip(packed, count, strict=True)])


@pytest.mark.parametrize("use_fp8", [False, True])
def test_dispatch_and_combine_give_the_bits_of_an_exchange(use_fp8):
    sizes = {"num_experts": 8, "hidden": HIDDEN, "top_k": 3, "max_tokens": 6}
    spec = moecomm.ExchangeSpec(**sizes, quant="fp8" if use_fp8 else "none", rounding="rint")

    def program(rank):
        x, ids, weights = inputs(rank.id, [6, 0, 3, 5][rank.id], 8, 3)
        exchange, buffer = moecomm.Exchange(rank, spec), Buffer(Group(rank), **BOTH_MODES)
        want = exchange.dispatch(as_array(x), as_array(ids))
        got, count, handle, _, _ = buffer.low_latency_dispatch(x, ids, 6, 8, use_fp8=use_fp8)
        assert count.tolist() == want.counts.tolist()
        assert valid_rows(handle[0], count).tolist() == want.source[:, 1].tolist()
        if use_fp8:
            assert (
                bits(valid_rows(got[0].view(torch.uint8), count)) == want.quantized.codes.tobytes()
            )
            scales = valid_rows(got[1], count).numpy()
            np.testing.assert_array_max_ulp(scales, want.quantized.scale, 1)
        else:
            assert bits(valid_rows(got, count)) == want.x.tobytes()
        y = inputs(9 + rank.id, 2 * 24, 8, 3)[0].view(2, 24, HIDDEN)
        out, _, _ = buffer.low_latency_combine(y, ids, weights, handle)
        expected = exchange.combine(as_array(valid_rows(y, count)), want, as_array(weights))
        assert bits(out) == expected.tobytes()

    ranks.run(program, 4)


def test_the_layout_of_a_worked_example():
    def program(buffer):
        totals, waits = (
            torch.tensor([100, 200], dtype=torch.int32),
            torch.ones(2, dtype=torch.int64),
        )
        got, count, handle, event, hook = dispatch(
            buffer, cumulative_local_expert_recv_stats=totals, dispatch_wait_recv_cost_stats=waits
        )
        assert (event.event, hook, handle[2:]) == (None, None, (2, HIDDEN, 4))
        assert got.shape == (2, 4, HIDDEN) and (waits > 1).all()
        assert [t.dtype for t in (count, *handle[:2])] == [torch.int32, torch.int32, torch.int64]
        assert is_unwritten(got[0, count[0] :])
        out = combine(buffer, got, handle)[0]
        lists = got[..., 0].nan_to_num(-1), count, *handle[:2], totals, out[:, 0]
        return [each.tolist() for each in lists]

    first, second = on_buffers(program)
    assert first == [
        [[1, 20, -1, -1], [-1] * 4],
        [2, 0],
        [[0, 1, -1, -1], [-1] * 4],
        [[1, 1 << 32 | 1], [0, 0]],
        [102, 200],
        [1.5, 2],
    ]
    assert second == [
        [[10, -1, -1, -1], [1, 2, 10, 20]],
        [1, 4],
        [[0, -1, -1, -1], [0, 1, 0, 1]],
        [[0, 1], [2, 2 << 32 | 2]],
        [101, 204],
        [15, 30],
    ]


def fp8_of(x, **options):
    def program(buffer):
        ids = torch.zeros((len(x), 1), dtype=torch.int64)
        return buffer.low_latency_dispatch(x, ids, 4, 2, **options)[0]

    return on_buffers(program, 1)[0]


def test_fp8_scales_are_the_devices_products_and_are_stored_by_column():
    x = inputs(0, 4, 2, 1)[0]
    x[1, :128] = 0
    codes, scales = fp8_of(x)
    assert codes.dtype == torch.float8_e4m3fn and scales.dtype == torch.float32
    assert (scales.shape, scales.stride()) == ((2, 4, 16), (64, 1, 4))
    blocks = x.float().view(4, 16, 128)
    largest = blocks.abs().amax(2).clamp(min=1e-4)
    assert bits(scales[0]) == bits(largest * torch.tensor(1 / 448))
    assert bits(codes[0]) == bits(
        (blocks * (torch.tensor(448.0) / largest)[..., None]).to(codes.dtype)
    )
    assert is_unwritten(codes[1], scales[1])


def test_rounded_scales_are_those_of_quant():
    x = inputs(0, 4, 2, 1)[0]
    want, (codes, scales) = (
        quant.block_quant(as_array(x), round_scale=True),
        fp8_of(x, round_scale=True),
    )
    assert (bits(codes[0]), bits(scales[0])) == (want.codes.tobytes(), want.scale.tobytes())


def test_ue8m0_packs_four_exponents_in_a_word_with_the_first_lowest():
    x = (
        torch.tensor([448, 450, 224, 3584], dtype=torch.bfloat16)
        .repeat_interleave(128)
        .repeat(1, 4)
    )
    codes, words = fp8_of(x, round_scale=True, use_ue8m0=True)
    assert (words.dtype, words.shape, words.stride()) == (torch.int32, (2, 4, 4), (16, 1, 4))
    assert words[0, 0].tolist() == [0x827E807F - (1 << 32)] * 4  # 1, 2, 1/2 and 8
    assert codes[0, 0, :512:128].float().tolist() == [448, 224, 448, 448]


@pytest.mark.parametrize("ending", ["return_recv_hook", "async_finish"])
def test_outputs_are_unwritten_until_the_hook_or_the_event(ending):
    def program(buffer):
        totals = torch.zeros(2, dtype=torch.int32)
        options = {"use_fp8": True, "cumulative_local_expert_recv_stats": totals, ending: True}
        got, count, handle, event, hook = dispatch(buffer, **options)
        assert is_unwritten(*got, count, *handle[:2]) and got[0].float().isnan().all()
        assert not totals.any()
        (hook or event.current_stream_wait)()
        assert count.tolist() == totals.tolist() == [[2, 0], [1, 4]][buffer.rank]
        given = torch.zeros((2, HIDDEN), dtype=torch.bfloat16)
        y = (got[0].float() * got[1][..., :1]).bfloat16()
        out, event, hook = combine(buffer, y, handle, out=given, **{ending: True})
        y.zero_()  # which has been sent
        assert out is given and out.isnan().all()
        (hook or event.current_stream_wait)()
        return out[:, -1].tolist()

    assert on_buffers(program) == [[1.5, 2], [15, 30]]


def test_two_hooks_may_be_outstanding_and_be_called_in_either_order():
    def program(buffer):
        got, _, handle, _, _ = dispatch(buffer)
        first, _, first_hook = combine(buffer, got, handle, return_recv_hook=True)
        second, _, second_hook = combine(buffer, 2 * got, handle, return_recv_hook=True)
        for hook in [(first_hook, second_hook), (second_hook, first_hook)][buffer.rank]:
            hook()
        return first[0, 0].item(), second[0, 0].item(), dispatch(buffer)[1].tolist()

    assert on_buffers(program) == [(1.5, 3, [2, 0]), (15, 30, [1, 4])]


def test_asynchronous_calls_follow_each_other_with_no_wait():
    def program(buffer):
        for _ in range(3):
            got, _, handle, _, _ = dispatch(buffer, async_finish=True)
        out, event, _ = combine(buffer, got, handle, async_finish=True)
        with event:
            assert is_unwritten(out)
        return out[:, 0].tolist()

    assert on_buffers(program) == [[1.5, 2], [15, 30]]


def test_zero_copy_sends_the_next_half_and_not_x():
    def program(buffer):
        got, _, handle, _, _ = dispatch(buffer)
        rows = buffer.get_next_low_latency_combine_buffer(handle)
        assert rows.stride() == (4 * 2080, 2080, 1) and is_unwritten(rows)
        sums = []
        for factor in (2, 4):  # the memory is got once, as for a CUDA graph
            rows[:] = factor * got
            sums.append(combine(buffer, torch.zeros_like(got), handle, zero_copy=True)[0][0, 0])
            assert buffer.get_next_low_latency_combine_buffer(handle).data_ptr() != rows.data_ptr()
            dispatch(buffer)
        return sums

    assert on_buffers(program) == [[3, 6], [30, 60]]


@pytest.mark.parametrize(
    ("ids", "sums"),
    [
        ([[-1, 3], [-1, -1]], [4, 0]),
        ([[3, 0], [-7, 3]], [8.5, 8]),
        ([[3, 3, 0]], [16]),
        (np.empty((2, 0), np.int64), [0, 0]),
    ],
    ids=["masked", "reordered", "fewer tokens and more choices", "no choices"],
)
def test_combine_may_pick_any_of_the_rows_that_were_dispatched(ids, sums):
    def program(buffer):
        got, _, handle, _, _ = dispatch(buffer)
        y = got * [1, 8][buffer.rank]
        return combine(buffer, y, handle, None if buffer.rank else ids)[0][:, 0].tolist()

    assert on_buffers(program)[0] == sums


def test_ranks_may_differ_in_top_k_and_a_token_may_name_an_expert_twice():
    def program(buffer):
        ids = torch.tensor([[[1, 1, -1]], [[0], [1]]][buffer.rank])
        x = rows_of(*VALUES[buffer.rank][: len(ids)])
        got, _, handle, _, _ = buffer.low_latency_dispatch(x, ids, 2, 2, use_fp8=False)
        return handle[0].tolist(), combine(buffer, got, handle, ids.tolist())[0][:, 0].tolist()

    assert on_buffers(program) == [([[0, -1, -1, -1]], [1.5]), ([[0, 0, 1, -1]], [10, 20])]


@pytest.mark.slow
def test_sixteen_ranks_may_use_low_latency_mode():
    def program(buffer):
        ids = torch.tensor([[15 - buffer.rank]])
        got = buffer.low_latency_dispatch(rows_of(buffer.rank), ids, 1, 16, use_fp8=False)[0]
        return got[0, 0, 0].item()

    assert on_buffers(program, 16) == list(range(15, -1, -1))


def test_differing_limits_are_a_finding():
    def program(buffer):
        buffer.low_latency_dispatch(rows_of(1), torch.tensor([[0]]), 2 + 2 * buffer.rank, 4)

    call = f"low_latency_dispatch ({line_of(program, 1)}) with num_max_dispatch_tokens_per_rank"
    (finding,) = set(findings(program))
    assert finding.startswith(f"mismatch: rank 0 calls {call} 2, but rank 1 calls {call} 4, on")


def test_a_combine_with_other_ids_is_a_finding():
    def program(buffer):
        got, _, handle, _, _ = dispatch(buffer)
        combine(buffer, got, handle, [[0, 3], [2, -1]] if buffer.rank == 0 else None)

    finding, other = findings(program)
    assert other is None and finding.startswith(
        f"mismatch: in low_latency_combine ({line_of(combine, 3)}), rank 0's topk_idx names "
        "expert 2 for token 1, but rank 1 returns no such row"
    )


def a_third_call(buffer):
    for _ in range(3):
        dispatch(buffer, return_recv_hook=True)


def a_hook_left_behind(buffer):
    dispatch(buffer, return_recv_hook=True)
    dispatch(buffer)
    dispatch(buffer)


def a_hook_twice(buffer):
    hook = dispatch(buffer, return_recv_hook=True)[4]
    hook()
    hook()


def a_combine_before_the_hook(buffer):
    got, _, handle, _, _ = dispatch(buffer, return_recv_hook=True)
    combine(buffer, got, handle)


def the_wrong_half(buffer):
    got, _, handle, _, _ = dispatch(buffer)
    buffer.get_next_low_latency_combine_buffer(handle)[:] = got
    dispatch(buffer)
    combine(buffer, got, handle, zero_copy=True)


def a_clean_before_the_hook(buffer):
    dispatch(buffer, return_recv_hook=True)
    buffer.clean_low_latency_buffer(2, HIDDEN, 4)


DISPATCH = f"low_latency_dispatch ({line_of(dispatch, 2)})"
COMBINE = f"low_latency_combine ({line_of(combine, 3)})"


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (a_third_call, f"{DISPATCH} while the hooks of {DISPATCH} and {DISPATCH} are outstanding"),
        (a_hook_left_behind, f"{DISPATCH} while the hook of {DISPATCH}, two calls earlier, is"),
        (a_hook_twice, f"the hook of {DISPATCH} a second time ({line_of(a_hook_twice, 3)})"),
        (a_combine_before_the_hook, f"{COMBINE} with the handle of a dispatch that has not ended"),
        (the_wrong_half, f"{COMBINE} with zero_copy, but has put no rows in the half"),
        (a_clean_before_the_hook, "clean_low_latency_buffer (test_low_latency.py:"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_misuse_of_the_halves_is_a_finding(program, words):
    for rank, finding in enumerate(findings(program)):
        assert finding.startswith(f"misuse: rank {rank} calls {words}")


@pytest.mark.parametrize("cleans", [False, True])
def test_low_latency_mode_needs_a_clean_after_normal_mode(cleans):
    def program(buffer):
        per_rank, _, per_expert, in_rank, _ = buffer.get_dispatch_layout(torch.tensor([[0]]), 4)
        dispatch(buffer)  # a layout alone dirties nothing
        buffer.dispatch(rows_of(1), None, per_rank, None, in_rank, per_expert)
        if cleans:
            buffer.clean_low_latency_buffer(2, HIDDEN, 4)
        dispatch(buffer)

    finding = findings(program)[1]
    words = f"rank 1 calls {DISPATCH} after dispatch ({line_of(program, 3)}) in normal mode"
    assert finding is None if cleans else words in finding
