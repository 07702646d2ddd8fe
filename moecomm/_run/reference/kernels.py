"""The calls to `quant`, each held against the textbook formula on the same operands.

The ranks call `quant` too, so a fault inside it would give equal bits on both sides. No bound on
the layer's final error can catch that soundly: one outlier can cost int4 all of its accuracy. But a
single step has a worst case that holds for every input, and a step that exceeds it is wrong.

Weights and products are large, so a quick pass in float32 first clears the channels that are
plainly right. Only the audit in float64, of those that remain, can fail a run.
"""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import ml_dtypes
import numpy as np

import quant
from moecomm._arrays import Array, Floats, Ints
from moecomm._model.model import SwiGlu
from moecomm._model.norm_options import NormOptions, keywords_of
from moecomm._transport.formats import FORMATS, Format

Rows = Array | quant.Quantized

_PLAIN = SwiGlu()
_ROWS_AT_A_TIME = 64
_NEGLIGIBLE = 1e-30  # below this, scales leave float32's range
_FLOAT32_ERROR = 1e-4  # allows for a few roundings, or a long sum, in float32


class Kernels:
    """The layer's steps in one format. `fault` describes the first one that was out of bounds."""

    def __init__(
        self, format: str, dtype: np.dtype[Any], among: Mapping[str, Format] = FORMATS
    ) -> None:
        self.fault: str | None = None
        self._name, self._format, self._dtype = format, among[format], dtype
        self._limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]

    def quantize(self, x: Array) -> Rows:
        rows = self._encode(x)
        for part in blocks(len(x)):
            self._audit_codes(take(rows, part), x[part])
        return rows

    def smoothed(self, x: Array, factors: Floats) -> Rows:
        """`x` times a factor for each column, quantised with no rounding between the two."""
        rows = self._encode(x, smooth=factors)
        for part in blocks(len(x)):
            self._audit_codes(take(rows, part), x[part].astype(np.float64) * factors)
        return rows

    def received(self, x: Array) -> Array:
        """What arrives of 16-bit rows that travel in this format."""
        if self._format.quantizer is None:
            return x
        return values_of(self.quantize(x)).astype(self._dtype)

    def convert(self, rows: Rows) -> Rows:
        """Rows of another format, put in this one by way of the 16-bit type."""
        return self.quantize(values_of(rows).astype(self._dtype))

    def project(self, rows: Rows, matrix: Rows, bias: Floats | None = None) -> Array:
        """`rows` times the transpose of `matrix`, which is first put in the same format."""
        weight, right = self._weight(matrix)
        out = quant.grouped_matmul(
            rows,
            _one_group(weight),
            counts=[rows.shape[0]],
            bias=None if bias is None else bias[None],
            dtype=self._dtype,
        )
        added = np.zeros(len(right), np.float32) if bias is None else bias
        for part in blocks(len(out)):
            left = values_of(take(rows, part))
            quick = (right @ left.T).T + added
            cleared = np.abs(out[part].astype(np.float32) - quick) < self._step(quick)
            channels = np.flatnonzero(~cleared.all(axis=0))
            self._audit_product(out[part, channels], left, right[channels], added[channels])
        return out

    def swiglu(self, x: Array, form: SwiGlu = _PLAIN) -> Array:
        out = quant.swiglu(x, **asdict(form))
        for part in blocks(len(x)):
            activated, up = swiglu_factors(x[part].astype(np.float64), form)
            exact = activated * up
            # In float32, a very negative gate gives exactly 0.
            self._audit("SwiGLU", out[part], exact, self._step(exact) + _NEGLIGIBLE * np.abs(up))
        return out

    def norm(
        self, x: Array, residual: Array, gain: Floats, epsilon: float, chosen: NormOptions
    ) -> quant.Normalized:
        options = {**self._format.options, **keywords_of(chosen)}
        beta = None if chosen.beta is None else np.full_like(gain, chosen.beta)
        out = quant.add_rms_norm_mx_quant(
            x, residual, gain, beta, epsilon=epsilon, format=self._format.element, **options
        )
        added = np.zeros_like(gain) if beta is None else beta
        half_steps = 2 if chosen.rounding == "floor" else 1
        for part in blocks(len(x)):
            total = x[part].astype(np.float64) + residual[part].astype(np.float64)
            self._audit("the norm's sum", out.x[part], total, self._step(total))
            squares = (total * total).sum(axis=1, keepdims=True)
            mean = squares / total.shape[1] + epsilon
            # The device's squares are float32, so it promises nothing for rows beyond that range.
            in_range = (squares < 1 / _NEGLIGIBLE) & (mean > _NEGLIGIBLE)
            rstd = np.where(in_range, 1 / np.sqrt(mean), np.nan)
            self._audit("the norm's 1/rms", out.rstd[part], rstd, _FLOAT32_ERROR * rstd)
            scaled = total * rstd * gain
            # A product that overflows float32 stays infinite, whatever beta then takes off it.
            exact = np.where(np.isinf(scaled.astype(np.float32)), np.inf, scaled + added)
            # The quantiser gets 16-bit values, and the largest may be rounded up to the next scale.
            rounded_up = np.abs(exact) + self._step(exact) / 2
            allowed = half_steps * self._worst_error(rounded_up) + 2 * self._step(exact)
            allowed += _FLOAT32_ERROR * np.abs(added)  # which may cancel the rest
            self._audit("the norm", values_of(take(out.y, part)), exact, allowed)
        return out

    def _weight(self, matrix: Rows) -> tuple[Rows, Floats]:
        """The matrix in this format, and what that stands for. Stored codes of it are kept."""
        if isinstance(matrix, quant.Quantized):
            if matrix.format == self._format.element and matrix.block == self._format.block:
                return matrix, values_of(matrix)
            matrix = values_of(matrix)
        matrix = matrix.astype(self._dtype, copy=False)
        weight = self._encode(matrix)
        values = values_of(weight)
        if self._format.quantizer:
            for part in blocks(len(matrix)):
                channels = part.start + self._suspect_codes(values[part], matrix[part])
                if channels.size:
                    self._audit_codes(take(weight, channels), matrix[channels])
        return weight, values

    def _encode(self, x: Array, **more: Floats) -> Rows:
        format = self._format
        if format.quantizer is None:
            return x
        quantizer = getattr(quant, format.quantizer)
        rows: Rows = quantizer(x, format=format.element, **format.options, **more)
        return rows

    def _audit_codes(self, rows: Rows, x: Array) -> None:
        if self._format.quantizer:
            exact = x.astype(np.float64)
            allowed = self._worst_error(exact)
            self._audit(f"{self._name} quantisation", values_of(rows), exact, allowed)

    def _suspect_codes(self, values: Floats, x: Array) -> Ints:
        """The rows whose quantised `values` are not plainly within the format's worst error."""
        exact, starts = x.astype(np.float32), range(0, x.shape[1], self._format.block or x.shape[1])
        errors, largest = (_largest(some, starts) for some in (values - exact, exact))
        return np.flatnonzero(~(errors <= self._format.worst_error * largest).all(axis=1))

    def _audit_product(self, got: Array, rows: Floats, channels: Floats, bias: Floats) -> None:
        left, right = rows.astype(np.float64), channels.astype(np.float64).T
        exact, magnitudes = left @ right + bias, np.abs(left) @ np.abs(right) + np.abs(bias)
        allowed = _FLOAT32_ERROR * magnitudes + self._step(exact)
        # A channel's scale is applied before the token's, and alone may leave float32's range.
        allowed += _NEGLIGIBLE * np.abs(left).max(axis=1, keepdims=True)
        allowed[:, np.abs(right).max(axis=0) > 1 / _NEGLIGIBLE] = np.inf
        self._audit("the matmul", got, exact, allowed)

    def _worst_error(self, x: Array) -> Array:
        width = x.shape[1]
        block = self._format.block or width
        largest = np.maximum.reduceat(np.abs(x), range(0, width, block), axis=1)
        most = min(float(self._limits.max), self._format.most_magnitude)
        largest[largest > most] = np.nan  # such a block comes out as NaN
        if least_share := self._format.least_share:
            largest = np.maximum(largest, least_share * largest.max(axis=1, keepdims=True))
        share = self._format.worst_error + _FLOAT32_ERROR
        errors = share * np.maximum(largest, max(self._format.least_magnitude, _NEGLIGIBLE))
        return np.asarray(errors.repeat(block, axis=1)[:, :width])

    def _step(self, exact: Array) -> Array:
        """At least the gap between two 16-bit numbers there."""
        return np.abs(exact) * float(self._limits.eps) + float(self._limits.smallest_subnormal)

    def _audit(self, step: str, got: Array, exact: Array, allowed: Array) -> None:
        # An overflow is no fault of the kernel, and shows in the output.
        judged = np.abs(exact) + allowed <= float(self._limits.max)
        wrong = judged & ~(np.abs(got.astype(np.float64) - exact) <= allowed)
        if wrong.any() and self.fault is None:
            self.fault = (
                f"{step} gave {float(got[wrong][0]):.4g} for {exact[wrong][0]:.4g}, but can be off "
                f"by at most {allowed[wrong][0]:.2g}"
            )


