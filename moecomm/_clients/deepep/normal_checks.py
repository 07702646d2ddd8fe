"""What DeepEP's normal kernels take, on one node."""

import numpy as np
import torch

from moecomm._clients.arguments import OperatorError, check_contiguous, check_tensor
from moecomm._clients.deepep.checks import (
    check_at_most,
    check_dense,
    check_even_experts,
    check_multiple,
)
from moecomm._clients.deepep.events import EventOverlap
from moecomm._clients.tensors import as_array
from moecomm._plan.libraries.deepep_sizes import (
    MOST_EXPERTS_A_RANK,
    MOST_NORMAL_TOP_K,
    MOST_ROW_BYTES,
)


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
