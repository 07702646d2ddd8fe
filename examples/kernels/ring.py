"""DeepEP's dispatch inside a node: a small ring of rows for each sender. See docs/kernels.md.

A ring lies on the receiver, with two counters. The sender moves `tail` on when it has filled some
slots. The receiver moves `head` on when it has emptied them, which is the sender's credit.
"""

import numpy as np
from ml_dtypes import bfloat16

import ranks


class Ring:
    """Works once. The sender waits for room for a whole `chunk`, which must fit in `slots`."""

    def __init__(self, rank: ranks.Rank, tokens: int, hidden: int, slots: int, chunk: int) -> None:
        self.rank, self.slots, self.chunk = rank, slots, chunk
        self.x = rank.window("x", (tokens, hidden), bfloat16)
        self.ring = rank.window("ring", (rank.size, slots, hidden), bfloat16)
        self.received = rank.window("received", (rank.size, tokens, hidden), bfloat16)
        self.count = rank.signal("count", rank.size)
        self.head = rank.signal("head", rank.size)
        self.tail = rank.signal("tail", rank.size)

    def dispatch(self, x: np.ndarray, goes_to: np.ndarray) -> list[np.ndarray]:
        """Sends `x[t]` to rank r if `goes_to[t, r]`, and returns the rows from each rank."""
        self.x.write(slice(len(x)), x)
        _, counts = self.rank.launch(self.kernel, 2, args=(goes_to,))
        return [self.received.read((source, slice(n))) for source, n in sorted(counts.items())]

    def kernel(self, core: ranks.Core, goes_to: np.ndarray) -> dict[int, int]:
        """The device serves all peers at once. These cores take them in turn, in matching order."""
        me, size, counts = self.rank.id, self.rank.size, {}
        for distance in range(size):
            peer, source = (me + distance) % size, (me - distance) % size
            if core.index == 0:
                self.send(core, peer, np.flatnonzero(goes_to[:, peer]).tolist())
            else:
                counts[source] = self.receive(core, source)
        return counts

    def send(self, core: ranks.Core, peer: int, tokens: list[int]) -> None:
        me, stores = self.rank.id, core.pipe("stores")
        self.count.set(peer, me, -len(tokens) - 1, queue=stores)  # so that 0 means "not yet"
        tail = 0
        while tail < len(tokens):
            self.wait_for_room(peer, tail)
            for token in tokens[tail : tail + self.chunk]:
                self.ring.put(peer, (me, tail % self.slots), self.x.at(token), queue=stores)
                tail += 1
            core.order(stores, stores)  # makes the next store a release
            self.tail.set(peer, me, tail, queue=stores)

    def wait_for_room(self, peer: int, tail: int) -> None:
        while tail + self.chunk - self.head.read(self.rank.id, peer=peer) > self.slots:
            self.rank.idle()

    def receive(self, core: ranks.Core, source: int) -> int:
        stores = core.pipe("stores")
        count = -self.count.wait(source, "!=", 0) - 1
        head = 0
        while head < count:
            tail = self.tail.wait(source, "!=", head)
            for n in range(head, tail):
                slot = self.ring.at((source, n % self.slots))
                self.rank.copy(self.received.at((source, n)), slot, queue=stores)
            head = tail
            core.order(stores, stores)  # the slots are empty only once the copies have landed
            self.head.set(self.rank.id, source, head, queue=stores)
        return count


def main(rank: ranks.Rank, tokens: int = 3, slots: int = 2, chunk: int = 1) -> list[float]:
    """Each rank sends the next one more rows than its ring holds. A row is 10 * rank + token."""
    x = np.array([[10 * rank.id + token] * 4 for token in range(tokens)], bfloat16)
    goes_to = np.zeros((tokens, rank.size), bool)
    goes_to[:, (rank.id + 1) % rank.size] = True
    received = Ring(rank, tokens, 4, slots, chunk).dispatch(x, goes_to)
    return np.concatenate(received)[:, 0].tolist()


if __name__ == "__main__":
    print(ranks.run(main, 2, backend="mpi"))
