"""`grouped_matmul` against float32 BLAS of the same shape, on one thread."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

import quant
from scripts.benchmarks.timing import Comparison, compare, show

Array = NDArray[Any]

GROUPS, ROWS = 8, 128
SHAPES = ((1024, 1024), (2048, 4096), (7168, 1024))  # K, N
QUANTISERS: dict[str, Callable[[Array], quant.Quantized]] = {
    "int8": quant.dynamic_quant,
    "fp8": quant.block_quant,
    "mxfp8": quant.mx_quant,
    "mxfp4": partial(quant.mx_quant, format="e2m1"),
}


def close(ours: Array, blas: Array) -> bool:
    """Equal but for the rounding to bfloat16, and float32's own error where terms cancel."""
    return np.allclose(ours.astype(np.float32), blas.reshape(ours.shape), rtol=2**-8, atol=1e-3)


def against_blas(format: str, depth: int, channels: int, repeats: int) -> Comparison:
    rng = np.random.default_rng(0)
    x, weight = (
        QUANTISERS[format](rng.standard_normal(shape, np.float32).astype(ml_dtypes.bfloat16))
        for shape in ((GROUPS * ROWS, depth), (GROUPS, channels, depth))
    )
    # The baseline gets its operands ready to multiply: only we pay for decoding and scaling.
    left, right = x.dequantize().reshape(GROUPS, ROWS, depth), weight.dequantize()
    return compare(
        f"{format}, K {depth}, N {channels}",
        lambda: quant.grouped_matmul(x, weight, counts=[ROWS] * GROUPS),
        "float32 BLAS",
        lambda: left @ right.mT,
        agree=close,
        repeats=repeats,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="timed calls of each side")
    parser.add_argument("--formats", nargs="+", choices=QUANTISERS, default=["int8"])
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error(f"--repeats is {options.repeats}, but must be 1 or more")
    with threadpool_limits(1):
        rows = [
            against_blas(format, depth, channels, options.repeats)
            for format in options.formats
            for depth, channels in SHAPES
        ]
    show(f"{GROUPS} groups of {ROWS} rows, one thread, median of {options.repeats}", rows)
    for row in rows:
        print(f"{row.name}: {1 / row.speedup:.2f} times as long as BLAS")


if __name__ == "__main__":
    main()