def swiglu_factors(x: Array, form: SwiGlu) -> tuple[Array, Array]:
    """The two sides whose product is the activation, by the textbook and in the type of x."""
    gate, up = np.split(x, 2, axis=1)
    if form.limit is not None:
        limit = np.float32(form.limit)
        gate, up = gate.clip(None, limit), up.clip(-limit, limit)
    return gate / (1 + np.exp(-np.float32(form.alpha) * gate)), up + np.float32(form.bias)


def blocks(rows: int) -> list[slice]:
    """A few rows at a time, so that wide temporaries stay small."""
    return [slice(start, start + _ROWS_AT_A_TIME) for start in range(0, rows, _ROWS_AT_A_TIME)]


def take(rows: Rows, index: slice | Array) -> Rows:
    if not isinstance(rows, quant.Quantized):
        return rows[index]
    parts = _indexed(rows, index)
    return replace(rows, shape=(len(parts["codes"]), rows.shape[1]), **parts)


def values_of(rows: Rows) -> Floats:
    return rows.dequantize() if isinstance(rows, quant.Quantized) else rows.astype(np.float32)


def _largest(x: Floats, starts: range) -> Floats:
    """Each block's largest magnitude, or NaN. Comparing the bits as integers is faster."""
    bits = np.abs(x).view(np.int32)
    return np.asarray(np.maximum.reduceat(bits, starts, axis=1).view(np.float32))


def _one_group(matrix: Rows) -> Rows:
    if not isinstance(matrix, quant.Quantized):
        return matrix[None]
    return replace(matrix, shape=(1, *matrix.shape), **_indexed(matrix, None))


def _indexed(rows: quant.Quantized, index: slice | Array | None) -> dict[str, Any]:
    """Each of its arrays, indexed along the rows."""
    return {name: part[index] for name, part in vars(rows).items() if isinstance(part, np.ndarray)}
