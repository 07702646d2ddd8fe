"""The vector pipe hands a buffer back for the next load, and then works in it once more."""

import numpy as np

import ranks


def broken(rank: ranks.Rank) -> None:
    x = rank.window("x", (2, 4), np.float32, fill=-3)

    def kernel(core: ranks.Core) -> None:
        mte2, v = core.pipe("MTE2"), core.pipe("V")
        buffer = core.scratch("buffer", (1, 4), np.float32).at(0)
        out = core.scratch("out", (2, 4), np.float32)
        core.set_flag(v, mte2)  # the buffer starts free
        for i in range(2):
            core.wait_flag(v, mte2)
            rank.copy(buffer, x.at(i), queue=mte2)
            core.order(mte2, v)
            rank.copy(buffer, buffer, via=np.abs, queue=v)
            core.set_flag(v, mte2)
            core.order(v, v)
            rank.copy(out.at(i), buffer, via=np.rint, queue=v)
        core.wait_flag(v, mte2)

    rank.launch(kernel, 1)


def fixed(rank: ranks.Rank) -> None:
    x = rank.window("x", (2, 4), np.float32, fill=-3)

    def kernel(core: ranks.Core) -> None:
        mte2, v = core.pipe("MTE2"), core.pipe("V")
        buffer = core.scratch("buffer", (1, 4), np.float32).at(0)
        out = core.scratch("out", (2, 4), np.float32)
        core.set_flag(v, mte2)
        for i in range(2):
            core.wait_flag(v, mte2)
            rank.copy(buffer, x.at(i), queue=mte2)
            core.order(mte2, v)
            rank.copy(buffer, buffer, via=np.abs, queue=v)
            core.order(v, v)
            rank.copy(out.at(i), buffer, via=np.rint, queue=v)
            core.set_flag(v, mte2)  # after the buffer's last use
        core.wait_flag(v, mte2)

    rank.launch(kernel, 1)
