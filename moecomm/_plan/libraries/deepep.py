"""What DeepEP's `Buffer` asks of a GPU, by its own size hints."""

from collections.abc import Iterator

from moecomm._arrays import rounded_up
from moecomm._plan.libraries.buffer import Buffer, most_rows, outside, uneven, without_shared_ranks
from moecomm._protocols.lookup import protocol_class, protocol_name
from moecomm._protocols.traffic import DirectTraffic
from moecomm._transport.spec import ExchangeSpec
from moecomm._units import in_bytes

_NODE_RANKS = 8
_ALIGNMENT = 128
_MOST_BYTES = 1 << 35  # it counts 16-byte words in a signed 32-bit integer
_MOST_BYTES_BETWEEN_NODES = (1 << 31) - 1  # in normal mode, of each of its two buffers
_QUEUE_DEPTH = 1024  # NVSHMEM_QP_DEPTH, unless it is set
_MOST_DECODE_TOKENS = _QUEUE_DEPTH // 2 - 1
_COMPILED_HIDDEN = (2048, 2560, 3072, 4096, 5120, 6144, 7168, 8192)

_CHANNELS = 10  # one for each two of the 20 SMs that normal mode takes by default
# By the number of ranks, the tokens that one queue holds over NVLink and over RDMA, in the larger
# of its recommended configurations for dispatch and for combine.
_QUEUE_TOKENS = {
    **dict.fromkeys((2, 4, 8), (256, 0)),
    16: (288, 140),
    **dict.fromkeys((24, 32, 48, 64), (288, 128)),
    96: (480, 132),
    128: (560, 132),
    **dict.fromkeys((144, 160), (720, 132)),
}
_BESIDE_A_TOKEN = 8 + 128 * (8 + 4 + 4)  # its source, and room for 128 ids, weights and scales


def low_latency_buffer(traffic: DirectTraffic) -> Buffer:
    """It holds `max_tokens` rows for every slot of every rank, so ranks do not change its size."""
    spec, slots = traffic.spec, traffic.slots.experts.size
    tokens, there, back = spec.max_tokens, 16 + 2 * spec.hidden, 2 * spec.hidden + spec.hidden // 32
    sent, received = tokens * max(there, slots * back), slots * tokens * max(there, back)
    total = 2 * (sent + received + rounded_up(4 * slots, _ALIGNMENT))
    size = rounded_up(total + 1, _ALIGNMENT)
    is_decode = tokens <= _MOST_DECODE_TOKENS
    deeper = (
        f"DeepEP's low-latency mode takes {tokens:,} tokens a rank only with a deeper queue than "
        f"its default of {_QUEUE_DEPTH}: set NVSHMEM_QP_DEPTH to {2 * (tokens + 1)} or more"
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
    nearest = next((size for size in _QUEUE_TOKENS if size >= ranks), max(_QUEUE_TOKENS))
    (near_tokens, far_tokens), token = _QUEUE_TOKENS[nearest], 2 * spec.hidden + _BESIDE_A_TOKEN
    nodes, peers = -(-ranks // _NODE_RANKS), min(ranks, _NODE_RANKS)
    nvlink = _CHANNELS * peers * (4 * (2 * nodes + 3) + near_tokens * token)
    rdma = 2 * _CHANNELS * nodes * (4 * (2 * _NODE_RANKS + 2) + far_tokens * (token + 16))
    sizes = [rounded_up(size, _ALIGNMENT) for size in ((nvlink, rdma) if nodes > 1 else (nvlink,))]
    return Buffer(
        library="deepep-normal",
        formula="normal",
        bytes=sum(sizes),
        worst_case_rows=ranks * spec.max_tokens,  # a token arrives once, for all of its experts
        served_by="DeepEP's normal mode",
        limits=[f"DeepEP's normal mode takes {rule}" for rule in _normal_rules(traffic, sizes)],
        warnings=[],
        notes=[*_other_traffic(spec, "normal", "hierarchical" if nodes > 1 else "dedup")],
    )


def usual_buffer(traffic: DirectTraffic) -> Buffer:
    """That of the mode which a server would use for this protocol and this many tokens."""
    is_normal = _sends_tokens_once(traffic.spec) or traffic.spec.max_tokens > _MOST_DECODE_TOKENS
    return normal_buffer(traffic) if is_normal else low_latency_buffer(traffic)


def _low_latency_rules(traffic: DirectTraffic, size: int) -> Iterator[str]:
    spec, ranks = traffic.spec, traffic.size
    if ranks > _NODE_RANKS and ranks % _NODE_RANKS:
        yield f"up to {_NODE_RANKS} ranks or a multiple of that, not {ranks:,}"
    if (tokens := ranks * spec.max_tokens) % 4:
        yield f"a multiple of 4 tokens on all ranks together, not {tokens:,}"
    yield from outside(spec.hidden, _COMPILED_HIDDEN, "elements a token (the hidden size)")
    yield from outside(spec.top_k, range(1, 11 + 1), "experts a token (top-k)")
    yield from uneven(spec, traffic.slots)
    yield from without_shared_ranks(spec)
    if size >= _MOST_BYTES:
        yield f"a buffer below 32 GiB, not {size / (1 << 30):.2f} GiB: use fewer tokens"


def _normal_rules(traffic: DirectTraffic, sizes: list[int]) -> Iterator[str]:
    spec, is_one_node = traffic.spec, len(sizes) == 1
    yield from outside(traffic.size, list(_QUEUE_TOKENS), "ranks")
    yield from outside(spec.top_k, range(1, 32 + 1), "experts a token (top-k)")
    most = 128 if is_one_node else 1024
    yield from outside(traffic.slots.per_rank, range(1, most + 1), "experts a rank")
    yield from uneven(spec, traffic.slots)
    yield from without_shared_ranks(spec)
    if not is_one_node and max(sizes) > _MOST_BYTES_BETWEEN_NODES:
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
