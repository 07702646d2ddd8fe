"""The routing rule, a token at a time."""

import numpy as np

from moecomm._arrays import Array, Floats, Ints
from moecomm._model.model import Gating, Model, Weights

_TOKENS_AT_A_TIME = 256


def route(x: Array, model: Model, weights: Weights) -> tuple[Ints, Floats]:
    """Each token's experts, best first, and their weights: both [tokens, top_k]."""
    ids = np.empty((len(x), model.top_k), np.int64)
    factors = np.empty(ids.shape, np.float32)
    matrix = weights.router().astype(np.float64)
    bias = weights.router_bias().astype(np.float64) if model.gating.bias else np.zeros(len(matrix))
    with np.errstate(all="ignore"):
        for start in range(0, len(x), _TOKENS_AT_A_TIME):
            block = x[start : start + _TOKENS_AT_A_TIME].astype(np.float64) @ matrix.T
            for token, logits in enumerate(block, start):
                ids[token], factors[token] = _choose(logits, bias, model.gating, model.top_k)
    return ids, factors


def _choose(logits: Array, bias: Array, gating: Gating, top_k: int) -> tuple[list[int], Array]:
    if gating.bias == "logits":
        logits = logits + bias
    # As logarithms, so that scores which all underflow can still be normalised.
    log_scores = _LOG_SCORES[gating.scoring](logits)
    scores = np.exp(log_scores) + (bias if gating.bias == "choice" else 0)
    # Without a bias on the choice, the logits give the scores' order and never saturate.
    merit = scores if gating.bias == "choice" else logits
    chosen = _best(merit.tolist(), _candidates(scores, gating), top_k)
    log_weights = _log_softmax(log_scores[chosen]) if gating.normalize else log_scores[chosen]
    return chosen, np.exp(log_weights) * gating.scale


def _candidates(scores: Array, gating: Gating) -> list[int]:
    """The experts of the best groups."""
    if gating.top_groups >= gating.groups:
        return list(range(len(scores)))
    groups = np.arange(len(scores)).reshape(gating.groups, -1)
    strengths = [np.sort(scores[group])[-gating.group_best :].sum() for group in groups]
    best = _best(strengths, list(range(gating.groups)), gating.top_groups)
    return list(groups[best].ravel().tolist())


def _best(merit: list[float], candidates: list[int], count: int) -> list[int]:
    """Of equals, the lower number wins."""
    return sorted(candidates, key=lambda number: (-merit[number], number))[:count]


def _log_softmax(values: Array) -> Array:
    values = values - values.max()
    return np.asarray(values - np.log(np.exp(values).sum()))


def _log_sigmoid(logits: Array) -> Array:
    return np.asarray(-np.logaddexp(0, -logits))


def _log_sqrt_softplus(logits: Array) -> Array:
    # Far below zero, softplus(x) is exp(x), which would underflow.
    return np.where(logits < -40, logits, np.log(np.logaddexp(0, logits))) / 2


_LOG_SCORES = {
    "softmax": _log_softmax,
    "sigmoid": _log_sigmoid,
    "sqrtsoftplus": _log_sqrt_softplus,
}
