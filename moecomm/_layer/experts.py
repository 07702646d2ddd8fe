"""A group of SwiGLU experts, in one number format."""

import dataclasses
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

import quant
from moecomm._arrays import Array, Floats, Ints
from moecomm._model.expert import Expert, Matrix, dequantized
from moecomm._transport.formats import FORMATS
from moecomm._transport.wire import Rows, narrowed, quantize, scales_of, take_rows

_FEWEST_ROWS = 256  # at a time; with fewer, widening the weights again would dominate
_MOST_PARTS = 16


class Experts:
    """Grouped matmul, SwiGLU, quant, grouped matmul. Weights and rows share one format."""

    def __init__(self, experts: Iterable[Expert], format: str, dtype: np.dtype[Any]) -> None:
        """The experts are of one kind: all routed, or one shared."""
        self._format = format
        self._dtype = dtype
        converted = [
            dataclasses.replace(
                each, gate_up=self._weight(each.gate_up), down=self._weight(each.down)
            )
            for each in experts
        ]
        matrices = zip(*((each.gate_up, each.down) for each in converted), strict=True)
        biases = zip(*(each.biases for each in converted), strict=True)
        self._stacks = [_stacked(group) for group in matrices]
        self._biases = [np.stack(group) for group in biases]
        self._swiglu = dataclasses.asdict(converted[0].swiglu) if converted else {}
        self._gate = converted[0].gate if converted else None

    def __call__(self, rows: Rows, counts: Ints, format: str) -> Array:
        """`rows` are sorted by expert, and in `format`, which need not be the experts' own."""
        out, ends = np.empty(rows.shape, self._dtype), np.cumsum(counts)
        # In parts, so that the wide values between the matmuls never exist for all rows at once.
        step = max(_FEWEST_ROWS, -(-len(out) // _MOST_PARTS))
        for start in range(0, len(out), step):
            part = slice(start, start + step)
            sizes = np.diff(ends.clip(start, start + step), prepend=start)
            some = take_rows(rows, part)
            out[part] = self._compute(self._converted(some, format), sizes)
            if self._gate is not None:
                out[part] = _gated(out[part], some, self._gate)
        return out

    def _weight(self, matrix: Matrix) -> Rows:
        """Codes that a checkpoint has in this very format are used as they are."""
        format = FORMATS[self._format]
        own = format.element, format.block
        if isinstance(matrix, quant.Quantized) and (matrix.format, matrix.block) == own:
            return matrix
        with np.errstate(over="ignore"):  # a weight past float16 shows in the output
            return quantize(dequantized(matrix).astype(self._dtype, copy=False), self._format)

    def _converted(self, rows: Rows, format: str) -> Rows:
        if format == self._format:
            return rows
        return quantize(narrowed(rows, self._dtype), self._format)

    def _compute(self, rows: Rows, counts: Ints) -> Array:
        gate_up, down = self._stacks
        gate_up_bias, down_bias = self._biases or (None, None)
        matmul = partial(quant.grouped_matmul, counts=counts, dtype=self._dtype)
        activated = quant.swiglu(matmul(rows, gate_up, bias=gate_up_bias), **self._swiglu)
        return matmul(quantize(activated, self._format), down, bias=down_bias)


def _gated(results: Array, tokens: Rows, gate: Floats) -> Array:
    """The gate is not quantised, and sees the tokens as they came."""
    with np.errstate(all="ignore"):
        # Not a matmul, whose last bit would depend on how the tokens are batched.
        logits = (dequantized(tokens).astype(np.float64) * gate).sum(axis=1, keepdims=True)
        factors = (1 / (1 + np.exp(-logits))).astype(np.float32)
        return np.asarray((results.astype(np.float32) * factors).astype(results.dtype))


def _stacked(matrices: tuple[Any, ...]) -> Rows:
    first = matrices[0]
    if not isinstance(first, quant.Quantized):
        return np.stack(matrices)
    parts: dict[str, Any] = {
        name: np.stack([getattr(matrix, name) for matrix in matrices])
        for name in ("codes", *scales_of(first))
    }
    return dataclasses.replace(first, shape=(len(matrices), *first.shape), **parts)
