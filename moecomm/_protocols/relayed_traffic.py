"""What `hierarchical` sends, counted without running it."""

from dataclasses import replace
from functools import cache

import numpy as np

from moecomm._arrays import Ints, distinct
from moecomm._protocols.traffic import DirectTraffic, Hops, Senders, labelled, tally
from moecomm._transport.relay import Relays
from moecomm._transport.wire import combine_wire, plain_wire


class RelayedTraffic(DirectTraffic):
    """A token crosses to each node once, and its relay there sends the rows on and sums them."""

    hops_a_phase = 2
    once_per = "node"
    ascend_algorithm = "hierarchy"

    @property
    def signals(self) -> int:
        return super().signals * (1 + min(self.spec.top_k, len(set(self.nodes))))

    def hops(self, expert_ids: Ints, senders: Senders | None = None) -> Hops:
        relays, (senders, receivers) = Relays(self.nodes), self.ends(expert_ids, senders)
        shape = self.size, self.size
        visited = distinct(np.append(relays.node_of, -1).take(receivers))  # -1 stays -1
        tokens = tally(senders, visited, relays.of.shape)

        @cache
        def by_rank() -> Hops:
            return self._relayed(tally(senders, distinct(receivers), shape), tokens, relays)

        hops = self._relayed(tally(senders, receivers, shape), tokens, relays)
        return replace(hops, relayed_by_rank=by_rank)

    def _relayed(self, rows: Ints, tokens: Ints, relays: Relays) -> Hops:
        """`rows` is [source, receiver], and `tokens` is [source, node]."""
        crossing, mail = labelled(tokens, self.spec), self.mail(rows)
        at_home = np.equal.outer(self.nodes, self.nodes)
        return Hops(
            rows,
            # A rank serves its own node while its tokens cross to the others.
            dispatch=(
                np.where(at_home, mail, _to_relays(crossing, relays)),
                _from_relays(np.where(at_home, 0, mail), relays),
            ),
            combine=(
                _from_relays(rows, relays).T * plain_wire(self.spec).row_bytes,
                _to_relays(tokens, relays).T * combine_wire(self.spec).row_bytes,
            ),
        )


def _to_relays(by_node: Ints, relays: Relays) -> Ints:
    """From [source, node] to [source, its relay on that node]."""
    matrix = np.zeros((len(by_node), len(by_node)), np.int64)
    np.put_along_axis(matrix, relays.of, by_node, axis=1)
    return matrix


def _from_relays(by_source: Ints, relays: Relays) -> Ints:
    """From [source, receiver] to [the source's relay on the receiver's node, receiver]."""
    size = len(by_source)
    matrix = np.zeros(size * size, np.int64)
    np.add.at(
        matrix, ((relays.of * size)[:, relays.node_of] + np.arange(size)).ravel(), by_source.ravel()
    )
    return matrix.reshape(size, size)
