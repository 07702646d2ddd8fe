"""A group of SwiGLU experts, in one number format."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

import quant
from moecomm._arrays import Array, Floats, Ints
from moecomm._errors import InputError
from moecomm._exchange.spec import ExchangeSpec
from moecomm._exchange.wire import FOUR_BIT, Rows, quantize
from moecomm._layer.model import Model


class Experts:
    """Grouped matmul, SwiGLU, quant, grouped matmul. Weights are quantised like the tokens."""

    def __init__(
        self, matrices: Iterable[tuple[Array, Array]], format: str, dtype: np.dtype[Any]
    ) -> None:
        self._format = format
        self._dtype = dtype
        converted = [
            [quantize(matrix.astype(dtype, copy=False), format) for matrix in pair]
            for pair in matrices
        ]
        self._stacks = [_stacked(group) for group in zip(*converted, strict=True)]

    def __call__(self, rows: Rows, counts: Ints) -> Array:
        """`rows` are sorted by expert, and already in the format."""
        if not self._stacks:
            return np.empty(rows.shape, self._dtype)
        gate_up, down = self._stacks
        projected = quant.grouped_matmul(rows, gate_up, counts=counts, dtype=self._dtype)
        activated = quantize(quant.swiglu(projected), self._format)
        return quant.grouped_matmul(activated, down, counts=counts, dtype=self._dtype)


class StandIns:
    """Experts with no weights, for running the exchange alone. Each only scales its rows."""

    def __init__(self, experts: Ints, dtype: np.dtype[Any]) -> None:
        self._gains = stand_in_gain(experts)
        self._dtype = dtype

    def __call__(self, rows: Rows, counts: Ints) -> Array:
        values = rows.dequantize() if isinstance(rows, quant.Quantized) else rows.astype(np.float32)
        values *= np.repeat(self._gains, counts)[:, None]
        return values.astype(self._dtype)


def stand_in_gain(experts: Ints) -> Floats:
    """From 0.5 to 1, and unlike the neighbours', so that a row sent to the wrong expert shows."""
    return (0.5 + experts * 37 % 127 / 254).astype(np.float32)


def require_runnable(model: Model, spec: ExchangeSpec) -> None:
    if model.unsupported:
        raise InputError(
            f"the experts of {model.name!r} cannot be run ({model.unsupported}): "
            "run the exchange only"
        )
    if spec.quant in FOUR_BIT and (odd := [w for w in (model.width, model.shared_width) if w % 2]):
        raise InputError(
            f"{model.name!r} has experts of width {odd[0]}, but {spec.quant} packs two "
            "elements to a byte: use an 8-bit format"
        )


def _stacked(matrices: tuple[Any, ...]) -> Rows:
    first = matrices[0]
    if not isinstance(first, quant.Quantized):
        return np.stack(matrices)
    return dataclasses.replace(
        first,
        codes=np.stack([matrix.codes for matrix in matrices]),
        scale=np.stack([matrix.scale for matrix in matrices]),
        shape=(len(matrices), *first.shape),
    )
