"""The queues that normal mode lays out in a buffer, and the handle that records their use."""

from typing import NamedTuple

import torch

from moecomm._clients.arguments import OperatorError
from moecomm._clients.calls.lanes import Term
from moecomm._clients.deepep.checks import check_buffer_size, check_dense, unpacked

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

    def check_dispatch_fits(self, row_bytes: int, top_k: int, scales: int) -> None:
        queue = 16 + self.tokens * (row_bytes + 4 + 12 * top_k + 4 * scales)
        needed = 4 * self.ranks**2 + self.per_rank * self.ranks * queue
        check_buffer_size("num_nvl_bytes", self.buffer_bytes, needed)

    def check_combine_fits(self, row_bytes: int, top_k: int) -> None:
        needed = self.per_rank * self.ranks * (8 + self.tokens * (row_bytes + 4 + 4 * top_k))
        check_buffer_size("num_nvl_bytes", self.buffer_bytes, needed)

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
