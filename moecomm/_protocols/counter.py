"""Arrival by counting: put, fence, atomic add."""

import ranks
from moecomm._arrays import Array, Floats
from moecomm._protocols.base import OPTIONAL_FIELDS, Protocol
from moecomm._transport.mailbox import Incoming, Mailbox, Outgoing, Results
from moecomm._transport.spec import ExchangeSpec


class Counter(Protocol):
    """Dispatch counts the ranks that have delivered; combine counts each token's results.

    Dispatch alternates between two halves, because a rank that sent a peer nothing hears nothing
    back from it and can run a round ahead. It cannot run two ahead, since it needs every peer's
    counts. Combine needs no halves: nobody has a result to send before its source dispatches again.
    """

    serves = tuple(OPTIONAL_FIELDS)

    def __init__(self, rank: ranks.Rank, spec: ExchangeSpec, name: str) -> None:
        super().__init__(rank, spec, name)
        self.mailbox = Mailbox(rank, spec, name)
        self.results = Results(rank, spec, name)
        self.arrived = rank.signal(f"{name}.arrived", 2)
        self.returned = rank.signal(f"{name}.returned", spec.max_tokens)

    @property
    def half(self) -> int:
        return self.round % 2

    def send_dispatch(self, outgoing: Outgoing) -> None:
        for peer in range(self.rank.size):
            self.mailbox.put(peer, self.half, outgoing)
        self.rank.fence()
        for peer in range(self.rank.size):
            self.arrived.add(peer, self.half)

    def receive_dispatch(self) -> Incoming:
        self.arrived.wait(self.half, "==", self.rank.size)
        self.arrived.write(self.half, 0)
        return self.mailbox.collect(self.half)

    def send_combine(self, y: Array, incoming: Incoming) -> None:
        self.results.put(y, incoming)
        self.rank.fence()
        for source, rows in incoming.by_source():
            self.returned.add(source, incoming.pairs[rows] // self.spec.terms)

    def receive_combine(self, outgoing: Outgoing, weights: Floats, shared: Array | None) -> Array:
        active = outgoing.route.active
        tokens = slice(len(active))
        self.returned.wait(tokens, "==", active.sum(axis=1))
        self.returned.write(tokens, 0)
        return self.results.sum(outgoing, weights, shared)
