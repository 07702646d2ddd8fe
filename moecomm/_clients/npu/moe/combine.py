"""npu_moe_distribute_combine and npu_moe_distribute_combine_v2."""

from typing import Any

import torch

from moecomm._arrays import Array
from moecomm._clients.arguments import (
    FLOAT16S,
    OperatorError,
    check_absent,
    check_chip,
    check_choice,
    check_tensor,
    operator,
)
from moecomm._clients.calls.lanes import Term
from moecomm._clients.chips import A2, A3, A5, current_chip
from moecomm._clients.npu.moe.layer import Layer, refused_by_hierarchy
from moecomm._clients.npu.moe.receipts import Receipt
from moecomm._clients.npu.moe.sums import ConstExperts, flat_sum, sum_by_server
from moecomm._clients.tensors import as_array, as_tensor
from moecomm._transport.routing import NO_EXPERT
from moecomm._transport.wire import Wire, wire_of

_FORMATS = {0: "none", 2: "int8", 3: "mxfp8-e5m2", 4: "mxfp8"}
_COMM_QUANT_MODES = {A2: (0,), A3: (0, 2), A5: tuple(_FORMATS)}
_HIERARCHY_COMM_QUANT_MODES = (0, 2)


@operator
def npu_moe_distribute_combine(
    expand_x: torch.Tensor,
    expert_ids: torch.Tensor,
    expand_idx: torch.Tensor,
    ep_send_counts: torch.Tensor,
    expert_scales: torch.Tensor,
    group_ep: str,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    tp_send_counts: torch.Tensor | None = None,
    x_active_mask: torch.Tensor | None = None,
    activation_scale: torch.Tensor | None = None,
    weight_scale: torch.Tensor | None = None,
    group_list: torch.Tensor | None = None,
    expand_scales: torch.Tensor | None = None,
    shared_expert_x: torch.Tensor | None = None,
    group_tp: str = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    expert_shard_type: int = 0,
    shared_expert_num: int = 1,
    shared_expert_rank_num: int = 0,
    global_bs: int = 0,
    out_dtype: int = 0,
    comm_quant_mode: int = 0,
    group_list_type: int = 0,
) -> torch.Tensor:
    """As `npu_moe_distribute_combine_v2`, for the outputs of `npu_moe_distribute_dispatch`."""
    given = dict(locals())
    when = ", since a device reserves it"
    reserved = "activation_scale", "weight_scale", "group_list"
    check_absent(when, **{name: given.pop(name) for name in reserved})
    for name in ("out_dtype", "group_list_type"):
        check_choice(name, given.pop(name), (0,), when)
    given["assist_info_for_combine"] = given.pop("expand_idx")
    return _combine("npu_moe_distribute_combine", **given)


@operator
def npu_moe_distribute_combine_v2(
    expand_x: torch.Tensor,
    expert_ids: torch.Tensor,
    assist_info_for_combine: torch.Tensor,
    ep_send_counts: torch.Tensor,
    expert_scales: torch.Tensor,
    group_ep: str,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    tp_send_counts: torch.Tensor | None = None,
    x_active_mask: torch.Tensor | None = None,
    expand_scales: torch.Tensor | None = None,
    shared_expert_x: torch.Tensor | None = None,
    elastic_info: torch.Tensor | None = None,
    ori_x: torch.Tensor | None = None,
    const_expert_alpha_1: torch.Tensor | None = None,
    const_expert_alpha_2: torch.Tensor | None = None,
    const_expert_v: torch.Tensor | None = None,
    performance_info: torch.Tensor | None = None,
    group_tp: str = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    expert_shard_type: int = 0,
    shared_expert_num: int = 1,
    shared_expert_rank_num: int = 0,
    global_bs: int = 0,
    comm_quant_mode: int = 0,
    comm_alg: str = "",
    zero_expert_num: int = 0,
    copy_expert_num: int = 0,
    const_expert_num: int = 0,
) -> torch.Tensor:
    """Returns (B, H): each token's weighted sum of its experts' rows, or 0xFF bytes if masked.

    The hierarchy algorithm takes its weights from `expand_scales`, and the others from
    `expert_scales`.
    """
    return _combine("npu_moe_distribute_combine_v2", **locals())


