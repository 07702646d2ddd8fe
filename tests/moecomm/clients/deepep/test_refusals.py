"""The limits are those that DeepEP's C++ asserts, at commit dd758ca."""

import re

import pytest

from tests.moecomm.clients.deepep.simulated import HIDDEN, Buffer, Config, on_buffers, torch


def zeros(*shape, dtype=torch.bfloat16):
    return torch.zeros(shape, dtype=dtype)


def ids(*shape):
    return torch.full(shape, -1)


def refuses(words, program, size=2, **options):
    """`program` must raise on every rank, and before it sends anything."""

    def catching(buffer):
        with pytest.raises(RuntimeError, match=re.escape(words)):
            program(buffer)

    on_buffers(catching, size, **options)


def cases(*pairs):
    return pytest.mark.parametrize(("changes", "words"), pairs, ids=[words for _, words in pairs])


MOST = "num_max_dispatch_tokens_per_rank"


def low_latency_dispatch(buffer, **changes):
    usual = {"x": zeros(2, HIDDEN), "topk_idx": ids(2, 2), MOST: 2, "num_experts": 4}
    return buffer.low_latency_dispatch(**usual | changes)


def dispatch(buffer, **changes):
    usual = {
        "x": zeros(2, 16),
        "num_tokens_per_rank": zeros(2, dtype=torch.int32),
        "is_token_in_rank": zeros(2, 2, dtype=torch.bool),
        "num_tokens_per_expert": zeros(4, dtype=torch.int32),
    }
    return buffer.dispatch(**usual | changes)


@cases(
    ({"comm": object()}, "comm is not supported"),
    ({"enable_shrink": True}, "enable_shrink is not supported"),
    ({"num_nvl_bytes": 1000}, "num_nvl_bytes is 1000, but must be a multiple of 128"),
    ({"num_rdma_bytes": 64}, "num_rdma_bytes is 64, but must be a multiple of 128"),
    ({"num_nvl_bytes": 2e9}, "num_nvl_bytes is 2000000000.0, but it must be a whole number"),
    ({"num_rdma_bytes": 1 << 35}, "num_rdma_bytes is 34359738368, but must be at most 34359738240"),
    ({"num_nvl_bytes": 1 << 31}, "beside an RDMA buffer, is 2147483648, but must be at most"),
    ({"low_latency_mode": False}, "on one node only low-latency mode uses it"),
    ({"num_qps_per_rank": 0}, "num_qps_per_rank is 0"),
    ({"size": 9}, "the number of ranks is 9, but must be a multiple of 8"),
    ({"size": 16, "low_latency_mode": False}, "normal mode on several nodes"),
)
def test_a_buffer_refuses(changes, words):
    with pytest.raises(Exception, match=f"Buffer: .*{re.escape(words)}"):
        on_buffers(lambda buffer: None, **changes)


@cases(
    ({"x": zeros(2, HIDDEN, dtype=torch.float16)}, "x is float16, but must be bfloat16"),
    ({"x": zeros(HIDDEN, 2).T}, "x has strides (1, 2), but must be contiguous"),
    ({"x": zeros(2, 1024)}, "the hidden size is 1024, but the low-latency kernels are compiled"),
    ({"topk_idx": ids(2, 2).int()}, "topk_idx is int32, but must be int64"),
    ({"topk_idx": ids(1, 2)}, "topk_idx has shape (1, 2), but must be (2, top-k)"),
    ({"topk_idx": ids(2, 12)}, "top-k is 12, but must be at most 11"),
    ({"topk_idx": torch.tensor([[0], [4]])}, "topk_idx[1, 0] is 4, but the experts are 0 to 3"),
    ({"topk_idx": torch.tensor([[1, 1], [1, 0]])}, "names expert 1 3 times"),
    ({MOST: 1}, "the number of tokens is 2, but must be at most 1"),
    ({MOST: 3}, f"the 2 ranks times {MOST} is 6, but must be a multiple of 4"),
    ({MOST: 512}, "needs an NVSHMEM_QP_DEPTH of 1026, but that is 1024"),
    ({"num_experts": 5}, "num_experts is 5, but must be a multiple of 2"),
    ({"num_experts": 50}, "make the Buffer with num_qps_per_rank=25"),
    ({"use_ue8m0": True}, "set round_scale too"),
    ({"async_finish": True, "return_recv_hook": True}, "with an event or with a hook"),
    ({"cumulative_local_expert_recv_stats": zeros(4, dtype=torch.int32)}, "but must be (2,)"),
    ({"dispatch_wait_recv_cost_stats": ids(2, 2)}, "has shape (2, 2), but must be (2,)"),
)
def test_low_latency_dispatch_refuses(changes, words):
    refuses(words, lambda buffer: low_latency_dispatch(buffer, **changes))


