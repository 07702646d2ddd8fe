"""Chooses each token's experts."""

import numpy as np
from numpy.typing import NDArray

import quant
from moecomm._arrays import Floats, Ints
from moecomm._errors import InputError
from moecomm._model.model import Gating, Model, Weights
from moecomm._transport.wire import Rows

_Doubles = NDArray[np.float64]


class Router:
    """Scores are float64, so that the choice does not depend on how tokens are batched.

    Of equal experts or groups, the one with the lower number wins.
    """

    def __init__(self, model: Model, weights: Weights) -> None:
        if model.unknown_routing:
            raise InputError(
                f"the router of {model.name!r} cannot be run ({model.unknown_routing}): "
                "give the expert ids and their weights"
            )
        self._top_k, self._gating = model.top_k, model.gating
        self._matrix = weights.router().astype(np.float64).T
        self._bias = weights.router_bias().astype(np.float64) if model.gating.bias else np.zeros(1)

    def __call__(self, x: Rows) -> tuple[Ints, Floats]:
        """Each token's experts, best first, and their weights: both [tokens, top_k]."""
        gating, logits = self._gating, self._logits(x)
        log_scores = _LOG_SCORES[gating.scoring](logits)
        # Scores saturate, so the logits decide wherever they give the same order.
        merit = logits
        if gating.bias == "choice":
            merit = np.exp(log_scores) + self._bias
        if gating.top_groups < gating.groups:
            scores = merit if gating.bias == "choice" else np.exp(log_scores)
            merit = np.where(_in_best_groups(scores, gating), merit, -np.inf)
        ids = _best(merit, self._top_k)
        chosen = np.take_along_axis(log_scores, ids, axis=1)
        if gating.normalize:
            chosen = _log_softmax(chosen)
        return ids, (np.exp(chosen) * gating.scale).astype(np.float32)

    def _logits(self, x: Rows) -> _Doubles:
        x = x.dequantize() if isinstance(x, quant.Quantized) else np.asarray(x)
        if x.shape[1:] != self._matrix.shape[:1]:
            raise InputError(f"x has shape {x.shape}, but it must be (tokens, {len(self._matrix)})")
        with np.errstate(all="ignore"):
            logits: _Doubles = x.astype(np.float64) @ self._matrix
        if (bad := np.flatnonzero(~np.isfinite(logits + self._bias).all(axis=1))).size:
            raise InputError(
                f"token {bad[0]} has router scores that are NaN or infinite, so no expert can be "
                "chosen: remove such values from its hidden state"
            )
        return logits + self._bias if self._gating.bias == "logits" else logits


def _best(values: _Doubles, count: int) -> Ints:
    return np.argsort(-values, axis=1, kind="stable")[:, :count]


def _in_best_groups(scores: _Doubles, gating: Gating) -> NDArray[np.bool_]:
    size = scores.shape[1] // gating.groups
    ranked = np.sort(scores.reshape(len(scores), gating.groups, size), axis=2)
    best = _best(ranked[:, :, -gating.group_best :].sum(axis=2), gating.top_groups)
    allowed = np.zeros((len(scores), gating.groups), bool)
    np.put_along_axis(allowed, best, True, axis=1)
    return allowed.repeat(size, axis=1)


def _log_softmax(values: _Doubles) -> _Doubles:
    shifted = values - values.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def _log_sigmoid(values: _Doubles) -> _Doubles:
    return -np.logaddexp(0, -values)


def _log_sqrt_softplus(values: _Doubles) -> _Doubles:
    # Far below zero, softplus is e^x to the last bit, and computing it would underflow.
    floor = -40.0
    log_softplus = np.log(np.logaddexp(0, np.maximum(values, floor)))
    return np.where(values < floor, values, log_softplus) / 2


_LOG_SCORES = {"softmax": _log_softmax, "sigmoid": _log_sigmoid, "sqrtsoftplus": _log_sqrt_softplus}
