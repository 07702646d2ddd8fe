"""For a two-level exchange: who relays for whom, and the windows that tokens cross nodes in."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

import ranks
from moecomm._arrays import Array, Ints, starts_of
from moecomm._transport.labels import LabelledTokens
from moecomm._transport.mailbox import Outgoing
from moecomm._transport.routing import NO_EXPERT, Slots
from moecomm._transport.spec import ExchangeSpec


class Relays:
    """A rank's relay on each node is the rank in the same position there, or itself at home.

    Attributes:
        node_of: Each rank's node.
        of: [ranks, nodes], each rank's relay on each node.
    """

    def __init__(self, nodes: Sequence[int]) -> None:
        _, self.node_of, sizes = np.unique(nodes, return_inverse=True, return_counts=True)
        by_node, firsts = np.argsort(self.node_of, kind="stable"), starts_of(sizes)
        position = np.argsort(by_node) - firsts[self.node_of]
        self.of: Ints = by_node[firsts + position[:, None] % sizes]

    @cached_property
    def turn(self) -> Ints:
        """[ranks, nodes], the rank's number among those whom its relay there serves."""
        turn = np.empty_like(self.of)
        for relay, node in enumerate(self.node_of):
            served = self.of[:, node] == relay
            turn[served, node] = np.arange(served.sum())
        return turn

    @cached_property
    def most_served(self) -> int:
        """The most ranks that one relay serves, itself included."""
        return int(self.turn.max()) + 1

    def served_by(self, relay: int) -> list[int]:
        return list(np.flatnonzero(self.of[:, self.node_of[relay]] == relay).tolist())


class Crossing:
    """Two halves of a region for each rank that a relay serves. They order nothing."""

    def __init__(self, rank: ranks.Rank, spec: ExchangeSpec, name: str, relays: Relays) -> None:
        self._rank = rank
        self._spec = spec
        self._relays = relays
        self._slots = Slots(spec, rank.size)
        self._windows = LabelledTokens(rank, spec, name, 2 * relays.most_served, "token_counts")

    def destinations(self, outgoing: Outgoing) -> Ints:
        """[tokens, top_k]: the node that each of this rank's pairs goes to, or -1."""
        owners = self._slots.ranks_of(outgoing.expert_ids, self._rank.id)
        return np.where(owners >= 0, self._relays.node_of[owners], -1)

    def only(self, outgoing: Outgoing, chosen: Array) -> Outgoing:
        """This rank's own tokens, with only the `chosen` pairs."""
        expert_ids = np.where(chosen, outgoing.expert_ids, NO_EXPERT)
        route = self._slots.route(expert_ids, self._rank.id)
        rows = route.pairs // self._spec.top_k
        return replace(outgoing, route=route, rows=rows, expert_ids=expert_ids)

    def put(self, node: int, half: int, outgoing: Outgoing, chosen: Array) -> None:
        """Issues each token with a `chosen` pair once, and their count even if there are none."""
        relay = self._relays.of[self._rank.id, node]
        region = self._region(half, self._rank.id, node)
        labels = self._windows.labels_of(outgoing)
        labels["experts"][~chosen] = NO_EXPERT
        self._windows.put(relay, region, outgoing.codes, labels, np.flatnonzero(chosen.any(axis=1)))

    def collect(self, half: int, source: int) -> Outgoing:
        """What `source` sent here, as if it were this rank's own to send on."""
        spec, region = self._spec, self._region(half, source, self._relays.node_of[self._rank.id])
        first = region * spec.max_tokens
        span = slice(first, first + int(self._windows.counts.read(region)))
        labels = self._windows.read_labels(span)
        expert_ids = np.full((spec.max_tokens, spec.top_k), NO_EXPERT)
        weights = np.zeros(expert_ids.shape, np.float32)
        expert_ids[labels["token"]], weights[labels["token"]] = labels["experts"], labels["weights"]
        route = self._slots.route(expert_ids, source)
        rows = np.searchsorted(labels["token"], route.pairs // spec.top_k)
        codes = self._windows.codes.read(span)
        return Outgoing(route, codes, labels["scales"], rows, expert_ids, weights)

    def _region(self, half: int, source: int, node: int) -> int:
        return half * self._relays.most_served + int(self._relays.turn[source, node])