@cases(
    ({"use_logfmt": True}, "use_logfmt is not supported"),
    ({"x": zeros(2, 2, HIDDEN)}, "x has shape (2, 2, 2048), but must be (2, 4, 2048)"),
    ({"x": zeros(2, 4, 2080)[..., :HIDDEN]}, "must be contiguous"),
    ({"topk_weights": zeros(2, 2)}, "topk_weights is bfloat16, but must be float32"),
    ({"topk_idx": ids(2, 3)}, "topk_weights has shape (2, 2), but must be (2, 3)"),
    ({"topk_idx": ids(3, 2)}, "the number of tokens is 3, but must be at most 2"),
    ({"out": zeros(4, HIDDEN)}, "out has shape (4, 2048), but must be (2, 2048)"),
    ({"combine_wait_recv_cost_stats": ids(2).int()}, "is int32, but must be int64"),
    ({"handle": None}, "handle is None, but must have 5 items"),
)
def test_low_latency_combine_refuses(changes, words):
    def program(buffer):
        x, _, handle, _, _ = low_latency_dispatch(buffer, use_fp8=False)
        usual = {"x": x, "topk_idx": ids(2, 2), "topk_weights": torch.ones(2, 2), "handle": handle}
        buffer.low_latency_combine(**usual | changes)

    refuses(words, program)


FP8 = zeros(2, 32, dtype=torch.float8_e4m3fn)


@cases(
    ({"x": zeros(2, 8)}, "the size of a token in bytes is 16, but must be a multiple of 32"),
    ({"x": zeros(2, 8192)}, "the size of a token in bytes is 16384, but must be at most 16352"),
    ({"x": zeros(16, 2).T}, "must be contiguous"),
    ({"x": zeros(2, 2, 16)}, "x has shape (2, 2, 16), but must be (tokens, hidden)"),
    ({"x": [FP8, torch.ones(2, 1)]}, "a tuple of a tensor and its scales"),
    ({"x": (zeros(2, 16), torch.ones(2, 1))}, "pass scales only with FP8"),
    ({"x": (FP8, zeros(2, 1))}, "x's scales is bfloat16, but must be float32 or int32"),
    ({"x": (FP8, torch.ones(2))}, "x's scales has shape (2,), but must be (2, scales)"),
    ({"is_token_in_rank": None}, "is_token_in_rank is None, but must be a tensor of bool"),
    ({"num_tokens_per_rank": ids(2)}, "num_tokens_per_rank is int64, but must be int32"),
    ({"num_tokens_per_rank": ids(2).int() + 2}, "is 1, but is_token_in_rank marks 0 tokens"),
    ({"num_tokens_per_expert": ids(3).int()}, "num_experts is 3, but must be a multiple of 2"),
    ({"num_tokens_per_expert": ids(258).int()}, "experts a rank is 129, but must be at most 128"),
    ({"num_tokens_per_rdma_rank": ids(1).int()}, "must be None on one node"),
    ({"topk_idx": ids(2, 2)}, "pass both or neither"),
    ({"topk_idx": ids(2, 33), "topk_weights": torch.ones(2, 33)}, "top-k is 33"),
    ({"topk_idx": ids(2, 2), "topk_weights": zeros(2, 2)}, "topk_weights is bfloat16"),
    ({"handle": (), "topk_idx": ids(2, 2)}, "topk_idx is given, but must be None with a handle"),
    ({"handle": (1, 2)}, "handle has 2 items, but must have 6"),
    ({"num_worst_tokens": 4}, "pass topk_idx and topk_weights too"),
    ({"expert_alignment": 0}, "expert_alignment is 0"),
    ({"config": Config(3)}, "the number of SMs is 3, but must be a multiple of 2"),
    ({"allocate_on_comm_stream": True, "async_finish": True}, "needs async_finish and a previous"),
)
def test_dispatch_refuses(changes, words):
    refuses(words, lambda buffer: dispatch(buffer, **changes))


@cases(
    ({"x": zeros(0, 16).half()}, "x is float16, but must be bfloat16"),
    ({"x": zeros(1, 16)}, "x has 1 rows, but the handle's dispatch returned 0"),
    ({"x": zeros(0, 12)}, "the hidden size is 12, but must be a multiple of 8"),
    ({"topk_weights": torch.ones(2, 2)}, "topk_weights has shape (2, 2), but must be (0, top-k)"),
    ({"bias": zeros(16)}, "bias has shape (16,), but must be (2, 16)"),
    ({"bias": [zeros(2, 16)]}, "bias is a list"),
    ({"bias": (zeros(2, 16),) * 3}, "bias has 3 items"),
    ({"config": Config(24)}, "the config has 24 SMs, but the handle's dispatch had 20"),
)
def test_combine_refuses(changes, words):
    def program(buffer):
        x, *_, handle, _ = dispatch(buffer)
        buffer.combine(**{"x": x, "handle": handle} | changes)

    refuses(words, program)


