"""A protocol of one's own, in which a token's rank fetches its results instead of being sent them.

    moecomm check examples/pull_protocol.py:Pull --exhaustive
    moecomm run --protocol examples/pull_protocol.py:Pull
    moecomm plan --protocol examples/pull_protocol.py:Pull

Its counters only ever count up, so nothing is cleared.
"""

import numpy as np

import moecomm


class Pull(moecomm.Protocol):
    def __init__(self, rank, spec, name):
        super().__init__(rank, spec, name)
        self.mailbox = moecomm.Mailbox(rank, spec, name)
        self.results = moecomm.Results(rank, spec, name)
        self.pairs = spec.max_tokens * spec.top_k
        shape = rank.size * self.pairs, spec.hidden
        self.shelf = rank.window(f"{name}.shelf", shape, spec.dtype, opaque=True)
        self.arrived = rank.signal(f"{name}.arrived", rank.size, np.int64)
        self.shelved = rank.signal(f"{name}.shelved", rank.size, np.int64)

    def send_dispatch(self, outgoing):
        for peer in range(self.rank.size):
            self.mailbox.put(peer, 0, outgoing)
            self.rank.fence()
            self.arrived.add(peer, self.rank.id)

    def receive_dispatch(self):
        self.arrived.wait(slice(None), ">", self.round)
        return self.mailbox.collect(0)

    def send_combine(self, y, incoming):
        self.shelf.write(incoming.sources * self.pairs + incoming.pairs, y)
        # To every peer: that also says the mailbox is free, so one half of it is enough.
        for peer in range(self.rank.size):
            self.shelved.add(peer, self.rank.id)

    def receive_combine(self, outgoing, weights, shared):
        route, me = outgoing.route, self.rank.id
        for peer in range(self.rank.size):
            self.shelved.wait(peer, ">", self.round)
            pairs = route.pairs[route.to(peer)]
            self.results.window.write(pairs, self.shelf.get(peer, me * self.pairs + pairs))
        return self.results.sum(outgoing, weights, shared)
