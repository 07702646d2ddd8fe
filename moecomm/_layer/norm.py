"""The fused residual add, RMS norm and MX quantisation that can start a layer."""

import numpy as np
from numpy.typing import ArrayLike

import quant
from moecomm._arrays import Array, Floats
from moecomm._errors import InputError, shown
from moecomm._model.model import Model, Weights
from moecomm._model.norm_options import NormOptions, keywords_of
from moecomm._transport.formats import FORMATS


class Norm:
    """Making one checks all that the options ask for.

    Attributes:
        beta: [hidden], or None.
        options: The keywords that decide how values become codes.
    """

    def __init__(
        self, format: str, model: Model, weights: Weights, options: NormOptions | None = None
    ) -> None:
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
        options = options or NormOptions()
        self._element = FORMATS[format].element
        self._gain = weights.norm().astype(np.float32)
        self._epsilon = model.norm_epsilon
        self.beta = None if options.beta is None else _beta(options.beta, model.hidden)
        usual = {"scale_alg": "ocp", "rounding": "rint"}
        self.options = {**usual, **FORMATS[format].options, **keywords_of(options)}
        try:
            quant.mx_quant(np.empty((0, 2), np.float16), format=self._element, **self.options)
        except ValueError as error:
            raise InputError(f"the norm's {error}, the elements of {format}") from None

    def __call__(self, x: Array, residual: Array | None) -> tuple[quant.Quantized, Array]:
        """The normalised sum as codes, and the sum itself. No residual means zeros."""
        residual = np.zeros_like(x) if residual is None else residual
        fused = quant.add_rms_norm_mx_quant(
            x,
            residual,
            self._gain,
            self.beta,
            epsilon=self._epsilon,
            format=self._element,
            **self.options,
        )
        return fused.y, fused.x


def _beta(given: ArrayLike, hidden: int) -> Floats:
    fix = f"give one real number, or {hidden} in a row"
    try:
        values = np.asarray(given)
    except ValueError:
        raise InputError(f"the norm's beta is {shown(given)}, which is ragged: {fix}") from None
    is_real = np.can_cast(values.dtype, np.float32, "same_kind")
    if not is_real or values.shape not in ((), (hidden,)):
        raise InputError(
            f"the norm's beta is {values.dtype} {values.shape}, but it is added to tokens: {fix}"
        )
    with np.errstate(over="ignore"):
        beta = values.astype(np.float32)
    if (bad := np.extract(~np.isfinite(beta), values)).size:
        raise InputError(
            f"the norm's beta holds {bad[0]}, but it is added in float32: "
            "use finite values, under 3.4e38 in size"
        )
    return np.full(hidden, beta)
