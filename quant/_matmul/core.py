"""The product of two matrices of codes, and the steps that turn its sums into results."""

from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quant._arrays import Array, DType, row_blocks
from quant._formats import Format, IntegerFormat, format_named
from quant._quantized import Quantized, block_scales

INT8: DType = np.dtype(np.int8)
INT32: DType = np.dtype(np.int32)
OFFSET_RANGE = (-256, 255)  # the device requantises through nine bits

# 1024 products of two int8 codes sum to at most 2**24, so float32 BLAS adds them exactly.
# NumPy's integer matmul has no BLAS and is far slower.
_CHUNK_DEPTH = 1024
# Elements widened at a time. The right side is widened again for each block of the left,
# so the left's blocks are large, and the right's are small enough to stay in the cache.
_LEFT_ELEMENTS = 1 << 22
_RIGHT_ELEMENTS = 1 << 18
_MAX_ROWS = 1024


@dataclass(frozen=True, kw_only=True)
class Operand:
    """A matrix whose rows run along K, with the scales that cannot wait until after the sum.

    Attributes:
        data: Codes of `element`, or 16-bit floats if that is None.
        depth: K, in elements.
        block: Elements per column of `factors`, which is float32 [rows, blocks].
        narrow_factors: Whether the factors are 8-bit floats, as in MX and NVFP4. A code times
            such a factor has so few bits that products of those are exact.
    """

    data: Array
    depth: int
    element: Format | None = None
    block: int | None = None
    factors: Array | None = None
    narrow_factors: bool = False

    @classmethod
    def of(cls, source: Array | Quantized, part: slice | int | EllipsisType = ...) -> "Operand":
        """The matrix `source[part]`. A scale per row is left to the `Epilogue`."""
        if not isinstance(source, Quantized):
            return cls(data=source[part], depth=source.shape[-1])
        return cls(
            data=source.codes[part],
            depth=source.shape[-1],
            element=format_named(source.format),
            block=source.block,
            factors=None if source.block is None else block_scales(source, part),
            narrow_factors=source.scale.itemsize == 1,
        )

    def widen(self, rows: slice, chunk: slice) -> Array:
        """A part of the matrix, exactly, in the type that BLAS multiplies it in."""
        if self.element is None:
            return self.data[rows, chunk].astype(np.float64, order="C")
        bits = self.element.bits
        codes = self.data[rows, chunk.start * bits // 8 : chunk.stop * bits // 8]
        values = self.element.decode(codes)
        if isinstance(self.element, IntegerFormat):
            return values
        wide = values.astype(np.float64)
        if self.narrow_factors and self.factors is not None and self.block is not None:
            _scale_blocks(wide, self.factors[rows, chunk.start // self.block :], self.block)
        return wide


def _scale_blocks(values: NDArray[np.float64], factors: Array, block: int) -> None:
    whole, ragged = divmod(values.shape[1], block)
    blocks = values[:, : whole * block].reshape(len(values), whole, block, copy=False)
    blocks *= factors[:, :whole, None].astype(np.float64)
    if ragged:
        values[:, -ragged:] *= factors[:, whole, None]


@dataclass(frozen=True, kw_only=True)
class Epilogue:
    """What is done to a sum, in the device's order. All are [N], but `token_scale` is [M]."""

    early_bias: Array | None = None
    channel_scale: Array | None = None
    token_scale: Array | None = None
    late_bias: Array | None = None
    offset: Array | None = None  # only for an int8 result
    keeps_integers: bool = False  # for an int32 result, which stops after the early bias

    def part(self, rows: slice, columns: slice) -> "Epilogue":
        """That of `out[rows, columns]` alone."""
        vectors: dict[str, Any] = {
            name: vector[rows if name == "token_scale" else columns]
            for name, vector in vars(self).items()
            if isinstance(vector, np.ndarray)
        }
        return replace(self, **vectors)

    def apply(self, sums: NDArray[np.float64], rows: slice, columns: slice) -> Array:
        if self.early_bias is not None:
            sums += self.early_bias[columns].astype(np.float64)
        if self.keeps_integers:
            return _within_int32(sums)
        tile = sums.astype(np.float32)
        if self.channel_scale is not None:
            tile *= self.channel_scale[columns]
        if self.token_scale is not None:
            tile *= self.token_scale[rows, None]
        if self.late_bias is not None:
            tile += self.late_bias[columns].astype(np.float32)
        if self.offset is None:
            return tile
        steps = np.rint(np.nan_to_num(tile, nan=0)).clip(*OFFSET_RANGE)
        steps += self.offset[columns]
        return np.clip(steps, -128, 127, out=tile)


def _within_int32(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    limits = np.iinfo(np.int32)
    outside = (sums < limits.min) | (sums > limits.max)
    if outside.any():
        raise ValueError(
            f"a sum is {int(sums[outside][0])}, but dtype is int32, which holds {limits.min} to "
            f"{limits.max}; choose a float dtype"
        )
    return sums


def multiply(left: Operand, right: Operand, epilogue: Epilogue, out: Array) -> None:
    """Fill `out` with `left @ right.T`, finished by `epilogue`.

    K is cut at the same places whatever the number of rows, and the chunks are added in order.
    So wherever BLAS sums a chunk exactly, its order of summation cannot show in the result.
    """
    # A float32 scale would make each product inexact, so it is applied to its block's sum instead.
    by_block = left.block is not None and not left.narrow_factors
    step = left.block if left.block and by_block else _CHUNK_DEPTH
    chunks = list(row_blocks(0, left.depth, 1, step))
    left_width = max(left.depth, _LEFT_ELEMENTS // _MAX_ROWS)
    with np.errstate(all="ignore"):
        for rows in row_blocks(0, len(left.data), left_width, _LEFT_ELEMENTS):
            widened = [left.widen(rows, chunk) for chunk in chunks]
            height = rows.stop - rows.start
            # The sums are passed over once per chunk, so they too must stay in the cache.
            right_width = max(min(step, left.depth), min(4 * height, _CHUNK_DEPTH))
            for columns in row_blocks(0, len(right.data), right_width, _RIGHT_ELEMENTS):
                # Starting from +0 also settles the sign of a zero sum, on which BLAS routines vary.
                sums = np.zeros((height, columns.stop - columns.start), np.float64)
                for number, chunk in enumerate(chunks):
                    partial = widened[number] @ right.widen(columns, chunk).T
                    if by_block and left.factors is not None and right.factors is not None:
                        partial *= right.factors[columns, number].astype(np.float64)
                        partial *= left.factors[rows, number, None].astype(np.float64)
                    sums += partial
                out[rows, columns] = epilogue.apply(sums, rows, columns)
