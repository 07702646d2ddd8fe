"""A small Ascend kernel, ported with its missing flag and then mended. See docs/porting.md."""

import numpy as np

import ranks

ALL = slice(None)
CORES, HIDDEN = 2, 4


class Scale:
    """Doubles each of a rank's rows, and stores it in the next rank's inbox."""

    def __init__(self, rank: ranks.Rank, rounds: int) -> None:
        self.rank, self.rows = rank, CORES * rounds
        self.peer = (rank.id + 1) % rank.size
        self.x = rank.window("x", (self.rows, HIDDEN), np.float32)
        self.inbox = rank.window("inbox", (self.rows, HIDDEN), np.float32)
        for i in range(self.rows):
            self.x.write(i, 10 * rank.id + i)

    def run(self) -> list[float]:
        self.rank.launch(self.kernel, CORES)
        self.rank.sync()  # every rank's kernel has ended
        return self.inbox.read((ALL, 0)).tolist()

    def kernel(self, core: ranks.Core) -> None:
        mte2, v, mte3 = core.pipe("MTE2"), core.pipe("V"), core.pipe("MTE3")
        row = core.scratch("row", (1, HIDDEN), np.float32).at(0)
        out = core.scratch("out", (1, HIDDEN), np.float32).at(0)
        for i in range(core.index, self.rows, core.count):
            core.order(v, mte2)
            self.rank.copy(row, self.x.at(i), queue=mte2)
            core.order(mte2, v)
            self.rank.copy(out, row, 2, via=np.multiply, queue=v)
            core.order(v, mte3)
            self.rank.copy(self.inbox.at(i, peer=self.peer), out, queue=mte3)


class FixedScale(Scale):
    def kernel(self, core: ranks.Core) -> None:
        mte2, v, mte3 = core.pipe("MTE2"), core.pipe("V"), core.pipe("MTE3")
        row = core.scratch("row", (1, HIDDEN), np.float32).at(0)
        out = core.scratch("out", (1, HIDDEN), np.float32).at(0)
        for i in range(core.index, self.rows, core.count):
            core.order(v, mte2)
            self.rank.copy(row, self.x.at(i), queue=mte2)
            core.order(mte2, v)
            core.order(mte3, v)  # the last result has left `out`
            self.rank.copy(out, row, 2, via=np.multiply, queue=v)
            core.order(v, mte3)
            self.rank.copy(self.inbox.at(i, peer=self.peer), out, queue=mte3)


def ported(rank: ranks.Rank, rounds: int = 2) -> list[float]:
    return Scale(rank, rounds).run()


def fixed(rank: ranks.Rank, rounds: int = 2) -> list[float]:
    return FixedScale(rank, rounds).run()


if __name__ == "__main__":
    print(ranks.run(ported, 2, backend="mpi"))
