"""DeepEP's low-latency dispatch and combine, which mask a silent rank. See docs/kernels.md.

A rank has a core for every expert of the job, and a numbered queue for each of a peer's experts.
With `peer, local = divmod(e, experts_per_rank)`, core e speaks to that peer's expert `local`, and
hears what that peer has for this rank's expert `local`.
"""

from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16

import ranks

ALL = slice(None)


class Rows(NamedTuple):
    """What one rank has sent to one expert, in no fixed order."""

    tokens: np.ndarray
    x: np.ndarray


class LowLatency:
    """Calls alternate. Each clears the other's counters, before it sends anything."""

    def __init__(
        self, rank: ranks.Rank, experts_per_rank: int, tokens: int, hidden: int, timeout: float
    ) -> None:
        self.rank, self.experts_per_rank, self.timeout = rank, experts_per_rank, timeout
        self.experts = experts = rank.size * experts_per_rank
        self.inbox = rank.window("inbox", (experts, tokens, hidden), bfloat16)
        self.origin = rank.window("origin", (experts, tokens), np.int32)
        self.results = rank.window("results", (experts, tokens, hidden), bfloat16)
        self.output = rank.window("output", (tokens, hidden), bfloat16)
        self.count = rank.signal("count", experts)
        self.returned = rank.signal("returned", experts)
        # Only this rank's own cores use these three.
        self.taken = rank.signal("taken", experts)
        self.issued = rank.signal("issued", experts)
        self.masked = rank.signal("masked", rank.size)

    def dispatch(self, x: np.ndarray, expert_ids: np.ndarray) -> list[Rows]:
        """Returns the rows from each rank for each local expert. The id -1 names no expert."""
        for counters in (self.returned, self.taken, self.issued):
            counters.write(ALL, 0)
        return self.rank.launch(self.dispatch_kernel, self.experts, args=(x, expert_ids))

    def dispatch_kernel(self, core: ranks.Core, x: np.ndarray, expert_ids: np.ndarray) -> Rows:
        for token in range(core.index, len(x), core.count):
            for expert in expert_ids[token][expert_ids[token] >= 0].tolist():
                peer, local, cell = self.address(expert)
                slot = self.taken.fetch_add(self.rank.id, expert, 1)
                if not self.masked.read(peer):
                    self.inbox.put(peer, (cell, slot), x[token], queue=local)
                    self.origin.put(peer, (cell, slot), token, queue=local)
                self.issued.fetch_add(self.rank.id, expert, 1)

        sent = np.count_nonzero(expert_ids == core.index)
        self.issued.wait(core.index, "==", sent)  # or the fence would miss other cores' puts
        self.tell(core, self.count, -sent - 1)  # so that 0 means "not yet"

        count = self.hear(core, self.count)
        rows = core.index, slice(-count - 1 if count else 0)
        return Rows(self.origin.read(rows), self.inbox.read(rows))

    def combine(self, y: list[Rows], expert_ids: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns each token's weighted sum, without the experts of masked ranks."""
        self.count.write(ALL, 0)
        self.rank.launch(self.combine_kernel, self.experts, args=(y, expert_ids, weights))
        return self.output.read(slice(len(expert_ids)))

    def combine_kernel(
        self, core: ranks.Core, y: list[Rows], expert_ids: np.ndarray, weights: np.ndarray
    ) -> None:
        peer, local, cell = self.address(core.index)
        if not self.masked.read(peer):
            for token, row in zip(*y[core.index], strict=True):
                self.results.put(peer, (cell, token), row, queue=local)
        self.tell(core, self.returned, 1)

        self.hear(core, self.returned)
        core.sync()  # a token needs what several cores have waited for
        for token in range(core.index, len(expert_ids), core.count):
            total = np.zeros(self.output.shape[1], np.float32)
            for expert, weight in zip(expert_ids[token].tolist(), weights[token], strict=True):
                if expert >= 0 and not self.masked.read(expert // self.experts_per_rank):
                    total += weight * self.results.read((expert, token)).astype(np.float32)
            self.output.write(token, total.astype(bfloat16))

    def address(self, expert: int) -> tuple[int, int, int]:
        """An expert's rank, its number there, and the core there that listens to this rank."""
        peer, local = divmod(expert, self.experts_per_rank)
        return peer, local, self.rank.id * self.experts_per_rank + local

    def tell(self, core: ranks.Core, signal: ranks.Signal, value: int) -> None:
        peer, local, cell = self.address(core.index)
        if not self.masked.read(peer):
            self.rank.fence(queue=local)  # an RDMA queue pair keeps this order by itself
            signal.add(peer, cell, value, queue=local)

    def hear(self, core: ranks.Core, signal: ranks.Signal) -> int:
        """Returns what the core's peer has told it, or 0 if that peer is masked."""
        peer = core.index // self.experts_per_rank
        if self.masked.read(peer):
            return 0
        try:
            return signal.wait(core.index, "!=", 0, timeout=self.timeout)
        except ranks.Timeout:
            self.masked.compare_swap(self.rank.id, peer, 0, 1)
            return 0


def main(rank: ranks.Rank, rounds: int = 1) -> tuple[list[float], list[int]] | None:
    """The last rank is silent. Each other has one token, 1, which expert e multiplies by 2**e.

    Use three ranks or more. On two, one core does all the work, so no sync between cores is tested.
    """
    exchange = LowLatency(rank, experts_per_rank=1, tokens=1, hidden=4, timeout=3)
    if rank.id == rank.size - 1:
        return None
    expert_ids, weights = np.arange(rank.size)[None], np.ones((1, rank.size), np.float32)
    for _ in range(rounds):
        got = exchange.dispatch(np.ones((1, 4), bfloat16), expert_ids)
        y = [Rows(tokens, x * bfloat16(2**rank.id)) for tokens, x in got]
        output = exchange.combine(y, expert_ids, weights)
    return output[:, 0].tolist(), np.flatnonzero(exchange.masked.read(ALL)).tolist()


if __name__ == "__main__":
    print(ranks.run(main, 3, backend="mpi"))
