"""What DeepEP's low-latency kernels take."""

import os
from typing import NamedTuple

import numpy as np
import torch

from moecomm._clients.arguments import OperatorError, either
from moecomm._clients.calls.lanes import Term
from moecomm._clients.deepep.checks import (
    check_at_most,
    check_buffer_size,
    check_dense,
    check_even_experts,
    check_multiple,
    unpacked,
)
from moecomm._clients.tensors import as_array
from moecomm._errors import require_count
from moecomm._plan.libraries.deepep_sizes import (
    COMPILED_HIDDEN,
    MOST_LOW_LATENCY_TOP_K,
    QUEUE_DEPTH,
    low_latency_bytes,
    queue_depth_for,
)

MOST_TOKENS = "num_max_dispatch_tokens_per_rank"


class Sizes(NamedTuple):
    """What lays out the buffer, and so must be the same on all ranks."""

    tokens: int
    hidden: int
    experts: int
    ranks: int

    @property
    def local_experts(self) -> int:
        return self.experts // self.ranks

    @property
    def packed(self) -> tuple[int, int, int]:
        """The shape of dispatch's output, and of combine's input."""
        return self.local_experts, self.ranks * self.tokens, self.hidden

    @property
    def terms(self) -> dict[str, Term]:
        largest = "pass the same value on every rank: the most tokens that any of them may have"
        return {
            MOST_TOKENS: Term(self.tokens, largest),
            "hidden": Term(self.hidden),
            "num_experts": Term(self.experts),
        }


class Limits:
    """Those of one `Buffer`, which reads the environment when it is made."""

    def __init__(self, ranks: int, rdma_bytes: int, queue_pairs: int) -> None:
        self._ranks = ranks
        self._rdma_bytes = rdma_bytes
        self._queue_pairs = require_count("num_qps_per_rank", queue_pairs)
        depth = os.environ.get("NVSHMEM_QP_DEPTH", str(QUEUE_DEPTH)).strip()
        self._depth = require_count("NVSHMEM_QP_DEPTH", int(depth) if depth.isdecimal() else depth)

    def sizes(self, tokens: int, hidden: int, experts: int) -> Sizes:
        tokens, experts = require_count(MOST_TOKENS, tokens), require_count("num_experts", experts)
        check_even_experts(experts, self._ranks)
        if hidden not in COMPILED_HIDDEN:
            raise OperatorError(
                f"the hidden size is {hidden}, but the low-latency kernels are compiled for "
                f"{either(COMPILED_HIDDEN)}; pad the tokens to one of these"
            )
        depth = queue_depth_for(tokens)
        if depth > self._depth:
            raise OperatorError(
                f"{MOST_TOKENS} is {tokens}, which needs an NVSHMEM_QP_DEPTH of {depth}, but that "
                f"is {self._depth}; set it before the Buffer is made, or dispatch fewer tokens"
            )
        needed = low_latency_bytes(tokens, hidden, experts)
        check_buffer_size("num_rdma_bytes", self._rdma_bytes, needed)
        return Sizes(tokens, int(hidden), experts, self._ranks)

    def dispatch_sizes(self, x: torch.Tensor, ids: torch.Tensor, most: int, experts: int) -> Sizes:
        check_dense("x", x, torch.bfloat16, "tokens", "hidden")
        sizes = self.sizes(most, x.shape[1], experts)
        check_dense("topk_idx", ids, torch.int64, len(x), "top-k")
        check_ids(ids, sizes)
        rows = f"the {self._ranks} ranks times {MOST_TOKENS}"
        check_multiple(rows, self._ranks * sizes.tokens, 4, f"raise {MOST_TOKENS}")
        if self._queue_pairs < sizes.local_experts:
            raise OperatorError(
                f"the Buffer's num_qps_per_rank is {self._queue_pairs}, but each of a rank's "
                f"experts needs one; make the Buffer with num_qps_per_rank={sizes.local_experts}"
            )
        _check_no_expert_overflows(ids, sizes)
        return sizes

    def handle_sizes(self, handle: object) -> Sizes:
        src_info, layout_range, *numbers = unpacked(handle, 5, "low_latency_dispatch")
        sizes = self.sizes(*numbers)
        check_dense("handle[0]", src_info, torch.int32, *sizes.packed[:2])
        check_dense("handle[1]", layout_range, torch.int64, sizes.local_experts, self._ranks)
        return sizes


def check_ids(topk_idx: torch.Tensor, sizes: Sizes) -> None:
    tokens, top_k = topk_idx.shape
    check_at_most("the number of tokens", tokens, sizes.tokens, f"raise {MOST_TOKENS} on all ranks")
    check_at_most("top-k", top_k, MOST_LOW_LATENCY_TOP_K, "choose fewer experts for a token")
    ids = as_array(topk_idx)
    if (unknown := np.argwhere(ids >= sizes.experts)).size:
        token, k = unknown[0]
        raise OperatorError(
            f"topk_idx[{token}, {k}] is {ids[token, k]}, but the experts are 0 to "
            f"{sizes.experts - 1}; use -1 for no expert"
        )


def _check_no_expert_overflows(topk_idx: torch.Tensor, sizes: Sizes) -> None:
    """A token may name an expert twice, but each naming takes a row."""
    ids = as_array(topk_idx)
    counts = np.bincount(ids[ids >= 0], minlength=1)
    if counts.max() > sizes.tokens:
        raise OperatorError(
            f"topk_idx names expert {counts.argmax()} {counts.max()} times, but an expert has "
            f"room for {sizes.tokens} rows from a rank; name it at most once for each token"
        )


def check_ending(async_finish: bool, return_recv_hook: bool) -> None:
    if async_finish and return_recv_hook:
        raise OperatorError(
            "async_finish and return_recv_hook are both set, but a call ends with an event or "
            "with a hook; choose one"
        )
