"""DeepEP's limits, recommended queues and buffer sizes, for plans and for its stand-in."""

from typing import NamedTuple

from moecomm._arrays import rounded_up

NODE_RANKS = 8
ALIGNMENT = 128
MOST_BYTES = 1 << 35  # it counts 16-byte words in a signed 32-bit integer
MOST_BYTES_BETWEEN_NODES = (1 << 31) - 1  # in normal mode, of each of its two buffers
QUEUE_DEPTH = 1024  # NVSHMEM_QP_DEPTH, unless it is set
COMPILED_HIDDEN = (2048, 2560, 3072, 4096, 5120, 6144, 7168, 8192)
MOST_LOW_LATENCY_TOP_K = 11
MOST_NORMAL_TOP_K = 32
MOST_EXPERTS_A_RANK = 128  # in normal mode, on one node
MOST_ROW_BYTES = 16352  # there too: half of a row, in 16-byte words, and 8 bytes fit in 8 KiB
DEFAULT_SMS = 20

_BESIDE_A_TOKEN = 8 + 128 * (8 + 4 + 4)  # its source, and room for 128 ids, weights and scales


class Queues(NamedTuple):
    """The tokens that normal mode sends at a time and that a queue holds, over each link."""

    nvlink_chunk: int
    nvlink_tokens: int
    rdma_chunk: int
    rdma_tokens: int = 128

    @property
    def whole_rdma_tokens(self) -> int:
        """An RDMA queue holds whole chunks."""
        return rounded_up(self.rdma_tokens, self.rdma_chunk)


# By the number of ranks, what it recommends for dispatch and for combine.
RECOMMENDED_QUEUES = {
    2: (Queues(24, 256, 6), Queues(10, 256, 6)),
    4: (Queues(6, 256, 6), Queues(9, 256, 6)),
    8: (Queues(6, 256, 6), Queues(4, 256, 6)),
    16: (Queues(36, 288, 20), Queues(4, 288, 12)),
    **dict.fromkeys((24, 32, 48, 64), (Queues(32, 288, 8), Queues(1, 288, 8))),
    96: (Queues(20, 480, 12), Queues(1, 480, 8)),
    128: (Queues(20, 560, 12), Queues(1, 560, 8)),
    144: (Queues(32, 720, 12), Queues(2, 720, 8)),
    160: (Queues(28, 720, 12), Queues(2, 720, 8)),
}


def queue_depth_for(tokens: int) -> int:
    return 2 * (tokens + 1)


def combine_row_bytes(hidden: int) -> int:
    """In low-latency mode, where each row has room for LogFMT's ranges too."""
    return 2 * hidden + 4 * (hidden // 128)


def low_latency_bytes(tokens: int, hidden: int, experts: int) -> int:
    """What a call needs: two halves, each with rows to send, rows received, and counts."""
    there, back = 16 + 2 * hidden, combine_row_bytes(hidden)
    sent, received = tokens * max(there, experts * back), experts * tokens * max(there, back)
    return 2 * (sent + received + rounded_up(4 * experts, ALIGNMENT))


def low_latency_hint(tokens: int, hidden: int, experts: int) -> int:
    return rounded_up(low_latency_bytes(tokens, hidden, experts) + 1, ALIGNMENT)


def nvlink_hint(queues: Queues, sms: int, row_bytes: int, ranks: int) -> int:
    counters, token = 4 * (2 * _nodes(ranks) + 3), row_bytes + _BESIDE_A_TOKEN
    count = sms // 2 * min(ranks, NODE_RANKS)  # a channel has an SM to send and one to receive
    return rounded_up(count * (counters + queues.nvlink_tokens * token), ALIGNMENT)


def rdma_hint(queues: Queues, sms: int, row_bytes: int, ranks: int) -> int:
    if ranks <= NODE_RANKS:
        return 0
    counters, token = 4 * (2 * NODE_RANKS + 2), row_bytes + _BESIDE_A_TOKEN + 16
    count = 2 * (sms // 2) * _nodes(ranks)
    return rounded_up(count * (counters + queues.whole_rdma_tokens * token), ALIGNMENT)


def _nodes(ranks: int) -> int:
    return -(-ranks // NODE_RANKS)
