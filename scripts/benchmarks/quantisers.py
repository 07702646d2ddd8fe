"""The quantisers against torchao and plain NumPy, on one thread. Needs the `bench` extra."""

import argparse
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray
from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx  # type: ignore[import-untyped]

import quant
from scripts.benchmarks.timing import Comparison, compare, show

Array = NDArray[Any]

TORCH_FORMATS = {"e4m3": torch.float8_e4m3fn, "e2m1": torch.float4_e2m1fn_x2}


def numpy_int8(x: Array) -> tuple[Array, Array]:
    wide = x.astype(np.float32)
    multiplier = 127 / np.abs(wide).max(axis=1, keepdims=True)
    return np.rint(wide * multiplier).astype(np.int8), 1 / multiplier


def numpy_block_fp8(x: Array) -> tuple[Array, Array]:
    wide = x.astype(np.float32).reshape(-1, 128)
    largest = np.maximum(np.abs(wide).max(axis=1, keepdims=True), 1e-4)
    return (wide * (448 / largest)).astype(ml_dtypes.float8_e4m3fn), largest / 448


def same_bytes(q: quant.Quantized, theirs: tuple[Array, Array]) -> bool:
    return [q.codes.tobytes(), q.scale.tobytes()] == [part.tobytes() for part in theirs]


def against_numpy(x: Array, repeats: int) -> Iterator[Comparison]:
    yield compare(
        "dynamic_quant int8",
        lambda: quant.dynamic_quant(x),
        "NumPy",
        lambda: numpy_int8(x),
        agree=same_bytes,
        repeats=repeats,
    )
    yield compare(
        "block_quant e4m3",
        lambda: quant.block_quant(x),
        "NumPy",
        lambda: numpy_block_fp8(x),
        agree=same_bytes,
        repeats=repeats,
    )


def against_torchao(x: Array, format: str, repeats: int) -> Iterator[Comparison]:
    tensor, element = torch.from_numpy(x.view(np.int16)).view(torch.bfloat16), TORCH_FORMATS[format]

    def their_bytes() -> tuple[Array, Array]:
        scale, codes = to_mx(tensor, element, 32)
        return codes.view(torch.uint8).numpy(), scale.view(torch.uint8).numpy()

    yield compare(
        f"mx_quant {format}",
        lambda: quant.mx_quant(x, format=format),
        "torchao to_mx",
        their_bytes,
        agree=same_bytes,
        repeats=repeats,
    )
    scale, codes = to_mx(tensor, element, 32)
    yield compare(
        f"dequantize MX {format}",
        quant.mx_quant(x, format=format).dequantize,
        "torchao to_dtype",
        lambda: to_dtype(codes, scale, element, 32, torch.float32).numpy(),
        agree=np.array_equal,
        repeats=repeats,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9, help="timed calls of each side")
    repeats = parser.parse_args().repeats
    if repeats < 1:
        parser.error(f"--repeats is {repeats}, but must be 1 or more")
    torch.set_num_threads(1)
    x = np.random.default_rng(0).standard_normal((1024, 7168)).astype(ml_dtypes.bfloat16)
    rows = list(against_numpy(x, repeats))
    for format in TORCH_FORMATS:
        rows += against_torchao(x, format, repeats)
    show(f"1024 x 7168 bfloat16, one thread, median of {repeats}", rows)


if __name__ == "__main__":
    main()
