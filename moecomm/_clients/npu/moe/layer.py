"""The arguments that dispatch and combine both take, checked as a device checks them."""

from typing import NamedTuple

import numpy as np
import torch

from moecomm._arrays import Array, Ints
from moecomm._clients.arguments import (
    OperatorError,
    check_chip,
    check_choice,
    check_range,
    check_tensor,
    either,
    refuse_unsupported,
    unsupported,
)
from moecomm._clients.calls.lanes import Term
from moecomm._clients.calls.routed import Routed
from moecomm._clients.chips import A2, A3, A5, current_chip
from moecomm._clients.npu.communicators import checked_lane
from moecomm._clients.npu.moe import limits
from moecomm._clients.tensors import as_array
from moecomm._errors import require_count
from moecomm._plan.libraries.ascend import MOST_SLOTS
from moecomm._transport.routing import NO_EXPERT, first_repeat
from moecomm._transport.spec import ExchangeSpec

_MOST_SHARED_EXPERTS = 4
_MOST_IDS = 2**31 - 2
_EQUAL_BATCHES = (
    "pass the same global_bs on every rank. If their numbers of tokens differ, it must be the "
    "largest of them times ep_world_size, and not 0"
)


class Experts(NamedTuple):
    """How many there are of each kind, in the order of their ids, and under torch_npu's names."""

    moe_expert_num: int
    zero_expert_num: int
    copy_expert_num: int
    const_expert_num: int


class Layer:
    """One call's view of an MoE layer. `rows` is its x or expand_x.

    Attributes:
        ids: [tokens, top_k], with -1 for each pair that the mask leaves out.
        slots: How many experts this rank holds.
        capacity: The most rows that can reach this rank, which torch_npu calls A.
        settings: What a combine must have in common with its dispatch.
        terms: What all ranks of one call must agree on.
    """

    def __init__(
        self,
        rows: torch.Tensor,
        *,
        is_combine: bool,
        expert_ids: torch.Tensor,
        x_active_mask: torch.Tensor | None,
        group_ep: str,
        ep_world_size: int,
        ep_rank_id: int,
        moe_expert_num: int,
        group_tp: str,
        tp_world_size: int,
        tp_rank_id: int,
        expert_shard_type: int,
        shared_expert_num: int,
        shared_expert_rank_num: int,
        global_bs: int,
        comm_alg: str = "",
        zero_expert_num: int = 0,
        copy_expert_num: int = 0,
        const_expert_num: int = 0,
        elastic_info: torch.Tensor | None = None,
        performance_info: torch.Tensor | None = None,
    ) -> None:
        refuse_unsupported(elastic_info=elastic_info, performance_info=performance_info)
        _check_no_tensor_parallelism(group_tp, tp_world_size, tp_rank_id)
        check_choice("expert_shard_type", expert_shard_type, (0,))
        self.algorithm = limits.chosen_algorithm(comm_alg, is_combine=is_combine)
        self.is_hierarchy = self.algorithm == limits.HIERARCHY
        self.lane = lane = checked_lane(group_ep, "ep_world_size", ep_world_size)
        check_choice("ep_rank_id", ep_rank_id, (lane.id,), ", this rank's number in the group")

        check_tensor(
            "expert_ids", expert_ids, [torch.int32], ("B" if is_combine else len(rows), "K")
        )
        tokens, top_k = expert_ids.shape
        shared, shared_ranks = _shared(shared_expert_num, shared_expert_rank_num, lane.size)
        given = Experts(moe_expert_num, zero_expert_num, copy_expert_num, const_expert_num)
        self.experts = experts = _checked_experts(given, lane.size - shared_ranks)
        mask = _pair_mask(x_active_mask, tokens, top_k)
        if self.is_hierarchy:
            _check_hierarchy(experts, shared_ranks, x_active_mask)
        self.spec = spec = ExchangeSpec(
            num_experts=experts.moe_expert_num,
            hidden=rows.shape[1],
            top_k=top_k,
            max_tokens=_most_tokens(global_bs, tokens, lane.size, x_active_mask is not None),
            dtype=as_array(rows[:0]).dtype,
            protocol=limits.protocol_of(self.algorithm),
            rounding="rint",
            shared_experts=shared,
            shared_ranks=shared_ranks,
            # No special expert is sent, so a few ids stand in for what may be billions.
            zero_experts=min(sum(experts) - experts.moe_expert_num, top_k),
        )
        limits.check_sizes_and_window(spec, lane.size)
        self.ids = _checked_ids(as_array(expert_ids), mask, sum(experts))
        self.routed = Routed(lane, spec)
        self.route = self.routed.route(np.minimum(self.ids, spec.num_experts))
        self.slots, self.capacity = _slots_and_capacity(spec, lane.id, lane.size)

        self.settings: dict[str, object] = {
            **experts._asdict(),
            "shared_expert_rank_num": shared_ranks,
            "shared_expert_num": shared,
            "hidden size": spec.hidden,
            "top-k": top_k,
        }
        self.terms = {name: Term(value) for name, value in self.settings.items()} | {
            "global_bs": Term(global_bs or f"0 and {tokens} tokens", _EQUAL_BATCHES),
            "comm_alg": Term(self.algorithm),
            "dtype": Term(spec.dtype),
        }
        self.settings["global_bs"] = spec.max_tokens * lane.size
        self.settings["comm_alg"] = limits.HIERARCHY if self.is_hierarchy else "fullmesh"


