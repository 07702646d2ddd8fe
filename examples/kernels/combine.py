"""PyPTO's hand-written combine, with each of its flags and barriers. See docs/kernels.md.

MTE2 copies into a core's scratch, MTE3 copies out of it, and V is the vector unit.
"""

import numpy as np
from ml_dtypes import bfloat16

import ranks

ALL = slice(None)
FIRST_WORD = slice(0, 2)  # two bfloat16 elements have the bytes of one int32


class Combine:
    """Works once, because the kernel never clears its counters. Every rank has `tokens` tokens."""

    def __init__(self, rank: ranks.Rank, tokens: int, top_k: int, hidden: int) -> None:
        self.rank, self.tokens, self.top_k, self.hidden = rank, tokens, top_k, hidden
        most_rows = rank.size * tokens * top_k
        self.expand_x = rank.window("expand_x", (most_rows, hidden), bfloat16)
        self.source = rank.window("source", (most_rows, 3), np.int32)
        self.results = rank.window("results", (tokens * top_k, hidden), bfloat16)
        self.arrived = rank.signal("arrived", tokens)
        self.output = rank.window("output", (tokens, hidden), bfloat16)

    def __call__(
        self, rows: np.ndarray, source: np.ndarray, weights: np.ndarray, cores: int
    ) -> np.ndarray:
        """Sends `rows[i]` to the (rank, token, k) in `source[i]`, and returns this rank's sums."""
        self.expand_x.write(slice(len(rows)), rows)
        self.source.write(slice(len(rows)), source.astype(np.int32))
        self.rank.launch(self.kernel, cores, args=(len(rows), weights))
        return self.output.read(ALL)

    def kernel(self, core: ranks.Core, rows: int, weights: np.ndarray) -> None:
        self.send(core, share(core, rows))
        self.receive(core, share(core, self.tokens), weights)

    def send(self, core: ranks.Core, rows: range) -> None:
        copy = self.rank.copy
        mte2, mte3 = core.pipe("MTE2"), core.pipe("MTE3")
        info = core.scratch("info", 3, np.int32)
        row = core.scratch("row", self.hidden, bfloat16).at(ALL)
        one = core.scratch("one", 1, np.int32)

        one.write(0, 1)
        for i in rows:
            core.set_flag(mte3, mte2)
            core.wait_flag(mte3, mte2)
            copy(info.at(ALL), self.source.at(i), queue=mte2)
            core.set_flag(mte2, core.scalar)
            core.wait_flag(mte2, core.scalar)
            peer, token, k = info.read(ALL).tolist()
            copy(row, self.expand_x.at(i), queue=mte2)
            core.set_flag(mte2, mte3)
            core.wait_flag(mte2, mte3)
            copy(self.results.at(token * self.top_k + k, peer=peer), row, queue=mte3)
            core.order(mte3, mte3)
            self.arrived.add(peer, token, one.at(0), queue=mte3)

    def receive(self, core: ranks.Core, tokens: range, weights: np.ndarray) -> None:
        copy = self.rank.copy
        mte2, mte3, v = core.pipe("MTE2"), core.pipe("MTE3"), core.pipe("V")
        buffer = core.scratch("out", self.hidden, bfloat16)
        out = buffer.at(ALL)
        mul = core.scratch("mul", self.hidden, np.float32).at(ALL)
        total = core.scratch("sum", self.hidden, np.float32).at(ALL)

        for token in tokens:
            self.wait_for_rows(core, token, buffer)
            copy(total, 0, queue=v)
            for k in range(self.top_k):
                core.set_flag(v, mte2)
                core.wait_flag(v, mte2)
                copy(out, self.results.at(token * self.top_k + k), queue=mte2)
                core.set_flag(mte2, v)
                core.wait_flag(mte2, v)
                copy(mul, out, via=widen, queue=v)
                core.order(v, v)
                copy(mul, mul, float(weights[token, k]), via=np.multiply, queue=v)
                core.order(v, v)
                copy(total, total, mul, via=np.add, queue=v)
            core.order(v, v)
            copy(out, total, via=round_ties_away, queue=v)
            core.set_flag(v, mte3)
            core.wait_flag(v, mte3)
            copy(self.output.at(token), out, queue=mte3)

    def wait_for_rows(self, core: ranks.Core, token: int, out: ranks.Window) -> None:
        """The kernel polls through the first word of the buffer that its last sum left from."""
        mte2, mte3 = core.pipe("MTE2"), core.pipe("MTE3")
        core.set_flag(mte3, mte2)
        core.wait_flag(mte3, mte2)
        while True:
            self.rank.copy(out.at(FIRST_WORD), self.arrived.at(token), via=as_halves, queue=mte2)
            core.set_flag(mte2, core.scalar)
            core.wait_flag(mte2, core.scalar)
            if out.read(FIRST_WORD).view(np.int32)[0] == self.top_k:
                return
            self.rank.idle()  # the device just spins


def share(core: ranks.Core, count: int) -> range:
    return range(count * core.index // core.count, count * (core.index + 1) // core.count)


def as_halves(word: np.ndarray) -> np.ndarray:
    return np.atleast_1d(word).view(bfloat16)


def widen(row: np.ndarray) -> np.ndarray:
    return row.astype(np.float32)


def round_ties_away(row: np.ndarray) -> np.ndarray:
    """A bfloat16 is the top half of a float32, and its sign is apart from its magnitude."""
    return ((row.view(np.uint32) + 0x8000) >> 16).astype(np.uint16).view(bfloat16)


def main(rank: ranks.Rank, cores: int = 2, tokens: int = 4, top_k: int = 2) -> list[float]:
    """A token's k-th expert is k ranks further round the ring, and gives 10 * token + its rank."""
    pairs = [(token, k) for token in range(tokens) for k in range(top_k)]
    source = np.array([((rank.id - k) % rank.size, token, k) for token, k in pairs])
    rows = np.array([[10 * token + rank.id] * 4 for token, _ in pairs], bfloat16)
    weights = np.full((tokens, top_k), 1 / top_k, np.float32)
    output = Combine(rank, tokens, top_k, hidden=4)(rows, source, weights, cores)
    return widen(output[:, 0]).tolist()


if __name__ == "__main__":
    print(ranks.run(main, 2, backend="mpi"))
