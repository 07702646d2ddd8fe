"""The fused residual add, RMS norm and MX quantisation that can start a layer."""

import numpy as np

import quant
from moecomm._arrays import Array
from moecomm._errors import InputError
from moecomm._model.model import Model, Weights
from moecomm._transport.formats import FORMATS


class Norm:
    def __init__(self, format: str, model: Model, weights: Weights) -> None:
        if not FORMATS[format].is_mx:
            raise InputError(
                f"quant is {format!r}, but the fused norm gives MX codes: "
                f"use one of {', '.join(name for name, each in FORMATS.items() if each.is_mx)}"
            )
        if not 0 <= model.norm_epsilon < np.inf:
            raise InputError(
                f"norm_epsilon is {model.norm_epsilon!r}, but it must be finite and 0 or more: "
                "use one such as 1e-6"
            )
        self._format = FORMATS[format]
        self._gain = weights.norm().astype(np.float32)
        self._epsilon = model.norm_epsilon

    def __call__(self, x: Array, residual: Array | None) -> tuple[quant.Quantized, Array]:
        """The normalised sum as codes, and the sum itself. No residual means zeros."""
        residual = np.zeros_like(x) if residual is None else residual
        fused = quant.add_rms_norm_mx_quant(
            x,
            residual,
            self._gain,
            epsilon=self._epsilon,
            format=self._format.element,
            **self._format.options,
        )
        return fused.y, fused.x
