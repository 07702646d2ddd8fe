"""Seeded routing with no model behind it. No token names an expert twice."""

import numpy as np
from numpy.typing import NDArray

from moecomm._arrays import Ints
from moecomm._errors import InputError
from moecomm._model.model import Model

_TRADES_PER_ID = 4
_STEEPEST_EXPONENT = 64.0


def uniform_ids(tokens: int, num_experts: int, top_k: int, rng: np.random.Generator) -> Ints:
    """[tokens, top_k]: each token draws on its own, and every set of experts is as likely."""
    ids = np.empty((tokens, top_k), np.int64)
    # Floyd's sampling, which needs no [tokens, num_experts] array of scores.
    for k, highest in enumerate(range(num_experts - top_k, num_experts)):
        drawn = rng.integers(highest + 1, size=tokens)
        ids[:, k] = np.where(_holds(ids[:, :k], drawn), highest, drawn)
    return rng.permuted(ids, axis=1, out=ids)


def skewed_ids(
    tokens: int, num_experts: int, top_k: int, skew: float, rng: np.random.Generator
) -> Ints:
    """[tokens, top_k]: the busiest expert has `skew` times the mean load, to the nearest row."""
    if not 1 <= skew <= num_experts / top_k:
        raise InputError(
            f"the skew is {skew:g}, but with top-{top_k} of {num_experts} experts the max/mean "
            f"load lies between 1 and {num_experts * 1000 // top_k / 1000:g}: choose one in between"
        )
    loads = _zipf_loads(tokens, num_experts, top_k, skew)
    # Dealt down the columns, an expert's rows all differ, since it has at most `tokens` of them.
    dealt = np.repeat(rng.permutation(num_experts), loads).reshape(top_k, tokens).T
    ids = rng.permuted(np.ascontiguousarray(dealt), axis=1)
    for k in list(range(top_k)) * _TRADES_PER_ID:
        _trade(ids, k, rng)
    return rng.permutation(ids)


def skewed_model_ids(tokens: int, model: Model, skew: float, rng: np.random.Generator) -> Ints:
    """The skew is among the real experts. Zero and copy experts get their share of every token."""
    experts, top_k = model.num_experts, model.top_k
    real = max(1, round(top_k * experts / model.num_ids))
    ids = skewed_ids(tokens, experts, real, skew, rng)
    if real == top_k:
        return ids
    unsent = experts + uniform_ids(tokens, model.num_ids - experts, top_k - real, rng)
    return rng.permuted(np.hstack([ids, unsent]), axis=1)


def _zipf_loads(tokens: int, num_experts: int, top_k: int, skew: float) -> Ints:
    """Rows for each expert, falling as a power of its place in the order."""
    total = tokens * top_k
    most = max(round(skew * total / num_experts), -(-total // num_experts))
    places = np.arange(1.0, num_experts + 1)
    flat, steep = 0.0, _STEEPEST_EXPONENT
    for _ in range(60):
        exponent = (flat + steep) / 2
        ideal = most * places**-exponent
        flat, steep = (exponent, steep) if ideal.sum() > total else (flat, exponent)
    loads: Ints = np.floor(ideal).astype(np.int64)
    rounded_off = np.where(loads < most, ideal - loads, -1)
    loads[np.argsort(-rounded_off, kind="stable")[: total - loads.sum()]] += 1
    return loads


def _trade(ids: Ints, k: int, rng: np.random.Generator) -> None:
    """Random pairs of tokens swap their k-th expert where they may, which changes no load."""
    left, right = rng.permutation(len(ids))[: len(ids) // 2 * 2].reshape(2, -1)
    ours, theirs = ids.take(left, axis=0), ids.take(right, axis=0)
    clash = _holds(ours, theirs[:, k]) | _holds(theirs, ours[:, k])
    ids[left, k] = np.where(clash, ours[:, k], theirs[:, k])
    ids[right, k] = np.where(clash, theirs[:, k], ours[:, k])


def _holds(ids: Ints, experts: Ints) -> NDArray[np.bool_]:
    return np.asarray((ids == experts[:, None]).any(axis=1))