def _check_no_tensor_parallelism(group: str, size: int, rank: int) -> None:
    """Without it a device never opens `group_tp`, for which vllm-ascend passes the EP group."""
    if size not in (0, 1):
        raise unsupported(f"tp_world_size={size!r}", "pass 0 or 1, as current releases demand")
    check_choice("tp_rank_id", rank, (0,), " without tensor parallelism")
    if not isinstance(group, str):
        raise OperatorError(f"group_tp is {group!r}, but must be a string; leave it out")


def _shared(experts: int, ranks: int, size: int) -> tuple[int, int]:
    """The default of one shared expert on no rank means none."""
    check_range("shared_expert_num", experts, 0, _MOST_SHARED_EXPERTS)
    check_range("shared_expert_rank_num", ranks, 0, size - 1)
    if not ranks:
        check_choice("shared_expert_num", experts, (0, 1), " when shared_expert_rank_num is 0")
        return 0, 0
    check_chip("shared_expert_rank_num", A3, A5)
    if not experts or ranks % experts:
        raise OperatorError(
            f"shared_expert_rank_num is {ranks}, but must be a multiple of shared_expert_num, "
            f"which is {experts}; give each shared expert equally many ranks"
        )
    return experts, ranks


def _checked_experts(given: Experts, routed_ranks: int) -> Experts:
    experts = Experts(*(require_count(*each, least=0) for each in given._asdict().items()))
    check_range("moe_expert_num", experts.moe_expert_num, 1, MOST_SLOTS)
    check_range("the number of routed and special experts", sum(experts), 1, _MOST_IDS)
    if experts.const_expert_num:
        check_chip("const_expert_num", A3, A5)
    if experts.moe_expert_num % routed_ranks:
        raise OperatorError(
            f"moe_expert_num is {experts.moe_expert_num}, but each of the {routed_ranks} ranks "
            f"for routed experts must hold equally many; use a multiple of {routed_ranks}"
        )
    return experts


def _check_hierarchy(experts: Experts, shared_ranks: int, mask: torch.Tensor | None) -> None:
    used = [name for name, count in experts._asdict().items() if count][1:]
    if shared_ranks:
        used.append("shared_expert_rank_num")
    if mask is not None and (mask.ndim == 2 or current_chip() == A2):
        used.append(f"a {mask.ndim}-D x_active_mask")
    if used:
        raise refused_by_hierarchy(either(used))


def refused_by_hierarchy(what: str) -> OperatorError:
    return OperatorError(
        f"the hierarchy algorithm of {current_chip()} does not support {what}; "
        "leave that out, or choose another comm_alg"
    )


def _pair_mask(mask: torch.Tensor | None, tokens: int, top_k: int) -> Array:
    if mask is None:
        return np.ones((tokens, top_k), bool)
    check_tensor("x_active_mask", mask, [torch.bool], (tokens,), (tokens, top_k))
    active = as_array(mask)
    if active.ndim == 2:
        return active
    if (late := np.flatnonzero(active[1:] > active[:-1])).size:
        raise OperatorError(
            f"x_active_mask is true for token {late[0] + 1} after a false, but a device only "
            "counts the true values of a 1-D mask; put them first, or pass a 2-D mask"
        )
    return np.broadcast_to(active[:, None], (tokens, top_k))


def _most_tokens(global_bs: int, tokens: int, size: int, is_masked: bool) -> int:
    if not tokens:
        raise OperatorError(
            "there are 0 tokens, but a device takes at least 1; "
            "give an idle rank padding tokens, and mask them with x_active_mask"
        )
    most, leftover = divmod(require_count("global_bs", global_bs, least=0) or tokens * size, size)
    if leftover or most < tokens:
        raise OperatorError(
            f"global_bs is {global_bs}, but must be 0, or a multiple of ep_world_size that is at "
            f"least {tokens * size}; pass the most tokens on any rank times {size}"
        )
    if is_masked and most > tokens:
        raise OperatorError(
            f"global_bs is {global_bs}, but with x_active_mask it must be 0 or {tokens * size}; "
            "pad all ranks to one number of tokens, or leave the mask out"
        )
    return most


def _checked_ids(given: Array, mask: Array, id_count: int) -> Ints:
    """A device reads no id that the mask leaves out, and checks none of the others."""
    if (outside := np.argwhere(mask & ((given < 0) | (given >= id_count)))).size:
        token, k = outside[0]
        raise OperatorError(
            f"expert_ids[{token}, {k}] is {given[token, k]}, but the ids are 0 to {id_count - 1}; "
            "leave a pair out with x_active_mask"
        )
    ids = np.where(mask, given, NO_EXPERT).astype(np.int64)
    if repeat := first_repeat(ids):
        token, expert = repeat
        raise OperatorError(
            f"expert_ids[{token}] names expert {expert} twice, but a token's experts "
            "must differ; leave a pair out with x_active_mask"
        )
    return ids


def _slots_and_capacity(spec: ExchangeSpec, rank: int, size: int) -> tuple[int, int]:
    if rank < spec.shared_ranks:
        copies = spec.shared_ranks // spec.shared_experts
        return 1, spec.max_tokens * -(-size // copies)
    slots = spec.num_experts // (size - spec.shared_ranks)
    return slots, spec.max_tokens * size * min(slots, spec.top_k)
