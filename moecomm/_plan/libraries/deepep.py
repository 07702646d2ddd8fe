"""What DeepEP's `Buffer` asks of a GPU, by its own size hints."""

from collections.abc import Iterator

from moecomm._plan.libraries.buffer import Buffer, most_rows, outside, uneven, without_shared_ranks
from moecomm._plan.libraries.deepep_sizes import (
    COMPILED_HIDDEN,
    DEFAULT_SMS,
    MOST_BYTES,
    MOST_BYTES_BETWEEN_NODES,
    MOST_EXPERTS_A_RANK,
    MOST_LOW_LATENCY_TOP_K,
    MOST_NORMAL_TOP_K,
    MOST_ROW_BYTES,
    NODE_RANKS,
    QUEUE_DEPTH,
    RECOMMENDED_QUEUES,
    low_latency_hint,
    nvlink_hint,
    queue_depth_for,
    rdma_hint,
)
from moecomm._protocols.lookup import protocol_class, protocol_name
from moecomm._protocols.traffic import DirectTraffic
from moecomm._transport.spec import ExchangeSpec
from moecomm._transport.wire import dispatch_wire
from moecomm._units import in_bytes

_MOST_DECODE_TOKENS = QUEUE_DEPTH // 2 - 1


def low_latency_buffer(traffic: DirectTraffic) -> Buffer:
    """It holds `max_tokens` rows for every slot of every rank, so ranks do not change its size."""
    spec, tokens = traffic.spec, traffic.spec.max_tokens
    size = low_latency_hint(tokens, spec.hidden, traffic.slots.experts.size)
    is_decode = tokens <= _MOST_DECODE_TOKENS
    deeper = (
        f"DeepEP's low-latency mode takes {tokens:,} tokens a rank only with a deeper queue than "
        f"its default of {QUEUE_DEPTH}: set NVSHMEM_QP_DEPTH to {queue_depth_for(tokens)} or more"
    )
    return Buffer(
        library="deepep-low-latency",
        formula="low-latency",
        bytes=size,
        worst_case_rows=most_rows(spec, traffic.slots),
        served_by="DeepEP's low-latency mode"
        if is_decode
        else "DeepEP's normal mode, which is meant for prefill: see --library deepep-normal",
        limits=[
            f"DeepEP's low-latency mode takes {rule}" for rule in _low_latency_rules(traffic, size)
        ],
        warnings=[] if is_decode else [deeper],
        notes=[*_other_traffic(spec, "low-latency", "counter")],
    )


def normal_buffer(traffic: DirectTraffic) -> Buffer:
    """Its queues are rings, so tokens do not change its size: that for NVLink, plus RDMA's."""
    spec, ranks = traffic.spec, traffic.size
    nearest = next((size for size in RECOMMENDED_QUEUES if size >= ranks), max(RECOMMENDED_QUEUES))
    is_one_node = ranks <= NODE_RANKS
    sizes = [
        max(
            hint(queues, DEFAULT_SMS, 2 * spec.hidden, ranks)
            for queues in RECOMMENDED_QUEUES[nearest]
        )
        for hint in ((nvlink_hint,) if is_one_node else (nvlink_hint, rdma_hint))
    ]
    return Buffer(
        library="deepep-normal",
        formula="normal",
        bytes=sum(sizes),
        worst_case_rows=ranks * spec.max_tokens,  # a token arrives once, for all of its experts
        served_by="DeepEP's normal mode",
        limits=[f"DeepEP's normal mode takes {rule}" for rule in _normal_rules(traffic, sizes)],
        warnings=[],
        notes=[*_other_traffic(spec, "normal", "dedup" if is_one_node else "hierarchical")],
    )


def usual_buffer(traffic: DirectTraffic) -> Buffer:
    """That of the mode which a server would use for this protocol and this many tokens."""
    is_normal = _sends_tokens_once(traffic.spec) or traffic.spec.max_tokens > _MOST_DECODE_TOKENS
    return normal_buffer(traffic) if is_normal else low_latency_buffer(traffic)


def _low_latency_rules(traffic: DirectTraffic, size: int) -> Iterator[str]:
    spec, ranks = traffic.spec, traffic.size
    if ranks > NODE_RANKS and ranks % NODE_RANKS:
        yield f"up to {NODE_RANKS} ranks or a multiple of that, not {ranks:,}"
    if (tokens := ranks * spec.max_tokens) % 4:
        yield f"a multiple of 4 tokens on all ranks together, not {tokens:,}"
    yield from outside(spec.hidden, COMPILED_HIDDEN, "elements a token (the hidden size)")
    yield from outside(spec.top_k, range(1, MOST_LOW_LATENCY_TOP_K + 1), "experts a token (top-k)")
    yield from uneven(spec, traffic.slots)
    yield from without_shared_ranks(spec)
    if size >= MOST_BYTES:
        yield f"a buffer below 32 GiB, not {size / (1 << 30):.2f} GiB: use fewer tokens"


def _normal_rules(traffic: DirectTraffic, sizes: list[int]) -> Iterator[str]:
    spec, is_one_node = traffic.spec, len(sizes) == 1
    yield from outside(traffic.size, list(RECOMMENDED_QUEUES), "ranks")
    yield from outside(spec.top_k, range(1, MOST_NORMAL_TOP_K + 1), "experts a token (top-k)")
    most = MOST_EXPERTS_A_RANK if is_one_node else 1024
    yield from outside(traffic.slots.per_rank, range(1, most + 1), "experts a rank")
    yield from uneven(spec, traffic.slots)
    yield from without_shared_ranks(spec)
    if is_one_node:
        row = dispatch_wire(spec).code_bytes
        yield from outside(row, range(1, MOST_ROW_BYTES + 1), "bytes a token on one node")
    if not is_one_node and max(sizes) > MOST_BYTES_BETWEEN_NODES:
        yield f"buffers below 2 GiB on several nodes, not {in_bytes(max(sizes))}"


def _other_traffic(spec: ExchangeSpec, mode: str, nearest: str) -> Iterator[str]:
    if _sends_tokens_once(spec) != (mode == "normal"):
        yield (
            f"DeepEP's {mode} mode does not send what {protocol_name(spec.protocol)} does: "
            f"for its traffic, use --protocol {nearest}"
        )
    is_bfloat16 = spec.dtype.name == "bfloat16"
    if not is_bfloat16 or spec.quant not in ("none", "fp8") or spec.combine_quant != "none":
        yield (
            "DeepEP dispatches bfloat16 or fp8 rows and combines bfloat16 ones: for its traffic, "
            "use --quant none or fp8, and no --dtype or --combine-quant"
        )


def _sends_tokens_once(spec: ExchangeSpec) -> bool:
    protocol = protocol_class(spec.protocol)
    return protocol.sums_by_node or protocol.sums_by_rank
