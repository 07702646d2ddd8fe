"""How a token looks on the wire."""

import dataclasses
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

import quant
from moecomm._arrays import Array, Bytes, row_bytes
from moecomm._transport.formats import COMBINE_FORMATS, FORMATS, Format
from moecomm._transport.spec import ExchangeSpec

Rows = Array | quant.Quantized


def quantize(x: Array, name: str, **options: Any) -> Rows:
    """`x` in the format that `ExchangeSpec.quant` calls `name`. `options` go to its quantiser."""
    return _quantize(x, FORMATS[name], **options)


def _quantize(x: Array, format: Format, **options: Any) -> Rows:
    if format.quantizer is None:
        return x
    quantizer: Callable[..., quant.Quantized] = getattr(quant, format.quantizer)
    return quantizer(x, format=format.element, **format.options, **options)


def narrowed(rows: Rows, dtype: np.dtype[Any]) -> Array:
    """What the rows stand for, in the tokens' 16-bit type."""
    if not isinstance(rows, quant.Quantized):
        return rows
    with np.errstate(over="ignore"):
        return rows.dequantize().astype(dtype)


def take_rows(rows: Rows, index: slice | Array) -> Rows:
    if not isinstance(rows, quant.Quantized):
        return rows[index]
    codes = rows.codes[index]
    scales: dict[str, Any] = {name: part[index] for name, part in scales_of(rows).items()}
    return dataclasses.replace(rows, codes=codes, shape=(len(codes), rows.shape[1]), **scales)


def scales_of(rows: quant.Quantized) -> dict[str, Array]:
    """The fields that travel beside the codes, in their order on the wire."""
    parts = {"scale": rows.scale, "offset": rows.offset, "row_scale": rows.row_scale}
    return {name: part for name, part in parts.items() if part is not None}


class Wire:
    """Turns rows into bytes and back: `code_bytes` of elements and `scale_bytes` of scales each.

    A row's offset, or its own scale over those of its blocks, counts among its scales.
    """

    def __init__(self, format: Format, hidden: int, dtype: np.dtype[Any]) -> None:
        self.format, self.hidden, self.dtype = format, hidden, dtype
        self.blank = _quantize(np.empty((0, hidden), dtype), format)
        self.code_bytes, self.scale_bytes = (part.shape[1] for part in self.encode(self.blank))
        self.row_bytes: int = self.code_bytes + self.scale_bytes

    def carries(self, rows: quant.Quantized) -> bool:
        """Whether rows that were quantised elsewhere are in this very format."""
        blank = self.blank
        return isinstance(blank, quant.Quantized) and _layout(rows) == _layout(blank)

    @staticmethod
    def encode(rows: Rows) -> tuple[Bytes, Bytes]:
        if isinstance(rows, quant.Quantized):
            scales = [row_bytes(part) for part in scales_of(rows).values()]
            return row_bytes(rows.codes), np.concatenate(scales, axis=1)
        return row_bytes(rows), np.empty((len(rows), 0), np.uint8)

    def decode(self, codes: Bytes, scales: Bytes) -> Rows:
        blank = self.blank
        if not isinstance(blank, quant.Quantized):
            return _typed_like(blank, codes)
        parts: dict[str, Any] = {"codes": _typed_like(blank.codes, codes)}
        for name, part in scales_of(blank).items():
            width = row_bytes(part).shape[1]
            # A copy, since a float32 that follows an odd number of bytes would be misaligned.
            parts[name], scales = _typed_like(part, scales[:, :width].copy()), scales[:, width:]
        return dataclasses.replace(blank, shape=(len(codes), blank.shape[1]), **parts)

    def pack(self, rows: Array) -> Array:
        """16-bit rows as a result window holds them: unchanged, or as their codes and scales."""
        if self.format.quantizer is None:
            return rows
        return np.concatenate(self.encode(_quantize(rows, self.format)), axis=1)

    def unpack(self, packed: Array) -> Array:
        if self.format.quantizer is None:
            return packed
        return narrowed(self.decode(*np.hsplit(packed, [self.code_bytes])), self.dtype)


@lru_cache(maxsize=64)  # a plan asks thousands of times, and making one runs the quantiser
def wire_of(name: str, hidden: int, dtype: np.dtype[Any], *, is_combine: bool = False) -> Wire:
    return Wire((COMBINE_FORMATS if is_combine else FORMATS)[name], hidden, dtype)


def dispatch_wire(spec: ExchangeSpec) -> Wire:
    return wire_of(spec.quant, spec.hidden, spec.dtype)


def combine_wire(spec: ExchangeSpec) -> Wire:
    return wire_of(spec.combine_quant, spec.hidden, spec.dtype, is_combine=True)


def plain_wire(spec: ExchangeSpec) -> Wire:
    return wire_of("none", spec.hidden, spec.dtype)


def _layout(rows: quant.Quantized) -> tuple[object, ...]:
    return rows.format, rows.block, rows.scale.dtype, rows.shape[1:], *scales_of(rows)


def _typed_like(blank: Array, data: Bytes) -> Array:
    return np.ascontiguousarray(data).view(blank.dtype).reshape(len(data), *blank.shape[1:])
