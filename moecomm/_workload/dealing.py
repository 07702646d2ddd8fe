"""Shares rows out in whole numbers, and deals them to tokens that may take each only once."""

import numpy as np
from numpy.typing import NDArray

from moecomm._arrays import Array, Ints

_TRADES_PER_ID = 4
_FAINTEST = 1e-30  # the weight that stands for 0, so that rows which nobody else can take go there


def shares(weights: Array, total: int, most: int, least: Array | int = 0) -> Array:
    """`total` in proportion to `weights`, as far as each share stays from `least` to `most`."""
    weights = np.maximum(weights / weights.max(), _FAINTEST)
    if np.all((least <= (plain := weights * (total / weights.sum()))) & (plain <= most)):
        return np.asarray(plain)
    low, high = 1e-9, max(most, 1) / _FAINTEST
    for _ in range(64):
        middle = (low * high) ** 0.5
        is_over = np.clip(weights * middle, least, most).sum() > total
        low, high = (low, middle) if is_over else (middle, high)
    return np.asarray(np.clip(weights * low, least, most))


def rounded(ideal: Array, total: int, most: int) -> Ints:
    """Whole numbers that add up to `total`: the largest fractions are rounded up."""
    whole: Ints = np.floor(ideal).astype(np.int64)
    rounded_off = np.where(whole < most, ideal - whole, -1)
    whole[np.argsort(-rounded_off, kind="stable")[: total - whole.sum()]] += 1
    return whole


def dealt(cards: Ints, tokens: int, each: int, rng: np.random.Generator) -> Ints:
    """[tokens, each], at random. Equal `cards` lie together, and are no more than the tokens."""
    # Dealt down the columns, equal cards land in different rows.
    hands = rng.permuted(np.ascontiguousarray(cards.reshape(each, tokens).T), axis=1)
    for k in list(range(each)) * _TRADES_PER_ID:
        _trade(hands, k, rng)
    return rng.permutation(hands)


def holds(ids: Ints, experts: Ints) -> NDArray[np.bool_]:
    """Whether each row of `ids` has its one of `experts`."""
    return np.asarray((ids == experts[:, None]).any(axis=1))


def _trade(ids: Ints, k: int, rng: np.random.Generator) -> None:
    """Random pairs of tokens swap their k-th expert where they may, which changes no load."""
    left, right = rng.permutation(len(ids))[: len(ids) // 2 * 2].reshape(2, -1)
    ours, theirs = ids.take(left, axis=0), ids.take(right, axis=0)
    clash = holds(ours, theirs[:, k]) | holds(theirs, ours[:, k])
    ids[left, k] = np.where(clash, ours[:, k], theirs[:, k])
    ids[right, k] = np.where(clash, theirs[:, k], ours[:, k])
