"""A group of SwiGLU experts, in one number format."""

import dataclasses
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

import quant
from moecomm._arrays import Array, Floats, Ints
from moecomm._errors import InputError, require_choice
from moecomm._model.expert import Expert, Matrix, dequantized
from moecomm._model.model import Model
from moecomm._transport.formats import FORMATS
from moecomm._transport.wire import Rows, narrowed, quantize, scales_of, take_rows

_FEWEST_ROWS = 256  # at a time; with fewer, widening the weights again would dominate
_STAND_IN_ROWS = 64  # at a time, so that their float32 copy stays small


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
        step = rows_at_a_time(len(out))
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


def rows_at_a_time(rows: int) -> int:
    return max(_FEWEST_ROWS, -(-rows // 16))


class StandIns:
    """Experts with no weights, for running the exchange alone. Each only scales its rows.

    `gains` gives an expert's factor: one number, or one for each column.
    """

    def __init__(self, experts: Ints, gains: Callable[[int], Floats], dtype: np.dtype[Any]) -> None:
        self._gains = np.array([gains(expert) for expert in experts.tolist()], np.float32)
        self._dtype = dtype

    def __call__(self, rows: Rows, counts: Ints, format: str) -> Array:
        out, slots = np.empty(rows.shape, self._dtype), np.repeat(np.arange(len(counts)), counts)
        for start in range(0, len(out), _STAND_IN_ROWS):
            part = slice(start, start + _STAND_IN_ROWS)
            some = take_rows(rows, part)
            wide = some.dequantize() if isinstance(some, quant.Quantized) else some.astype("f4")
            out[part] = wide * self._gains[slots[part]]
        return out


def stand_in_gain(expert: int) -> Floats:
    """From 0.5 to 1, and unlike the neighbours', so that a row sent to the wrong expert shows."""
    return np.array([0.5 + expert * 37 % 127 / 254], np.float32)


def expert_format(wire: str, chosen: str | None) -> str:
    """The format of the experts behind that wire format, unless another was chosen."""
    if chosen is None:
        return FORMATS[wire].experts or wire
    if isinstance(chosen, str) and chosen in FORMATS and (other := FORMATS[chosen].experts):
        raise InputError(
            f"--expert-quant is {chosen!r}, but the matmuls take no offsets: use {other}"
        )
    usable = [name for name, format in FORMATS.items() if not format.experts]
    require_choice("--expert-quant", chosen, usable)
    return chosen


def require_runnable(model: Model, format: str) -> None:
    if model.unsupported:
        raise InputError(
            f"the experts of {model.name!r} cannot be run ({model.unsupported}): "
            "run the exchange only"
        )
    require_packable(model, format)


def require_shareable(model: Model, experts: int, format: str) -> None:
    """Whether the model's shared experts can be laid on ranks, as so many."""
    if not experts:
        return
    if not model.shared_width:
        raise InputError(
            f"shared ranks were asked for, but {model.name!r} has no shared expert: "
            "leave them out, or use a model that has one"
        )
    width, rest = divmod(model.shared_width, experts)
    if rest or not FORMATS[format].can_pack(width):
        raise InputError(
            f"shared_experts is {experts}, but the shared width of {model.name!r}, "
            f"{model.shared_width}, has no {experts} equal parts that {format} can pack: use 1"
        )


def require_packable(model: Model, format: str) -> None:
    widths = model.width, model.shared_width
    if odd := [width for width in widths if not FORMATS[format].can_pack(width)]:
        raise InputError(
            f"{model.name!r} has experts of width {odd[0]}, but {format} packs two "
            "elements to a byte: use an 8-bit format for --expert-quant"
        )
    if not FORMATS[format].can_pack(model.hidden):
        raise InputError(
            f"{model.name!r} has hidden {model.hidden}, but {format} packs two "
            "elements to a byte: use an 8-bit format for --expert-quant"
        )


def _stacked(matrices: tuple[Any, ...]) -> Rows:
    first = matrices[0]
    if not isinstance(first, quant.Quantized):
        return np.stack(matrices)
    parts: dict[str, Any] = {
        name: np.stack([getattr(matrix, name) for matrix in matrices])
        for name in ("codes", *scales_of(first))
    }
    return dataclasses.replace(first, shape=(len(matrices), *first.shape), **parts)
