"""`deep_ep.Buffer`, with the arguments and results of DeepEP's."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from moecomm._arrays import Bytes
from moecomm._clients.arguments import (
    OperatorError,
    check_absent,
    operator,
    unsupported,
)
from moecomm._clients.calls.lanes import Lane, Term
from moecomm._clients.deepep import low_latency, low_latency_checks, normal, normal_checks
from moecomm._clients.deepep.channels import Channels, Handle
from moecomm._clients.deepep.checks import (
    check_at_most,
    check_buffer_size,
    check_dense,
    check_even_experts,
    check_memory_is_not_filled,
    check_multiple,
)
from moecomm._clients.deepep.config import (
    Config,
    channels_and_tokens,
    check_even_sms,
    recommended_configs,
)
from moecomm._clients.deepep.events import CommStream, EventHandle, EventOverlap
from moecomm._clients.deepep.group_checks import check_buffer, check_normal_ranks, check_one_node
from moecomm._clients.deepep.halves import Halves
from moecomm._clients.deepep.low_latency import COMBINE, DISPATCH
from moecomm._clients.device.groups import lane_of
from moecomm._clients.device.streams import Stream
from moecomm._clients.misuse import with_client_line
from moecomm._clients.tensors import as_array, unwritten
from moecomm._errors import require_count
from moecomm._plan.libraries.deepep_sizes import (
    DEFAULT_SMS,
    low_latency_bytes,
    low_latency_hint,
)

Hook = Callable[[], None]
_buffers_made = itertools.count()


class Buffer:
    """Making one is collective. Its sizes are checked as on a device, but no such memory is taken.

    `allow_nvlink_for_low_latency_mode` and `allow_mnnvl` choose links, and change no result.
    """

    num_sms: int = DEFAULT_SMS

    @operator
    def __init__(
        self,
        group: Any,
        num_nvl_bytes: int = 0,
        num_rdma_bytes: int = 0,
        low_latency_mode: bool = False,
        num_qps_per_rank: int = 24,
        allow_nvlink_for_low_latency_mode: bool = True,
        allow_mnnvl: bool = False,
        explicitly_destroy: bool = False,
        enable_shrink: bool = False,
        comm: object = None,
    ) -> None:
        if comm is not None:
            raise unsupported("comm", "pass a group of torch.distributed")
        if enable_shrink:
            raise unsupported("enable_shrink", "leave it False")
        if group is None:
            raise OperatorError(
                "group is None; pass a group, such as torch.distributed.group.WORLD"
            )
        founding = lane_of(group, "deep_ep")
        self.group, self.rank, self.group_size = group, founding.id, founding.size
        self.num_nvl_bytes = require_count("num_nvl_bytes", num_nvl_bytes, least=0)
        self.num_rdma_bytes = require_count("num_rdma_bytes", num_rdma_bytes, least=0)
        self.low_latency_mode = low_latency_mode
        self.explicitly_destroy = explicitly_destroy
        self.enable_shrink = enable_shrink
        check_buffer(self.group_size, self.num_nvl_bytes, self.num_rdma_bytes, low_latency_mode)
        self._limits = None
        if low_latency_mode:
            self._limits = low_latency_checks.Limits(
                self.group_size, self.num_rdma_bytes, num_qps_per_rank
            )
        terms = {
            "low_latency_mode": Term(bool(low_latency_mode)),
            "num_rdma_bytes": Term(self.num_rdma_bytes),
        }
        # Ranks may have made different numbers of buffers, so the first one's number names this.
        number, *_ = founding.start("Buffer", [next(_buffers_made)] * self.group_size, terms)()
        self._live_lane: Lane | None = lane_of(group, f"deep_ep {number}")
        self._stream = CommStream()
        self._halves = Halves(founding.members[self.rank])
        self._memories: dict[bool, Bytes] = {}

    @operator
    def destroy(self) -> None:
        if not self.explicitly_destroy:
            raise OperatorError("the Buffer was made without explicitly_destroy; pass it as True")
        self._stream.drain()
        self._lane.start("destroy")()
        self._live_lane = None

    @staticmethod
    def is_sm90_compiled() -> bool:
        return True

    @staticmethod
    @operator
    def set_num_sms(new_num_sms: int) -> None:
        check_even_sms(require_count("new_num_sms", new_num_sms, least=0))
        Buffer.num_sms = new_num_sms

    @staticmethod
    def capture() -> EventOverlap:
        return EventOverlap(EventHandle())

    @staticmethod
    @operator
    def get_low_latency_rdma_size_hint(
        num_max_dispatch_tokens_per_rank: int, hidden: int, num_ranks: int, num_experts: int
    ) -> int:
        require_count("num_ranks", num_ranks)  # on which the size does not depend
        return low_latency_hint(
            require_count(
                low_latency_checks.MOST_TOKENS, num_max_dispatch_tokens_per_rank, least=0
            ),
            require_count("hidden", hidden),
            require_count("num_experts", num_experts),
        )

    @staticmethod
    @operator
    def get_dispatch_config(num_ranks: int) -> Config:
        return recommended_configs(Buffer.num_sms, num_ranks)[0]

    @staticmethod
    @operator
    def get_combine_config(num_ranks: int) -> Config:
        return recommended_configs(Buffer.num_sms, num_ranks)[1]

    def get_comm_stream(self) -> Stream:
        return self._stream.for_clients

    @operator
    def get_local_buffer_tensor(
        self,
        dtype: torch.dtype,
        size: torch.Size | None = None,
        offset: int = 0,
        use_rdma_buffer: bool = False,
    ) -> torch.Tensor:
        """Memory of the buffer's size, from `offset` bytes on. The calls do not use it."""
        is_rdma = bool(use_rdma_buffer)
        name = "num_rdma_bytes" if is_rdma else "num_nvl_bytes"
        total, offset = getattr(self, name), require_count("offset", offset, least=0)
        check_multiple("offset", offset, dtype.itemsize, "give it in bytes")
        count = max(total - offset, 0) // dtype.itemsize if size is None else size.numel()
        end = offset + count * dtype.itemsize
        check_at_most("the end of the tensor", end, total, f"raise the Buffer's {name}")
        if is_rdma not in self._memories:
            self._memories[is_rdma] = np.zeros(total, np.uint8)  # whose pages come when touched
        if not count:
            return unwritten(size or (0,), dtype)
        return torch.from_numpy(self._memories[is_rdma][offset:end]).view(dtype).view(size or -1)

    @operator
    def get_dispatch_layout(
        self,
        topk_idx: torch.Tensor,
        num_experts: int,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[torch.Tensor, None, torch.Tensor, torch.Tensor, EventOverlap]:
        check_one_node(self.group_size)
        normal_checks.check_allocation(previous_event, async_finish, allocate_on_comm_stream)
        check_dense("topk_idx", topk_idx, torch.int64, "tokens", "top-k")
        check_even_experts(require_count("num_experts", num_experts), self.group_size)
        self._stream.drain(previous_event)
        outputs, finish = normal.start_layout(topk_idx, num_experts, self._lane.size)
        per_rank, per_expert, in_rank = outputs
        return per_rank, None, per_expert, in_rank, self._stream.launch(finish, async_finish)

    @operator
    def dispatch(
        self,
        x: torch.Tensor | tuple[torch.Tensor, torch.Tensor],
        handle: tuple[Any, ...] | None = None,
        num_tokens_per_rank: torch.Tensor | None = None,
        num_tokens_per_rdma_rank: torch.Tensor | None = None,
        is_token_in_rank: torch.Tensor | None = None,
        num_tokens_per_expert: torch.Tensor | None = None,
        topk_idx: torch.Tensor | None = None,
        topk_weights: torch.Tensor | None = None,
        expert_alignment: int = 1,
        num_worst_tokens: int = 0,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Any, ...]:
        """With a handle, that gives the layout, and only the rows and the event are returned."""
        normal_checks.check_allocation(previous_event, async_finish, allocate_on_comm_stream)
        channels = self._begin_normal("dispatch", config, self.get_dispatch_config, previous_event)
        check_absent(" on one node", num_tokens_per_rdma_rank=num_tokens_per_rdma_rank)
        sent = normal.Payload(*normal_checks.checked_rows(x), topk_idx, topk_weights)
        tokens = len(sent.x)
        if handle is not None:
            check_absent(" with a handle", topk_idx=topk_idx, topk_weights=topk_weights)
        normal_checks.check_choices(tokens, topk_idx, topk_weights)
        channels.check_dispatch_fits(sent.row_bytes, sent.top_k, sent.scale_count)
        if handle is None:
            layout = num_tokens_per_rank, is_token_in_rank, num_tokens_per_expert
            normal_checks.check_layout(tokens, self.group_size, *layout)
            if require_count("num_worst_tokens", num_worst_tokens, least=0) and topk_idx is None:
                raise OperatorError(
                    f"num_worst_tokens is {num_worst_tokens}, but only ids can mark the spare "
                    "rows; pass topk_idx and topk_weights too"
                )
            got, counts, made, finish = normal.start_dispatch(
                self._lane,
                channels,
                sent,
                is_token_in_rank,
                num_tokens_per_expert,
                alignment=require_count("expert_alignment", expert_alignment),
                worst_rows=num_worst_tokens,
            )
            details: tuple[Any, ...] = got.ids, got.weights, counts, tuple(made)
        else:
            cached = self._finished_handle("dispatch", channels, handle)
            normal_checks.check_row_count(tokens, len(cached.is_token_in_rank), "sent")
            got, finish = normal.start_cached_dispatch(self._lane, channels, sent, cached)
            details = (None,) * 4
        rows = got.x if got.scales is None else (got.x, got.scales)
        return rows, *details, self._stream.launch(finish, async_finish)

    @operator
    def combine(
        self,
        x: torch.Tensor,
        handle: tuple[Any, ...],
        topk_weights: torch.Tensor | None = None,
        bias: torch.Tensor | tuple[torch.Tensor, torch.Tensor] | None = None,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[torch.Tensor, torch.Tensor | None, EventOverlap]:
        """`topk_weights` weighs nothing: it is summed like `x`."""
        normal_checks.check_allocation(previous_event, async_finish, allocate_on_comm_stream)
        channels = self._begin_normal("combine", config, self.get_combine_config, previous_event)
        cached = self._finished_handle("combine", channels, handle)
        check_dense("x", x, torch.bfloat16, "rows", "hidden")
        rows, hidden = x.shape
        normal_checks.check_row_count(rows, len(cached.source_tokens), "returned")
        check_multiple("the hidden size", hidden, 8, "pad the rows")
        if topk_weights is not None:
            normal_checks.check_weights(topk_weights, rows, "top-k")
        biases = normal_checks.checked_biases(bias, len(cached.send_head), hidden)
        channels.check_combine_fits(
            2 * hidden, 0 if topk_weights is None else topk_weights.shape[1]
        )
        out, weights, finish = normal.start_combine(
            self._lane, channels, x, topk_weights, biases, cached
        )
        return out, weights, self._stream.launch(finish, async_finish)

    @operator
    def internode_dispatch(self, *arguments: object, **keywords: object) -> None:
        raise unsupported("normal mode on several nodes", "call dispatch, on one node")

    @operator
    def internode_combine(self, *arguments: object, **keywords: object) -> None:
        raise unsupported("normal mode on several nodes", "call combine, on one node")

    @operator
    def clean_low_latency_buffer(
        self, num_max_dispatch_tokens_per_rank: int, hidden: int, num_experts: int
    ) -> None:
        """Only the signals are cleaned, so only `num_experts` decides what it needs."""
        self._low_latency_limits()
        require_count(low_latency_checks.MOST_TOKENS, num_max_dispatch_tokens_per_rank, least=0)
        require_count("hidden", hidden)
        signals = low_latency_bytes(0, hidden, require_count("num_experts", num_experts))
        check_buffer_size("num_rdma_bytes", self.num_rdma_bytes, signals)
        self._halves.clean()
        self._lane.start("clean_low_latency_buffer", terms={"num_experts": Term(num_experts)})()

    @operator
    def low_latency_dispatch(
        self,
        x: torch.Tensor,
        topk_idx: torch.Tensor,
        num_max_dispatch_tokens_per_rank: int,
        num_experts: int,
        cumulative_local_expert_recv_stats: torch.Tensor | None = None,
        dispatch_wait_recv_cost_stats: torch.Tensor | None = None,
        use_fp8: bool = True,
        round_scale: bool = False,
        use_ue8m0: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
    ) -> tuple[Any, torch.Tensor, tuple[Any, ...], EventOverlap, Hook | None]:
        limits = self._begin_low_latency(async_finish, return_recv_hook)
        sizes = limits.dispatch_sizes(x, topk_idx, num_max_dispatch_tokens_per_rank, num_experts)
        totals, waits = cumulative_local_expert_recv_stats, dispatch_wait_recv_cost_stats
        if totals is not None:
            name = "cumulative_local_expert_recv_stats"
            check_dense(name, totals, torch.int32, sizes.local_experts)
        if waits is not None:
            check_dense("dispatch_wait_recv_cost_stats", waits, torch.int64, sizes.ranks)
        if use_ue8m0 and not round_scale:
            raise OperatorError(
                "use_ue8m0 is set, but such scales are powers of two; set round_scale too"
            )
        half = self._halves.take(DISPATCH)
        packed, finish = low_latency.start_dispatch(
            self._lane,
            sizes,
            x,
            topk_idx,
            use_fp8=use_fp8,
            round_scale=round_scale,
            use_ue8m0=use_ue8m0,
            totals=totals,
            waits=waits,
        )
        handle = packed.src_info, packed.layout_range, sizes.tokens, sizes.hidden, sizes.experts
        ending = self._end_low_latency(DISPATCH, half, finish, async_finish, return_recv_hook)
        return (packed.x, packed.scales) if use_fp8 else packed.x, packed.count, handle, *ending

    @operator
    def low_latency_combine(
        self,
        x: torch.Tensor,
        topk_idx: torch.Tensor,
        topk_weights: torch.Tensor,
        handle: tuple[Any, ...],
        use_logfmt: bool = False,
        zero_copy: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        out: torch.Tensor | None = None,
        combine_wait_recv_cost_stats: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, EventOverlap, Hook | None]:
        if use_logfmt:
            raise unsupported("use_logfmt", "leave it False")
        sizes = self._begin_low_latency(async_finish, return_recv_hook).handle_sizes(handle)
        check_dense("x", x, torch.bfloat16, *sizes.packed)
        check_dense("topk_idx", topk_idx, torch.int64, "tokens", "top-k")
        low_latency_checks.check_ids(topk_idx, sizes)
        check_dense("topk_weights", topk_weights, torch.float32, *topk_idx.shape)
        if (waits := combine_wait_recv_cost_stats) is not None:
            check_dense("combine_wait_recv_cost_stats", waits, torch.int64, sizes.ranks)
        if out is None:
            out = unwritten((len(topk_idx), sizes.hidden), torch.bfloat16)
        check_dense("out", out, torch.bfloat16, len(topk_idx), sizes.hidden)
        src_info, layout_range, *_ = handle
        self._require_finished(COMBINE, layout_range)
        rows = self._halves.filled_send_rows(sizes.packed) if zero_copy else x
        half = self._halves.take(COMBINE)
        finish = low_latency.start_combine(
            self._lane,
            sizes,
            rows,
            topk_idx,
            topk_weights,
            src_info=src_info,
            layout_range=layout_range,
            out=out,
            waits=waits,
        )
        return out, *self._end_low_latency(COMBINE, half, finish, async_finish, return_recv_hook)

    @operator
    def get_next_low_latency_combine_buffer(self, handle: object) -> torch.Tensor:
        return self._halves.next_send_rows(self._low_latency_limits().handle_sizes(handle).packed)

    @operator
    def low_latency_update_mask_buffer(self, rank_to_mask: int, mask: bool = False) -> None:
        raise _no_masks()

    @operator
    def low_latency_query_mask_buffer(self, mask_status: torch.Tensor) -> None:
        raise _no_masks()

    @operator
    def low_latency_clean_mask_buffer(self) -> None:
        raise _no_masks()

    @property
    def _lane(self) -> Lane:
        if self._live_lane is None:
            raise OperatorError("the Buffer has been destroyed; make a new one")
        return self._live_lane

    def _begin_normal(
        self,
        operation: str,
        config: Config | None,
        recommended: Callable[[int], Config],
        previous_event: EventOverlap | None,
    ) -> Channels:
        check_memory_is_not_filled()
        check_normal_ranks(self._lane.size)
        queues = channels_and_tokens(recommended(self.group_size) if config is None else config)
        self._stream.drain(previous_event)
        self._halves.note_normal_call(operation)
        return Channels(*queues, self.group_size, self.num_nvl_bytes)

    def _finished_handle(self, operation: str, channels: Channels, handle: object) -> Handle:
        cached = channels.checked_handle(handle)
        self._require_finished(operation, cached.rank_prefix)
        return cached

    def _require_finished(self, operation: str, counts: torch.Tensor) -> None:
        if (as_array(counts) < 0).any():
            raise self._halves.finding(
                f"{with_client_line(operation)} with the handle of a dispatch that has not ended",
                "call that dispatch's hook, or wait for its event, first",
            )

    def _low_latency_limits(self) -> low_latency_checks.Limits:
        if self._limits is None:
            raise OperatorError("the Buffer was made without low_latency_mode; pass it as True")
        return self._limits

    def _begin_low_latency(self, async_finish: bool, has_hook: bool) -> low_latency_checks.Limits:
        """A call with a hook runs on the client's stream, and so waits for no earlier call."""
        check_memory_is_not_filled()
        low_latency_checks.check_ending(async_finish, has_hook)
        if not has_hook:
            self._stream.drain()
        return self._low_latency_limits()

    def _end_low_latency(
        self, operation: str, half: int, finish: Hook, async_finish: bool, has_hook: bool
    ) -> tuple[EventOverlap, Hook | None]:
        if has_hook:
            return EventOverlap(), self._halves.hook(half, operation, finish)
        return self._stream.launch(finish, async_finish), None


def _no_masks() -> OperatorError:
    return unsupported("masking ranks, which needs enable_shrink,", "leave the call out")
