"""A projection whose weights are split along K, so the ranks' products have to be added.

Each rank multiplies its share of every token in MXFP8, and ends with the sums of its own tokens.
The first slice of its product travels while two cores compute the second. See docs/matmul.md.
"""

import numpy as np
from ml_dtypes import bfloat16

import moecomm
import quant
import ranks

TOKENS, WIDTH, HIDDEN = 6, 64, 8  # a rank owns TOKENS rows of the sum, and WIDTH of K


def seeded(rows: int, *seed: int) -> quant.Quantized:
    values = np.random.default_rng(seed).standard_normal((rows, WIDTH)).astype(bfloat16)
    return quant.mx_quant(values, format="e4m3")


def main(rank: ranks.Rank, steps: int = 1) -> tuple[int, ...]:
    tiling = moecomm.Tiling(tile=(4, 8), cores=2, tail_slices=1, tail_rows=2)
    matmul = moecomm.MatmulReduceScatter(rank, tiling)
    weights = [seeded(HIDDEN, 0, each) for each in range(rank.size)]

    for step in range(1, steps + 1):
        shares = [seeded(rank.size * TOKENS, step, each) for each in range(rank.size)]
        out = matmul(shares[rank.id], weights[rank.id], transpose_b=True)

        total = sum(
            quant.quant_matmul(a, b, transpose_b=True, dtype=np.float32)
            for a, b in zip(shares, weights, strict=True)
        )
        assert np.array_equal(out, np.split(total, rank.size)[rank.id].astype(bfloat16))
    return out.shape


if __name__ == "__main__":
    print(ranks.run(main, 3, args=(4,), backend="mpi"))