def test_a_cached_dispatch_needs_the_handles_tokens():
    words = "x has 3 rows, but the handle's dispatch sent 2"
    refuses(words, lambda buffer: buffer.dispatch(zeros(3, 16), dispatch(buffer)[4]))


@pytest.mark.parametrize(
    ("size", "words"), [(1, "takes 2, 4 or 8 ranks"), (3, "takes 2, 4 or 8"), (16, "several nodes")]
)
def test_normal_mode_takes_some_groups_only(size, words):
    refuses(words, lambda buffer: dispatch(buffer, config=Config()), size)


def test_a_low_latency_call_fits_in_exactly_its_bytes():
    needed = 2 * (2 * 4 * 2 * (4096 + 64) + 128)  # two halves: rows out and in, and the counts
    on_buffers(low_latency_dispatch, num_rdma_bytes=needed)
    words = f"num_rdma_bytes is {needed - 128}, but this call needs {needed}"
    refuses(words, low_latency_dispatch, num_rdma_bytes=needed - 128)


def test_normal_calls_say_the_bytes_that_they_need():
    choices = {"topk_idx": ids(2, 3), "topk_weights": torch.ones(2, 3)}
    needed = 16 + 20 * (16 + 256 * (32 + 4 + 3 * 12 + 4))  # 10 channels for each of 2 ranks
    x = FP8, torch.ones(2, 1)
    refuses(f"needs {needed};", lambda buffer: dispatch(buffer, x=x, **choices), num_nvl_bytes=128)

    def program(buffer):
        buffer.combine(zeros(0, 1024), dispatch(buffer)[4], torch.ones(0, 3))

    refuses(f"needs {20 * (8 + 256 * (2048 + 4 + 12))};", program, num_nvl_bytes=1 << 20)


def test_a_deeper_queue_takes_more_tokens(monkeypatch):
    monkeypatch.setenv("NVSHMEM_QP_DEPTH", "1026")
    on_buffers(lambda buffer: low_latency_dispatch(buffer, **{MOST: 512}), 1)


def test_low_latency_calls_need_their_mode():
    normal = {"low_latency_mode": False, "num_rdma_bytes": 0}
    refuses("without low_latency_mode", low_latency_dispatch, **normal)
    refuses(
        "without low_latency_mode", lambda b: b.clean_low_latency_buffer(2, HIDDEN, 4), **normal
    )


@pytest.mark.parametrize("call", [dispatch, low_latency_dispatch])
def test_calls_refuse_deterministic_mode_while_it_fills_memory(call, monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    refuses("set torch.utils.deterministic.fill_uninitialized_memory to False", call)


def test_masks_are_not_supported():
    words = "masking ranks, which needs enable_shrink, is not supported"
    refuses(words, lambda buffer: buffer.low_latency_update_mask_buffer(1, True))
    refuses(words, lambda buffer: buffer.low_latency_query_mask_buffer(ids(2).int()))
    refuses(words, lambda buffer: buffer.low_latency_clean_mask_buffer())


@pytest.mark.parametrize("call", [Buffer.internode_dispatch, Buffer.internode_combine])
def test_several_nodes_are_not_supported(call):
    refuses("normal mode on several nodes is not supported", call)


def test_destroy_needs_its_flag_and_ends_the_buffer():
    refuses("without explicitly_destroy", Buffer.destroy)
    refuses("has been destroyed", lambda b: (b.destroy(), dispatch(b)), explicitly_destroy=True)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Buffer(None), "Buffer: group is None"),
        (lambda: Buffer.set_num_sms(21), "the number of SMs is 21"),
        (lambda: Buffer.get_combine_config(6), "ranks is 6, but normal mode takes 2, 4, 8, 16,"),
        (lambda: Config(20, 256, 256), "Config: num_max_nvl_chunked_send_tokens is 256"),
        (lambda: Config(20, 6, 256, 8, 8), "num_max_rdma_chunked_send_tokens is 8"),
        (lambda: Config().get_nvl_buffer_size_hint(64, 12), "must be a multiple of 8"),
        (lambda: Config(3).get_rdma_buffer_size_hint(64, 16), "must be a multiple of 2"),
    ],
)
def test_static_calls_refuse(call, words):
    with pytest.raises(RuntimeError, match=words):
        call()
