"""Two levels: a token crosses to each node once, and a relay there fans it out and sums."""

import numpy as np

import ranks
from moecomm._arrays import Array, Floats
from moecomm._protocols.base import Protocol
from moecomm._protocols.relayed_traffic import RelayedTraffic
from moecomm._transport.mailbox import Incoming, Mailbox, Outgoing, result_window
from moecomm._transport.relay import Crossing, Relays
from moecomm._transport.spec import ExchangeSpec
from moecomm._transport.summing import sum_rows
from moecomm._transport.wire import combine_wire, plain_wire


class Hierarchical(Protocol):
    """Each hop is `Counter`'s: put, fence, add; wait, clear.

    A relay rounds its node's weighted sum to even and sends that one row back, so the result
    depends on which experts share a node. As on the device, only that row gets `combine_quant`.
    """

    sums_by_node = True
    serves = ("combine_quant",)
    _traffic = RelayedTraffic

    def __init__(self, rank: ranks.Rank, spec: ExchangeSpec, name: str) -> None:
        super().__init__(rank, spec, name)
        self.relays = Relays(rank.nodes)
        self.node = int(self.relays.node_of[rank.id])
        self.nodes = self.relays.of.shape[1]
        self.neighbours = np.flatnonzero(self.relays.node_of == self.node).tolist()
        self.remote_sources = [
            source for source in self.relays.served_by(rank.id) if source != rank.id
        ]
        self.forwarded: dict[int, Outgoing] = {}  # this round's, by source

        tokens = self.relays.most_served * spec.max_tokens
        self.plain, self.wire = plain_wire(spec), combine_wire(spec)
        self.crossing = Crossing(rank, spec, name, self.relays)
        self.mailbox = Mailbox(rank, spec, name)
        self.results = result_window(rank, self.plain, f"{name}.results", tokens * spec.top_k)
        self.sums = result_window(rank, self.wire, f"{name}.sums", spec.max_tokens * self.nodes)
        self.crossed = rank.signal(f"{name}.crossed", 2)
        self.arrived = rank.signal(f"{name}.arrived", 2)
        self.returned = rank.signal(f"{name}.returned", tokens)
        self.summed = rank.signal(f"{name}.summed", spec.max_tokens)

    @property
    def half(self) -> int:
        return self.round % 2

    def send_dispatch(self, outgoing: Outgoing) -> None:
        destinations = self.crossing.destinations(outgoing)
        for node, relay in enumerate(self.relays.of[self.rank.id].tolist()):
            if node != self.node:
                self.crossing.put(node, self.half, outgoing, destinations == node)
                self.rank.fence()
                self.crossed.add(relay, self.half)
        self._fan_out(self.rank.id, self.crossing.only(outgoing, destinations == self.node))

    def receive_dispatch(self) -> Incoming:
        self.crossed.wait(self.half, "==", len(self.remote_sources))
        self.crossed.write(self.half, 0)
        for source in self.remote_sources:
            self._fan_out(source, self.crossing.collect(self.half, source))
        self.arrived.wait(self.half, "==", self.rank.size)
        self.arrived.write(self.half, 0)
        return self.mailbox.collect(self.half)

    def send_combine(self, y: Array, incoming: Incoming) -> None:
        for source, rows in incoming.by_source():
            relay = self.relays.of[source, self.node]
            pairs = self._first_token(source) * self.spec.top_k + incoming.pairs[rows]
            self.results.put(relay, pairs, y, take=rows)
            self.rank.fence()
            self.returned.add(relay, pairs // self.spec.top_k)

    def receive_combine(self, outgoing: Outgoing, weights: Floats, shared: Array | None) -> Array:
        for source in list(self.forwarded):
            self._return_sums(source, self.forwarded.pop(source))
        destinations = self.crossing.destinations(outgoing)
        visited = (destinations[..., None] == np.arange(self.nodes)).any(axis=1)
        tokens = slice(len(visited))
        self.summed.wait(tokens, "==", visited.sum(axis=1))
        self.summed.write(tokens, 0)
        return sum_rows(self.sums, self.wire, visited, shared=shared, rounding=self.spec.rounding)

    def _fan_out(self, source: int, outgoing: Outgoing) -> None:
        self.forwarded[source] = outgoing
        for peer in self.neighbours:
            self.mailbox.put(peer, self.half, outgoing, source=source)
        self.rank.fence()
        for peer in self.neighbours:
            self.arrived.add(peer, self.half)

    def _return_sums(self, source: int, sent: Outgoing) -> None:
        active, first = sent.route.active, self._first_token(source)
        tokens = np.flatnonzero(active.any(axis=1))
        self.returned.wait(first + tokens, "==", active[tokens].sum(axis=1))
        self.returned.write(first + tokens, 0)
        first_row = first * self.spec.top_k
        sums = sum_rows(self.results, self.plain, active, weights=sent.weights, first_row=first_row)
        self.sums.put(source, tokens * self.nodes + self.node, self.wire.pack(sums), take=tokens)
        self.rank.fence()
        self.summed.add(source, tokens)

    def _first_token(self, source: int) -> int:
        """Where the tokens of `source` begin among those that its relay on this node sums."""
        return int(self.relays.turn[source, self.node]) * self.spec.max_tokens
