"""Arrival by flags: each has one writer, so no atomic is needed."""

import numpy as np

import ranks
from moecomm._arrays import Array, Floats
from moecomm._protocols.base import OPTIONAL_FIELDS, Protocol
from moecomm._protocols.traffic import FlagTraffic
from moecomm._transport.mailbox import Incoming, Mailbox, Outgoing, Results
from moecomm._transport.spec import ExchangeSpec


class Flags(Protocol):
    """Dispatch has a flag for each source, and combine one for each (token, k).

    A sender sets its flag after a fence; the receiver waits for it, and clears it. Dispatch
    alternates between two halves, for the same reason as `Counter`.
    """

    serves = tuple(OPTIONAL_FIELDS)
    _traffic = FlagTraffic

    def __init__(self, rank: ranks.Rank, spec: ExchangeSpec, name: str) -> None:
        super().__init__(rank, spec, name)
        self.mailbox = Mailbox(rank, spec, name)
        self.results = Results(rank, spec, name)
        self.arrived = rank.signal(f"{name}.arrived", 2 * rank.size)
        self.returned = rank.signal(f"{name}.returned", spec.max_tokens * spec.terms)

    @property
    def half(self) -> int:
        return self.round % 2

    def send_dispatch(self, outgoing: Outgoing) -> None:
        for peer in range(self.rank.size):
            self.mailbox.put(peer, self.half, outgoing)
        self.rank.fence()
        for peer in range(self.rank.size):
            self.arrived.set(peer, self.half * self.rank.size + self.rank.id, 1)

    def receive_dispatch(self) -> Incoming:
        flags = self.half * self.rank.size + np.arange(self.rank.size)
        self.arrived.wait(flags, "==", 1)
        self.arrived.write(flags, 0)
        return self.mailbox.collect(self.half)

    def send_combine(self, y: Array, incoming: Incoming) -> None:
        self.results.put(y, incoming)
        self.rank.fence()
        for source, rows in incoming.by_source():
            self.returned.set(source, incoming.pairs[rows], 1)

    def receive_combine(self, outgoing: Outgoing, weights: Floats, shared: Array | None) -> Array:
        flags = np.flatnonzero(outgoing.route.active)
        self.returned.wait(flags, "==", 1)
        self.returned.write(flags, 0)
        return self.results.sum(outgoing, weights, shared)
