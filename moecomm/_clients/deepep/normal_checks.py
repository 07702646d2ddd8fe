"""What DeepEP's normal kernels take, on one node."""

from typing import NamedTuple

import numpy as np
import torch

from moecomm._clients.arguments import OperatorError, check_contiguous, check_tensor
from moecomm._clients.calls.lanes import Term
from moecomm._clients.deepep.checks import (
    check_at_most,
    check_dense,
    check_even_experts,
    check_multiple,
    check_room,
    unpacked,
)
from moecomm._clients.deepep.events import EventOverlap
from moecomm._clients.tensors import as_array
from moecomm._plan.libraries.deepep_sizes import (
    MOST_EXPERTS_A_RANK,
    MOST_NORMAL_TOP_K,
    MOST_ROW_BYTES,
)

_HINT = "the config's get_nvl_buffer_size_hint"
_SAME_CONFIG = "pass the same config on every rank of the group"


class Handle(NamedTuple):
    """Clients get it as a plain tuple. A rank's tokens are split evenly among the channels.

    Attributes:
        rank_prefix: [ranks, ranks], the rows that ranks 0 to i send to j.
        channel_prefix: [ranks, channels], the rows that channels 0 to j send to i.
        channel_starts: [ranks, channels], where channel j's rows begin among those from i.
        source_tokens: [rows], each row's token on its source.
        send_head: [tokens, ranks], a token's place in its channel's queue, or -1.
    """

    rank_prefix: torch.Tensor
    channel_prefix: torch.Tensor
    channel_starts: torch.Tensor
    source_tokens: torch.Tensor
    is_token_in_rank: torch.Tensor
    send_head: torch.Tensor


class Channels(NamedTuple):
    """The queues that a config lays out in a buffer, each of which holds `tokens`."""

    per_rank: int
    tokens: int
    ranks: int
    buffer_bytes: int

    @property
    def terms(self) -> dict[str, Term]:
        return {
            "num_sms": Term(2 * self.per_rank, _SAME_CONFIG),
            "num_max_nvl_chunked_recv_tokens": Term(self.tokens, _SAME_CONFIG),
        }

    def check_dispatch_room(self, row_bytes: int, top_k: int, scales: int) -> None:
        queue = 16 + self.tokens * (row_bytes + 4 + 12 * top_k + 4 * scales)
        needed = 4 * self.ranks**2 + self.per_rank * self.ranks * queue
        check_room("num_nvl_bytes", self.buffer_bytes, needed, _HINT)

    def check_combine_room(self, row_bytes: int, top_k: int) -> None:
        needed = self.per_rank * self.ranks * (8 + self.tokens * (row_bytes + 4 + 4 * top_k))
        check_room("num_nvl_bytes", self.buffer_bytes, needed, _HINT)

    def checked_handle(self, given: object) -> Handle:
        handle, ranks = Handle(*unpacked(given, len(Handle._fields), "dispatch")), self.ranks
        check_dense("handle[0]", handle.rank_prefix, torch.int32, ranks, ranks)
        check_dense("handle[1]", handle.channel_prefix, torch.int32, ranks, "channels")
        check_dense("handle[3]", handle.source_tokens, torch.int32, "rows")
        check_dense("handle[4]", handle.is_token_in_rank, torch.bool, "tokens", ranks)
        check_dense("handle[5]", handle.send_head, torch.int32, "tokens", ranks)
        if (made_with := handle.channel_prefix.shape[1]) != self.per_rank:
            raise OperatorError(
                f"the config has {2 * self.per_rank} SMs, but the handle's dispatch had "
                f"{2 * made_with}; use one number of SMs for a dispatch and all uses of its handle"
            )
        return handle


def check_allocation(
    previous_event: EventOverlap | None, async_finish: bool, allocate_on_comm_stream: bool
) -> None:
    has_event = getattr(previous_event, "event", None) is not None
    if allocate_on_comm_stream and not (has_event and async_finish):
        raise OperatorError(
            "allocate_on_comm_stream is set, but needs async_finish and a previous_event that "
            "holds an event; pass async_finish=True and previous_event=Buffer.capture()"
        )


def checked_rows(given: object) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Dispatch's tokens, which it moves as bytes whatever their dtype, and any scales."""
    pair = given if isinstance(given, tuple) else (given, None)
    if len(pair) != 2 or not isinstance(pair[0], torch.Tensor):
        raise OperatorError("x must be a tensor, or a tuple of a tensor and its scales")
    x, scales = pair
    check_tensor("x", x, [x.dtype], ("tokens", "hidden"))
    check_contiguous("x", x)
    name, size = "the size of a token in bytes", x.shape[1] * x.element_size()
    check_multiple(name, size, 32, "pad the tokens")
    check_at_most(name, size, MOST_ROW_BYTES, "dispatch FP8, or each token in parts")
    if scales is not None:
        check_at_most("the size of x's elements", x.element_size(), 1, "pass scales only with FP8")
        check_tensor("x's scales", scales, [torch.float32, torch.int32], (len(x), "scales"))
    return x, scales


def check_layout(
    tokens: int, ranks: int, per_rank: torch.Tensor, in_rank: torch.Tensor, per_expert: torch.Tensor
) -> None:
    check_dense("num_tokens_per_rank", per_rank, torch.int32, ranks)
    check_dense("is_token_in_rank", in_rank, torch.bool, tokens, ranks)
    check_dense("num_tokens_per_expert", per_expert, torch.int32, "experts")
    check_even_experts(len(per_expert), ranks)
    local_experts = len(per_expert) // ranks
    check_at_most("the number of experts a rank", local_experts, MOST_EXPERTS_A_RANK, "add ranks")
    told, marked = as_array(per_rank), np.count_nonzero(as_array(in_rank), axis=0)
    if (wrong := np.flatnonzero(told != marked)).size:
        rank = wrong[0]
        raise OperatorError(
            f"num_tokens_per_rank[{rank}] is {told[rank]}, but is_token_in_rank marks "
            f"{marked[rank]} tokens for that rank; take both from one get_dispatch_layout"
        )


def check_choices(tokens: int, ids: torch.Tensor | None, weights: torch.Tensor | None) -> None:
    if (ids is None) != (weights is None):
        raise OperatorError("only one of topk_idx and topk_weights is given; pass both or neither")
    if ids is not None:
        check_dense("topk_idx", ids, torch.int64, tokens, "top-k")
        check_weights(weights, *ids.shape)


def check_weights(weights: torch.Tensor, *shape: int | str) -> None:
    check_dense("topk_weights", weights, torch.float32, *shape)
    check_at_most("top-k", weights.shape[1], MOST_NORMAL_TOP_K, "choose fewer experts for a token")


def checked_biases(given: object, tokens: int, hidden: int) -> list[torch.Tensor]:
    pair = given if isinstance(given, tuple) else (given, None)
    if len(pair) != 2:
        raise OperatorError(f"bias has {len(pair)} items, but must be a tensor or a tuple of two")
    biases = [bias for bias in pair if bias is not None]
    for bias in biases:
        check_dense("bias", bias, torch.bfloat16, tokens, hidden)
    return biases


def check_row_count(rows: int, expected: int, verb: str) -> None:
    if rows != expected:
        raise OperatorError(
            f"x has {rows} rows, but the handle's dispatch {verb} {expected}; pass a row for each"
        )