def _combine(
    operation: str,
    *,
    expand_x: torch.Tensor,
    assist_info_for_combine: torch.Tensor,
    ep_send_counts: torch.Tensor,
    expert_scales: torch.Tensor,
    tp_send_counts: torch.Tensor | None,
    expand_scales: torch.Tensor | None,
    shared_expert_x: torch.Tensor | None,
    comm_quant_mode: int,
    ori_x: torch.Tensor | None = None,
    const_expert_alpha_1: torch.Tensor | None = None,
    const_expert_alpha_2: torch.Tensor | None = None,
    const_expert_v: torch.Tensor | None = None,
    **common: Any,
) -> torch.Tensor:
    check_tensor("expand_x", expand_x, FLOAT16S, ("A", "H"))
    layer, dtype = Layer(expand_x, is_combine=True, **common), expand_x.dtype
    _check_per_row(layer, expand_x, expand_scales)
    check_tensor("expert_scales", expert_scales, [torch.float32], layer.ids.shape)
    if tp_send_counts is not None:  # dispatch's placeholder, which holds nothing
        check_tensor("tp_send_counts", tp_send_counts, [torch.int32])
    wire = _checked_wire(layer, comm_quant_mode)
    x, shared = _checked_ori_x(layer, ori_x, dtype), _checked_shared(layer, shared_expert_x, dtype)
    const_experts = _checked_const_experts(
        layer, dtype, alpha_1=const_expert_alpha_1, alpha_2=const_expert_alpha_2, v=const_expert_v
    )
    receipt = Receipt(operation, layer, assist_info_for_combine, ep_send_counts)
    terms = layer.terms | {"comm_quant_mode": Term(comm_quant_mode)}

    y = as_array(expand_x)[: receipt.cells.sum()]
    sent = [y, as_array(expand_scales)] if layer.is_hierarchy else [wire.pack(y)]
    returned = layer.routed.start_returning(
        operation, layer.route, sent, receipt.cells, origins=receipt.origins, terms=terms
    )()
    receipt.require_same_settings()
    receipt.require_same_places()
    if layer.is_hierarchy:
        out = sum_by_server(layer, returned[0], returned[1].reshape(layer.ids.shape), wire)
    else:
        rows, weights = wire.unpack(returned[0]), as_array(expert_scales)
        out = flat_sum(layer, rows, weights, x=x, const_experts=const_experts, shared=shared)
    out.view("uint8")[(layer.ids == NO_EXPERT).all(axis=1)] = 0xFF
    return as_tensor(out)


def _check_per_row(layer: Layer, expand_x: torch.Tensor, weights: torch.Tensor | None) -> None:
    given = {"expand_x": expand_x}
    if weights is not None or layer.is_hierarchy:
        check_tensor("expand_scales", weights, [torch.float32], ("A",))
        given["expand_scales"] = weights
    for name, tensor in given.items():
        if len(tensor) < layer.capacity:
            raise OperatorError(
                f"{name} has {len(tensor)} rows, but needs all {layer.capacity} that can reach "
                "this rank; keep the unwritten rows, and give both calls the same global_bs"
            )


def _checked_wire(layer: Layer, mode: int) -> Wire:
    chip = current_chip()
    modes = _HIERARCHY_COMM_QUANT_MODES if layer.is_hierarchy else _COMM_QUANT_MODES[chip]
    check_choice("comm_quant_mode", mode, modes, f" with {layer.algorithm} on {chip}")
    return wire_of(_FORMATS[mode], layer.spec.hidden, layer.spec.dtype, is_combine=True)


def _checked_ori_x(layer: Layer, x: torch.Tensor | None, dtype: torch.dtype) -> Array | None:
    is_needed = layer.experts.copy_expert_num or layer.experts.const_expert_num
    if x is None and not is_needed:
        return None
    if layer.is_hierarchy:
        raise refused_by_hierarchy("ori_x")
    when = " with copy or const experts" if is_needed else ""
    check_tensor("ori_x", x, [dtype], (len(layer.ids), layer.spec.hidden), when=when)
    return as_array(x)


def _checked_shared(layer: Layer, x: torch.Tensor | None, dtype: torch.dtype) -> Array | None:
    if x is None:
        return None
    check_chip("shared_expert_x", A3, A5)
    if layer.is_hierarchy:
        raise refused_by_hierarchy("shared_expert_x")
    if layer.spec.shared_ranks:
        check_absent(" when shared_expert_rank_num is not 0", shared_expert_x=x)
    check_tensor("shared_expert_x", x, [dtype])
    rows = x.flatten(0, 1) if x.ndim == 3 else x
    check_tensor("shared_expert_x", rows, [dtype], (len(layer.ids), layer.spec.hidden))
    return as_array(rows)


def _checked_const_experts(
    layer: Layer, dtype: torch.dtype, **fields: torch.Tensor | None
) -> ConstExperts | None:
    given = {f"const_expert_{field}": tensor for field, tensor in fields.items()}
    if not (count := layer.experts.const_expert_num):
        check_absent(" when const_expert_num is 0", **given)
        return None
    for name, tensor in given.items():
        check_tensor(name, tensor, [dtype], (count, layer.spec.hidden), when=" with const experts")
    return ConstExperts(**{field: as_array(tensor) for field, tensor in fields.items()})
