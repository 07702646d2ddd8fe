"""Seeded routing with no model behind it. No token names an expert twice."""

import numpy as np

from moecomm._arrays import Ints
from moecomm._errors import InputError
from moecomm._model.model import Model
from moecomm._workload.dealing import dealt, holds, rounded
from moecomm._workload.group_limit import GroupLimit
from moecomm._workload.proportional import Proportional

_STEEPEST_EXPONENT = 64.0
_MOST_SCORES = 1 << 20


def uniform_ids(tokens: int, num_experts: int, top_k: int, rng: np.random.Generator) -> Ints:
    """[tokens, top_k]: each token draws on its own, and every set of experts is as likely."""
    ids = np.empty((tokens, top_k), np.int64)
    # Floyd's sampling, which needs no [tokens, num_experts] array of scores.
    for k, highest in enumerate(range(num_experts - top_k, num_experts)):
        drawn = rng.integers(highest + 1, size=tokens)
        ids[:, k] = np.where(holds(ids[:, :k], drawn), highest, drawn)
    return rng.permuted(ids, axis=1, out=ids)


def limited_uniform_ids(
    tokens: int, limit: GroupLimit, top_k: int, rng: np.random.Generator
) -> Ints:
    """[tokens, top_k]: what a router with this limit chooses when all scores are random.

    The scores decide only how many experts a token takes from its best group, its next and so on.
    Which groups and experts those are is pure chance.
    """
    scored = max(1, min(tokens, _MOST_SCORES // (limit.groups * max(top_k, limit.best))))
    which, left = _group_patterns(scored, limit, top_k, rng)
    patterns = np.arange(tokens) if scored == tokens else rng.integers(scored, size=tokens)
    groups = uniform_ids(tokens, limit.groups, min(limit.top_groups, top_k), rng)
    ids = np.empty((tokens, top_k), np.int64)
    for k in range(top_k):  # Floyd's sampling within each group
        first = groups[np.arange(tokens), which[patterns, k]] * limit.size
        highest = limit.size - left[patterns, k]
        drawn = first + rng.integers(highest + 1)
        ids[:, k] = np.where(holds(ids[:, :k], drawn), first + highest, drawn)
    return rng.permuted(ids, axis=1, out=ids)


def skewed_ids(
    tokens: int, num_experts: int, top_k: int, skew: float, rng: np.random.Generator
) -> Ints:
    """[tokens, top_k]: the busiest expert has `skew` times the mean load, to the nearest row."""
    loads = _zipf_loads(tokens, num_experts, top_k, skew)
    return dealt(np.repeat(rng.permutation(num_experts), loads), tokens, top_k, rng)


def skewed_model_ids(
    tokens: int,
    model: Model,
    skew: float,
    rng: np.random.Generator,
    limit: GroupLimit | None = None,
) -> Ints:
    """The skew is among the real experts. Zero and copy experts get their share of every token."""
    experts, top_k = model.num_experts, model.top_k
    real, others = max(1, round(top_k * experts / model.num_ids)), model.num_ids - experts
    if limit:
        loads = np.full(model.num_ids, tokens * (top_k - real) / max(others, 1))
        loads[rng.permutation(experts)] = _zipf_loads(tokens, experts, real, skew)
        return Proportional(loads, top_k, limit, int(rng.integers(1 << 62))).ids(tokens)
    ids = skewed_ids(tokens, experts, real, skew, rng)
    if real == top_k:
        return ids
    unsent = experts + uniform_ids(tokens, others, top_k - real, rng)
    return rng.permuted(np.hstack([ids, unsent]), axis=1)


def _group_patterns(
    tokens: int, limit: GroupLimit, top_k: int, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """For each choice of a token, in order of groups: which of its groups it lies in, and how many
    choices that group has from this one on.
    """
    depth = min(limit.size, max(top_k, limit.best))
    # The best few of a group's random scores, without the rest: the gaps between are independent.
    gaps = rng.standard_exponential((tokens, limit.groups, depth)) / (limit.size - np.arange(depth))
    scores = np.exp(-gaps.cumsum(axis=2))
    ranked = np.argsort(-scores[:, :, : limit.best].sum(axis=2), axis=1)[:, : limit.top_groups]
    scores = np.take_along_axis(scores, ranked[:, :, None], axis=1).reshape(tokens, -1)
    which = np.sort(np.argpartition(-scores, top_k - 1, axis=1)[:, :top_k] // depth, axis=1)
    left = np.ones_like(which)
    for k in reversed(range(top_k - 1)):
        left[:, k] += np.where(which[:, k] == which[:, k + 1], left[:, k + 1], 0)
    return (np.diff(which, axis=1, prepend=which[:, :1]) > 0).cumsum(axis=1), left


def _zipf_loads(tokens: int, num_experts: int, top_k: int, skew: float) -> Ints:
    """Rows for each expert, falling as a power of its place in the order."""
    if not 1 <= skew <= num_experts / top_k:
        raise InputError(
            f"the skew is {skew:g}, but with top-{top_k} of {num_experts} experts the max/mean "
            f"load lies between 1 and {num_experts * 1000 // top_k / 1000:g}: choose one in between"
        )
    total = tokens * top_k
    most = max(round(skew * total / num_experts), -(-total // num_experts))
    places = np.arange(1.0, num_experts + 1)
    flat, steep = 0.0, _STEEPEST_EXPONENT
    for _ in range(60):
        exponent = (flat + steep) / 2
        ideal = most * places**-exponent
        flat, steep = (exponent, steep) if ideal.sum() > total else (flat, exponent)
    return rounded(ideal, total, most)
