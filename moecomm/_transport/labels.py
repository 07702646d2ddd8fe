"""A token that is sent once for several of its experts travels with a label that names them."""

import numpy as np

import ranks
from moecomm._arrays import Array, Bytes, Ints, row_bytes
from moecomm._transport.mailbox import INDEX, Outgoing
from moecomm._transport.spec import ExchangeSpec
from moecomm._transport.wire import dispatch_wire


def label_type(spec: ExchangeSpec) -> np.dtype[np.void]:
    scale_bytes = dispatch_wire(spec).scale_bytes
    return np.dtype(
        [
            ("token", INDEX),
            ("experts", INDEX, (spec.top_k,)),
            ("weights", np.float32, (spec.top_k,)),
            ("scales", np.uint8, (scale_bytes,)),
        ]
    )


class LabelledTokens:
    """Windows of several regions, each with up to `max_tokens` tokens, their labels and a count."""

    def __init__(
        self, rank: ranks.Rank, spec: ExchangeSpec, name: str, regions: int, counts_name: str
    ) -> None:
        self._capacity, self._label = spec.max_tokens, label_type(spec)
        rows, wire = regions * self._capacity, dispatch_wire(spec)
        self.codes = rank.window(f"{name}.tokens", (rows, wire.code_bytes), np.uint8, opaque=True)
        self._labels = rank.window(f"{name}.labels", (rows, self._label.itemsize), np.uint8)
        self.counts = rank.window(f"{name}.{counts_name}", regions, INDEX)

    def labels_of(self, outgoing: Outgoing) -> Array:
        """One for each token. Its weights must have come with dispatch."""
        assert outgoing.weights is not None
        labels = np.empty(len(outgoing.expert_ids), self._label)
        labels["token"], labels["experts"] = np.arange(len(labels)), outgoing.expert_ids
        labels["weights"], labels["scales"] = outgoing.weights, outgoing.scales
        return labels

    def put(self, peer: int, region: int, codes: Bytes, labels: Array, tokens: Ints) -> None:
        """Issues those rows of `codes` and `labels`, and their count even if there are none."""
        if len(tokens):
            first = region * self._capacity
            target = slice(first, first + len(tokens))
            self.codes.put(peer, target, codes, take=tokens)
            self._labels.put(peer, target, row_bytes(labels), take=tokens)
        self.counts.put(peer, region, len(tokens))

    def read_labels(self, rows: slice | Ints) -> Array:
        return self._labels.read(rows).view(self._label).ravel()
