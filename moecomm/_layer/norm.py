"""The fused residual add, RMS norm and MX quantisation that can start a layer."""

import numpy as np

import quant
from moecomm._arrays import Array, Floats
from moecomm._errors import InputError
from moecomm._exchange.spec import ExchangeSpec
from moecomm._exchange.wire import MX_ELEMENTS
from moecomm._layer.model import Model, Weights


class Norm:
    def __init__(self, spec: ExchangeSpec, model: Model, weights: Weights) -> None:
        if spec.quant not in MX_ELEMENTS:
            raise InputError(
                f"quant is {spec.quant!r}, but the fused norm gives MX codes: "
                f"use one of {', '.join(MX_ELEMENTS)}"
            )
        self._format = MX_ELEMENTS[spec.quant]
        self._gain = weights.norm().astype(np.float32)
        self._epsilon = model.norm_epsilon

    def __call__(self, x: Array, residual: Array | None) -> tuple[quant.Quantized, Array]:
        """The normalised sum as codes, and the sum itself. No residual means zeros."""
        residual = np.zeros_like(x) if residual is None else residual
        fused = quant.add_rms_norm_mx_quant(
            x, residual, self._gain, epsilon=self._epsilon, format=self._format
        )
        return fused.y, fused.x

    def in_float32(self, x: Array, residual: Array | None) -> Floats:
        """The textbook formula, with nothing rounded to fewer bits."""
        with np.errstate(all="ignore"):
            total = x.astype(np.float32) + (0 if residual is None else residual.astype(np.float32))
            mean_square = np.mean(total * total, axis=1, keepdims=True)
            return np.asarray(total / np.sqrt(mean_square + self._epsilon) * self._gain, np.float32)
