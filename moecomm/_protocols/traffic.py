"""What a protocol sends, counted without running it. The tests hold this to real runs' bytes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from moecomm._arrays import Ints, block_sizes, distinct
from moecomm._transport.blocks import BLOCK_BYTES, CELL_BYTES, blocks_a_row
from moecomm._transport.labels import label_type
from moecomm._transport.mailbox import INDEX
from moecomm._transport.routing import Slots, sent_ids
from moecomm._transport.spec import ExchangeSpec
from moecomm._transport.wire import combine_wire, dispatch_wire


@dataclass(frozen=True, eq=False)
class Hops:
    """One round. A hop is [ranks, ranks] bytes from row to column, and waits for the one before.

    Attributes:
        rows: [ranks, ranks], the (token, expert) pairs of each rank whose expert is on each rank.
        merged_rows: The rows that they travel as, if a token goes to a rank only once.
        relayed_by_rank: Counts the same round with relays that pass a token to a rank only once.
    """

    rows: Ints
    dispatch: tuple[Ints, ...]
    combine: tuple[Ints, ...]
    merged_rows: Ints | None = None
    relayed_by_rank: "Callable[[], Hops] | None" = None

    @property
    def wire_rows(self) -> Ints:
        """[ranks, ranks], the rows of each rank that arrive on each rank."""
        return self.rows if self.merged_rows is None else self.merged_rows


class Senders(NamedTuple):
    """For each token that is counted: its rank, and how many like tokens it stands for there."""

    ranks: Ints
    times: Ints


class DirectTraffic:
    """Each row goes straight to its expert's rank through a `Mailbox`, and straight back.

    Attributes:
        hops_a_phase: How many ranks a row reaches, one after the other.
        once_per: What a token leaves its rank once for: each "expert", "rank" or "node".
        ascend_algorithm: The `comm_alg` with which Ascend's operators do the same.
        ascend_does_it: False if none does, and that algorithm is only the nearest.
    """

    hops_a_phase = 1
    once_per = "expert"
    ascend_algorithm = "fullmesh_v1"
    ascend_does_it = True

    def __init__(self, spec: ExchangeSpec, nodes: Sequence[int]) -> None:
        """`nodes[r]` is rank r's node."""
        self.spec, self.nodes, self.size = spec, nodes, len(nodes)
        self.slots = Slots(spec, self.size)

    @property
    def signals(self) -> int:
        """How many signal slots a full round updates, leaving out those that all senders share."""
        return self.size * self.spec.max_tokens

    @property
    def rows_a_token(self) -> int:
        """The most rows that a token is sent as, and so the most that come back."""
        return self.spec.terms

    @property
    def blocks_a_row(self) -> int:
        """How many blocks a dispatched row is cut into that land on their own, if any."""
        return 0

    def hops(self, expert_ids: Ints, senders: Senders | None = None) -> Hops:
        """`expert_ids` is [tokens, top_k] over all ranks, by default split as evenly as it goes."""
        rows = tally(*self.ends(expert_ids, senders), (self.size, self.size))
        return Hops(rows, (self.mail(rows),), (rows.T * combine_wire(self.spec).row_bytes,))

    def ends(self, expert_ids: Ints, senders: Senders | None) -> tuple[Senders, Ints]:
        """The tokens' senders; and the rank of each pair's expert or -1, [tokens, terms]."""
        if senders is None:
            ranks = np.repeat(np.arange(self.size), block_sizes(len(expert_ids), self.size))
            senders = Senders(ranks, np.ones_like(ranks))
        return senders, self.slots.ranks_of(sent_ids(expert_ids, self.spec), senders.ranks[:, None])

    def mail(self, rows: Ints) -> Ints:
        """Each row has its origin, and every peer gets a count for each slot, rows or none."""
        row_bytes = dispatch_wire(self.spec).row_bytes + INDEX.itemsize
        return rows * row_bytes + self.slots.per_rank * INDEX.itemsize


class FlagTraffic(DirectTraffic):
    """The same rows, with a signal slot for each source and for each result."""

    @property
    def signals(self) -> int:
        return self.size**2 + self.size * self.spec.max_tokens * self.spec.terms


class BlockTraffic(DirectTraffic):
    """Rows travel in whole blocks and counts in cells, with their flags inside them."""

    ascend_algorithm = "fullmesh_v2"

    @property
    def signals(self) -> int:
        return self.size * self.spec.max_tokens * self.spec.terms

    @property
    def blocks_a_row(self) -> int:
        return blocks_a_row(self.spec)

    def mail(self, rows: Ints) -> Ints:
        return rows * self.blocks_a_row * BLOCK_BYTES + self.slots.per_rank * CELL_BYTES


class TokenTraffic(DirectTraffic):
    """A token goes to a rank once, with its label, and one row comes back."""

    once_per = "rank"
    ascend_does_it = False

    @property
    def rows_a_token(self) -> int:
        return min(self.spec.top_k, self.size)

    def hops(self, expert_ids: Ints, senders: Senders | None = None) -> Hops:
        (senders, receivers), shape = self.ends(expert_ids, senders), (self.size, self.size)
        tokens = tally(senders, distinct(receivers), shape)
        return Hops(
            tally(senders, receivers, shape),
            dispatch=(labelled(tokens, self.spec),),
            combine=(tokens.T * combine_wire(self.spec).row_bytes,),
            merged_rows=tokens,
        )


def labelled(tokens: Ints, spec: ExchangeSpec) -> Ints:
    """The bytes of so many tokens with their labels, and of their count."""
    token_bytes: int = dispatch_wire(spec).code_bytes + label_type(spec).itemsize
    return tokens * token_bytes + INDEX.itemsize


def tally(senders: Senders, targets: Ints, shape: tuple[int, ...]) -> Ints:
    """How often each sender names each target. A target of -1 is none."""
    width = shape[1] + 1  # -1 gets a column too, which is cheaper than leaving it out
    cells = (senders.ranks * width + 1)[:, None] + targets
    return occurrences(cells, senders.times, shape[0] * width).reshape(-1, width)[:, 1:]


def occurrences(values: Ints, times: Ints, length: int) -> Ints:
    """How often each number below `length` occurs, if each row of `values` counts `times`."""
    if len(times) and times.min() == times.max():
        return np.bincount(values.ravel(), minlength=length) * int(times[0])
    weights = np.repeat(times.astype(np.float64), values.shape[1])  # exact, far below 2^53
    return np.bincount(values.ravel(), weights, length).astype(np.int64)
