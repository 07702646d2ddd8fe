"""Chooses each token's experts."""

import numpy as np

import quant
from moecomm._arrays import Floats, Ints
from moecomm._errors import InputError
from moecomm._exchange.wire import Rows
from moecomm._layer.model import Model, Weights


class Router:
    """Scores are float64, so that the choice does not depend on how tokens are batched."""

    def __init__(self, model: Model, weights: Weights) -> None:
        self._top_k = model.top_k
        self._matrix = weights.router().astype(np.float64).T

    def __call__(self, x: Rows) -> tuple[Ints, Floats]:
        """Each token's experts, best first, and their weights: both [tokens, top_k]."""
        x = x.dequantize() if isinstance(x, quant.Quantized) else np.asarray(x)
        if x.shape[1:] != self._matrix.shape[:1]:
            raise InputError(f"x has shape {x.shape}, but it must be (tokens, {len(self._matrix)})")
        with np.errstate(all="ignore"):
            logits = x.astype(np.float64) @ self._matrix
        if (bad := np.flatnonzero(~np.isfinite(logits).all(axis=1))).size:
            raise InputError(
                f"token {bad[0]} has router scores that are NaN or infinite, so no expert can be "
                "chosen: remove such values from its hidden state"
            )
        ids = np.argsort(-logits, axis=1, kind="stable")[:, : self._top_k]
        chosen = np.take_along_axis(logits, ids, axis=1)
        powers = np.exp(chosen - chosen[:, :1])
        return ids, (powers / powers.sum(axis=1, keepdims=True)).astype(np.float32)
