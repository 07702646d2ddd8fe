"""A token goes once to each rank that holds any of its experts, and one sum comes back."""

import numpy as np

import ranks
from moecomm._arrays import Array, Floats
from moecomm._protocols.base import Protocol
from moecomm._protocols.traffic import TokenTraffic
from moecomm._transport.mailbox import Incoming, Outgoing, result_window
from moecomm._transport.parts import Parts
from moecomm._transport.spec import ExchangeSpec
from moecomm._transport.summing import sum_rows
from moecomm._transport.token_mailbox import TokenMailbox
from moecomm._transport.wire import combine_wire


class Dedup(Protocol):
    """The signalling is `Counter`'s: put, fence, add; wait, clear.

    Each rank rounds its part of a token's sum to even, and the source adds the parts in rank order.
    So the result depends on which experts share a rank. It is the part that gets `combine_quant`.
    """

    sums_by_rank = True
    serves = ("combine_quant",)
    _traffic = TokenTraffic
    owed: Parts  # this round's, from dispatch until combine

    def __init__(self, rank: ranks.Rank, spec: ExchangeSpec, name: str) -> None:
        super().__init__(rank, spec, name)
        self.most_parts, self.wire = min(spec.top_k, rank.size), combine_wire(spec)
        rows = spec.max_tokens * self.most_parts
        self.mailbox = TokenMailbox(rank, spec, name)
        self.sums = result_window(rank, self.wire, f"{name}.sums", rows)
        self.arrived = rank.signal(f"{name}.arrived", 2)
        self.returned = rank.signal(f"{name}.returned", spec.max_tokens)

    @property
    def half(self) -> int:
        return self.round % 2

    def send_dispatch(self, outgoing: Outgoing) -> None:
        self.mailbox.put(self.half, outgoing)
        self.rank.fence()
        for peer in range(self.rank.size):
            self.arrived.add(peer, self.half)

    def receive_dispatch(self) -> Incoming:
        self.arrived.wait(self.half, "==", self.rank.size)
        self.arrived.write(self.half, 0)
        incoming, self.owed = self.mailbox.collect(self.half)
        return incoming

    def send_combine(self, y: Array, incoming: Incoming) -> None:
        owed = self.owed
        rows = owed.tokens * self.most_parts + owed.turns
        self.sums.scatter(owed.sources, rows, self.wire.pack(owed.sum(y)))
        self.rank.fence()
        for source in np.flatnonzero(np.bincount(owed.sources)).tolist():
            self.returned.add(source, owed.tokens[owed.sources == source])

    def receive_combine(self, outgoing: Outgoing, weights: Floats, shared: Array | None) -> Array:
        parts = (self.mailbox.destinations(outgoing) >= 0).sum(axis=1)
        tokens = slice(len(parts))
        self.returned.wait(tokens, "==", parts)
        self.returned.write(tokens, 0)
        sent = np.arange(self.most_parts) < parts[:, None]
        return sum_rows(self.sums, self.wire, sent, shared=shared, rounding=self.spec.rounding)
