"""Codes and scales that travel together."""

from dataclasses import dataclass
from operator import index
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from quant._arguments import require_shape, typed_array, whole_number
from quant._arrays import (
    FLOAT32,
    SIXTEEN_BIT,
    UINT8,
    Array,
    Rows,
    as_rows,
    ceil_div,
    e8m0_as_bytes,
    row_blocks,
)
from quant._formats import E2M1, E4M3, FloatFormat, Format, format_named

MX_BLOCK = 32
NVFP4_BLOCK = 16


@dataclass(frozen=True, kw_only=True, eq=False)
class Quantized:
    """A quantised array. Making one checks shapes and dtypes, and copies nothing.

    Attributes:
        codes: The device's bytes: [..., R] of int8 or an ml_dtypes FP8 type, or uint8 [..., R / 2]
            for a 4-bit format. Either byte type may be passed in, so received bytes need no cast.
        scale: Without `block`, float32 [...]. With it, [..., ceil(R / block)] of float32, or of
            bfloat16 or float16 for integer codes. For MX, e8m0 bytes, uint8
            [..., ceil(R / 64), 2], which may be passed as float8_e8m0fnu. For NVFP4,
            float8_e4m3fn [..., ceil(R / 16)], which may be passed as uint8.
        format: The name of the element format.
        shape: The shape of the array that was quantised, [..., R].
        offset: float32 [...] if asymmetric, else None.
        block: Elements per scale along the last axis: 32 for MX, 16 for NVFP4, None for one scale
            per row.
        row_scale: For NVFP4, float32 [...], which multiplies the row's block scales. Else None.
    """

    codes: Array
    scale: Array
    format: str
    shape: tuple[int, ...]
    offset: Array | None = None
    block: int | None = None
    row_scale: Array | None = None

    def __post_init__(self) -> None:
        element = format_named(self.format)
        try:
            shape = tuple(map(index, self.shape))
        except TypeError:
            raise ValueError(f"shape is {self.shape!r}, but must be a tuple of integers") from None
        if not shape:
            raise ValueError("shape is (), but must have at least one axis")
        accepted = list(dict.fromkeys([element.storage, UINT8, np.dtype(np.int8)]))
        fix = "pass the device's bytes, or quantise the values"
        codes = typed_array("codes", self.codes, accepted, fix).view(element.storage)
        require_shape("codes", codes, element.packed_shape(shape), f"{shape} in {self.format}")
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "codes", codes)
        if self.row_scale is not None:
            self._set_nvfp4_scales()
            return
        object.__setattr__(self, "scale", e8m0_as_bytes(self.scale))
        if self.scale.dtype == E4M3.storage:
            raise ValueError("scale holds e4m3, but row_scale is None; NVFP4 needs both")
        if self.block is not None:
            object.__setattr__(self, "block", whole_number("block", self.block, least=1))
            object.__setattr__(self, "scale", self._checked_block_scale(element, self.block))
            return
        if np.asarray(self.scale).dtype == UINT8:
            raise ValueError(f"scale holds MX bytes, but block is None; pass block={MX_BLOCK}")
        for name in ("scale",) if self.offset is None else ("scale", "offset"):
            self._set_per_row(name)

    def _set_per_row(self, name: str) -> None:
        per_row = typed_array(name, getattr(self, name), [FLOAT32])
        require_shape(name, per_row, self.shape[:-1], "one per row")
        object.__setattr__(self, name, per_row)

    def _set_nvfp4_scales(self) -> None:
        for name, wanted in (("format", E2M1.name), ("block", NVFP4_BLOCK)):
            if getattr(self, name) != wanted:
                raise ValueError(
                    f"{name} is {getattr(self, name)!r}, but must be {wanted!r} with a row_scale, "
                    "which only NVFP4 has"
                )
        if self.offset is not None:
            raise ValueError("offset is given, but must be None with a row_scale")
        scale = typed_array("scale", self.scale, [E4M3.storage, UINT8], "pass the e4m3 bytes")
        shape = (*self.shape[:-1], ceil_div(self.shape[-1], NVFP4_BLOCK))
        require_shape("scale", scale, shape, f"one per {NVFP4_BLOCK} elements")
        object.__setattr__(self, "scale", scale.view(E4M3.storage))
        object.__setattr__(self, "block", NVFP4_BLOCK)
        self._set_per_row("row_scale")

    def _checked_block_scale(self, element: Format, block: int) -> Array:
        is_float = isinstance(element, FloatFormat)
        if not is_float and self.scale.dtype not in SIXTEEN_BIT:
            raise ValueError(
                f"block is {block}, but must be None: {self.format} is scaled by row, "
                "unless its scales are bfloat16 or float16"
            )
        if self.offset is not None:
            raise ValueError(f"offset is given, but must be None with block={block}")
        scale = typed_array("scale", self.scale, [FLOAT32, UINT8] if is_float else SIXTEEN_BIT)
        if scale.dtype != UINT8:
            blocks = ceil_div(self.shape[-1], block)
            require_shape("scale", scale, (*self.shape[:-1], blocks), f"one per {block} elements")
        elif block == MX_BLOCK:
            require_shape("scale", scale, mx_scale_shape(self.shape), "a pair per 64 elements")
        else:
            hint = "; NVFP4's need a row_scale" if block == NVFP4_BLOCK else ""
            raise ValueError(
                f"block is {block}, but must be {MX_BLOCK} for MX's uint8 scales{hint}"
            )
        return scale

    def dequantize(self) -> NDArray[np.float32]:
        """Return `(code - offset) * scale` as a new float32 array of `shape`.

        For NVFP4 it is `code * (scale * row_scale)`. A row or block that held inf or NaN comes
        back with no finite value.
        """
        element, width = format_named(self.format), self.shape[-1]
        out = np.empty(self.shape, np.float32)
        if not out.size:
            return out
        codes, rows = Rows(self.codes), as_rows(out)
        scale = self.scale.reshape(len(rows), *self.scale.shape[out.ndim - 1 :])
        block = min(self.block or width, width)
        with np.errstate(all="ignore"):
            for part in row_blocks(0, len(rows), width):
                values = element.decode(codes[part])
                if self.offset is not None:
                    values -= self.offset.flat[part][:, None]
                factors = _factors(scale[part], self.block, width)
                if self.row_scale is not None:
                    factors = factors * self.row_scale.flat[part][:, None]
                if factors.shape[1] > 1:
                    factors = factors.repeat(block, axis=1)[:, :width]
                np.multiply(values, factors, out=rows[part])
        return out


def mx_scale_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The device pads each row to an even number of blocks."""
    return (*shape[:-1], ceil_div(shape[-1], 2 * MX_BLOCK), 2)


def block_scales(q: Quantized, rows: Any = ...) -> NDArray[np.float32]:
    """The exact factor of each block that holds elements, [..., blocks]. Do not write to it.

    A `scale` per row counts as one block, and `row_scale` is left out. `rows` indexes the leading
    axes.
    """
    return _factors(np.asarray(q.scale[rows]), q.block, q.shape[-1])


def row_scales(q: Quantized) -> Array | None:
    """The float32 factor [...] that a whole row shares, if there is one."""
    return q.scale if q.block is None else q.row_scale


def _factors(scale: Array, block: int | None, width: int) -> NDArray[np.float32]:
    if block is None:
        return scale[..., None]
    if scale.dtype != UINT8:
        return scale.astype(np.float32, copy=False)
    exponents: Array = scale.reshape(*scale.shape[:-2], 2 * scale.shape[-2])[
        ..., : ceil_div(width, block)
    ]
    return np.asarray(exponents.view(ml_dtypes.float8_e8m0fnu), np.float32)
