"""The windows of an exchange that sends a token to a rank once."""

import numpy as np

import ranks
from moecomm._arrays import Ints, distinct, joined_ranges
from moecomm._transport.labels import LabelledTokens
from moecomm._transport.mailbox import Incoming, Outgoing
from moecomm._transport.parts import Parts
from moecomm._transport.routing import Slots
from moecomm._transport.spec import ExchangeSpec


class TokenMailbox:
    """Two halves of a region for each source, with its tokens, their labels and their count.

    Like `Mailbox`, it orders nothing.
    """

    def __init__(self, rank: ranks.Rank, spec: ExchangeSpec, name: str) -> None:
        self._rank = rank
        self._capacity = spec.max_tokens
        self._slots = Slots(spec, rank.size)
        self._windows = LabelledTokens(rank, spec, name, 2 * rank.size, "counts")

    def destinations(self, outgoing: Outgoing) -> Ints:
        """[tokens, top_k]: the ranks that each of this rank's tokens goes to, among -1s."""
        return distinct(self._slots.ranks_of(outgoing.expert_ids, self._rank.id))

    def put(self, half: int, outgoing: Outgoing) -> None:
        """Issues to every rank the tokens that it needs, and their count even if there are none."""
        region = half * self._rank.size + self._rank.id
        destinations, labels = self.destinations(outgoing), self._windows.labels_of(outgoing)
        for peer in range(self._rank.size):
            tokens = np.flatnonzero((destinations == peer).any(axis=1))
            self._windows.put(peer, region, outgoing.codes, labels, tokens)

    def collect(self, half: int) -> tuple[Incoming, Parts]:
        """Copies out a token for each of its experts here. Every count must have landed."""
        size, slots = self._rank.size, self._slots
        counts = self._windows.counts.read(slice(half * size, (half + 1) * size)).astype(np.int64)
        filled = joined_ranges((half * size + np.arange(size)) * self._capacity, counts)
        labels = self._windows.read_labels(filled)
        sources, tokens = np.repeat(np.arange(size), counts), labels["token"].astype(np.int64)
        experts = labels["experts"].astype(np.int64)
        owners = slots.ranks_of(experts, sources[:, None])

        parts, ks = np.nonzero(owners == self._rank.id)
        slot = slots.place(experts[parts, ks], sources[parts]) % slots.per_rank
        order = np.argsort(slot, kind="stable")
        parts, ks = parts[order], ks[order]
        incoming = Incoming(
            codes=self._windows.codes.read(filled[parts]),
            scales=labels["scales"][parts],
            sources=sources[parts],
            pairs=tokens[parts] * experts.shape[1] + ks,
            counts=np.bincount(slot, minlength=slots.per_rank),
        )

        rows = np.full(experts.shape, -1)
        rows[parts, ks] = np.arange(len(parts))
        turns = (distinct(np.where(owners < self._rank.id, owners, -1)) >= 0).sum(axis=1)
        return incoming, Parts(sources, tokens, turns, rows, labels["weights"])
