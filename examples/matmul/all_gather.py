"""A projection whose weights are split by output channel, so every rank needs all the tokens.

Each rank quantises its own tokens to int8. They travel with their scales, in two slices, while two
cores multiply. See docs/matmul.md.
"""

import numpy as np
from ml_dtypes import bfloat16

import moecomm
import quant
import ranks

TOKENS, HIDDEN, CHANNELS = 6, 64, 8  # on each rank


def seeded(rows: int, *seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((rows, HIDDEN)).astype(bfloat16)


def main(rank: ranks.Rank, steps: int = 1) -> tuple[int, ...]:
    tiling = moecomm.Tiling(tile=(4, 8), cores=2, tail_slices=1, tail_rows=2)
    matmul = moecomm.AllGatherMatmul(rank, tiling)
    weights = quant.dynamic_quant(seeded(CHANNELS, 0, rank.id))

    for step in range(1, steps + 1):
        tokens = quant.dynamic_quant(seeded(TOKENS, step, rank.id))
        out = matmul(tokens, weights, transpose_b=True)

        all_tokens = np.concatenate([seeded(TOKENS, step, each) for each in range(rank.size)])
        expected = quant.quant_matmul(quant.dynamic_quant(all_tokens), weights, transpose_b=True)
        assert out.tobytes() == expected.tobytes()
    return out.shape


if __name__ == "__main__":
    print(ranks.run(main, 3, args=(4,), backend="mpi"))
