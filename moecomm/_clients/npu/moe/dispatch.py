"""npu_moe_distribute_dispatch and npu_moe_distribute_dispatch_v2."""

from typing import Any

import numpy as np
import torch

from moecomm._clients.arguments import (
    FLOAT16S,
    TypeCode,
    check_choice,
    check_tensor,
    operator,
    refuse_unsupported,
)
from moecomm._clients.calls.lanes import Term
from moecomm._clients.chips import A2, A3, current_chip
from moecomm._clients.npu.moe.layer import Layer
from moecomm._clients.npu.moe.quant_modes import encoded
from moecomm._clients.npu.moe.receipts import counts_output, index_output
from moecomm._clients.tensors import as_array, as_tensor, partly_written, unwritten

_RUNNING_SUMS, _COUNTS = 0, 1


@operator
def npu_moe_distribute_dispatch(
    x: torch.Tensor,
    expert_ids: torch.Tensor,
    group_ep: str,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    scales: torch.Tensor | None = None,
    x_active_mask: torch.Tensor | None = None,
    expert_scales: torch.Tensor | None = None,
    group_tp: str = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    expert_shard_type: int = 0,
    shared_expert_num: int = 1,
    shared_expert_rank_num: int = 0,
    quant_mode: int = 0,
    global_bs: int = 0,
    expert_token_nums_type: int = 1,
) -> tuple[torch.Tensor | None, ...]:
    """As `npu_moe_distribute_dispatch_v2`, but the third output is expand_idx, (B * K,)."""
    return _dispatch("npu_moe_distribute_dispatch", **locals())


@operator
def npu_moe_distribute_dispatch_v2(
    x: torch.Tensor,
    expert_ids: torch.Tensor,
    group_ep: str,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    scales: torch.Tensor | None = None,
    x_active_mask: torch.Tensor | None = None,
    expert_scales: torch.Tensor | None = None,
    elastic_info: torch.Tensor | None = None,
    performance_info: torch.Tensor | None = None,
    group_tp: str = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    expert_shard_type: int = 0,
    shared_expert_num: int = 1,
    shared_expert_rank_num: int = 0,
    quant_mode: int = 0,
    global_bs: int = 0,
    expert_token_nums_type: int = 1,
    comm_alg: str = "",
    zero_expert_num: int = 0,
    copy_expert_num: int = 0,
    const_expert_num: int = 0,
    y_dtype: TypeCode | None = None,
    x_dtype: TypeCode | None = None,
    scales_dtype: TypeCode | None = None,
) -> tuple[torch.Tensor | None, ...]:
    """Sends each token to its experts. The rows that arrive are sorted by (expert, source, token).

    Returns expand_x, dynamic_scales, assist_info_for_combine, expert_token_nums, ep_recv_counts,
    tp_recv_counts and expand_scales. Whatever a device would not write is 0xFF bytes.
    """
    return _dispatch("npu_moe_distribute_dispatch_v2", **locals())


def _dispatch(
    operation: str,
    *,
    x: torch.Tensor,
    scales: torch.Tensor | None,
    expert_scales: torch.Tensor | None,
    quant_mode: int,
    expert_token_nums_type: int,
    y_dtype: TypeCode | None = None,
    x_dtype: TypeCode | None = None,
    scales_dtype: TypeCode | None = None,
    **common: Any,
) -> tuple[torch.Tensor | None, ...]:
    refuse_unsupported(x_dtype=x_dtype, scales_dtype=scales_dtype)
    check_choice("expert_token_nums_type", expert_token_nums_type, (_RUNNING_SUMS, _COUNTS))
    check_tensor("x", x, FLOAT16S, ("B", "H"))
    layer = Layer(x, is_combine=False, **common)
    codes, code_scales = encoded(layer, as_array(x), quant_mode, y_dtype, scales)
    sent = {"expand_x": codes}
    if code_scales is not None:
        sent["dynamic_scales"] = code_scales
    if expert_scales is not None or layer.is_hierarchy:
        check_tensor("expert_scales", expert_scales, [torch.float32], layer.ids.shape)
    if layer.is_hierarchy or (expert_scales is not None and current_chip() != A3):
        for_shared = (0, 0), (0, layer.spec.shared_experts)
        weights = np.pad(as_array(expert_scales), for_shared, constant_values=1)
        sent["expand_scales"] = weights.ravel()[layer.route.pairs]
    terms = layer.terms | {
        "quant_mode": Term(quant_mode),
        "y_dtype": Term(codes.dtype),
        "expert_scales": Term("None" if expert_scales is None else "given"),
    }

    finish = layer.routed.start_sending(operation, layer.route, [*sent.values()], terms=terms)
    arrays, origins, cells = finish()
    got = {name: partly_written(a, layer.capacity) for name, a in zip(sent, arrays, strict=True)}
    counts, blank = cells.sum(axis=1), unwritten([layer.capacity], torch.float32)
    return (
        got["expand_x"],
        got.get("dynamic_scales", blank.clone()),
        index_output(operation, layer, origins),
        as_tensor(counts if expert_token_nums_type == _COUNTS else np.cumsum(counts)),
        counts_output(layer, cells, has_weights=expert_scales is not None),
        unwritten([common["tp_world_size"]], torch.int32),
        got.get("expand_scales", blank if current_chip() == A2 else None),
    )
