"""Seeded ids whose totals for each expert are in given proportions, under a group limit.

Each token is first given the groups that are open to it, and draws its experts from those by
weight. Then ids of experts that came out too often are replaced by ids of those that are short,
until every total is the wanted one. Long runs of tokens start from shuffles of one such block.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moecomm._arrays import Array, Ints
from moecomm._workload.dealing import dealt, holds, rounded, shares
from moecomm._workload.group_limit import GroupLimit

_BLOCK_TOKENS = 4096
_MOST_SCORES = 1 << 21  # of a block, which is shorter for a model with very many experts
_HEADROOM = 1.25  # a group is open to so many more tokens than its busiest expert needs
_CERTAIN = 1 - 1e-6
_FEWEST_TRIES = 1024
_PATIENCE = 12  # rounds over a whole block that may bring nothing before the rest is given up


class _Tokens(NamedTuple):
    ids: Ints  # [tokens, top_k]
    groups: Ints  # [tokens, top_groups], those that are open to each


class Proportional:
    """Draws any number of tokens for one set of weights. What it drew before changes nothing.

    An expert gets at most one row of each token, and the rest of its share goes to the others.
    Totals are right to the nearest row, unless the group limit stands in the way.
    """

    def __init__(self, weights: Array, top_k: int, limit: GroupLimit | None, seed: int) -> None:
        self._weights, self._top_k, self._seed = weights, top_k, seed
        self._limit = limit = limit or GroupLimit(groups=1, top_groups=1, size=len(weights))
        choices = limit.top_groups * limit.size
        self._block_tokens = max(1, min(_BLOCK_TOKENS, _MOST_SCORES // choices))

    def wanted(self, tokens: int) -> Ints:
        """Each expert's rows, if no group limit interferes."""
        total = tokens * self._top_k
        return rounded(shares(self._weights, total, most=tokens), total, tokens)

    def ids(self, tokens: int) -> Ints:
        """[tokens, top_k]"""
        if not tokens:
            return np.empty((0, self._top_k), np.int64)
        rng = np.random.default_rng([self._seed, tokens])
        blocks, rest = divmod(tokens, self._block_tokens)
        if not blocks:
            return self._drawn(rest, rng).ids
        # Each time in a new order, so that ranks do not get the same tokens in a pattern.
        order = np.concatenate([rng.permutation(self._block_tokens) for _ in range(blocks)])
        parts = [self._block]
        if rest:
            parts.append(self._drawn(rest, rng))
            order = np.append(order, self._block_tokens + np.arange(rest))
        made = _Tokens(*(np.vstack(each).take(order, axis=0) for each in zip(*parts, strict=True)))
        # What the block could not reach, more tokens cannot either, and trying would take long.
        missed = np.abs(_loads(self._block.ids, self._limit) - self.wanted(self._block_tokens))
        if missed.sum() <= 2 * self._top_k:
            _correct(made, self.wanted(tokens), self._limit, rng)
        return made.ids

    @cached_property
    def _block(self) -> _Tokens:
        return self._drawn(self._block_tokens, np.random.default_rng(self._seed))

    def _drawn(self, tokens: int, rng: np.random.Generator) -> _Tokens:
        wanted, limit = self.wanted(tokens), self._limit
        groups = _open_groups(wanted, tokens, limit, rng)
        rates = shares(self._weights, tokens * self._top_k, most=tokens) / tokens
        made = _Tokens(_by_weight(rates, groups, self._top_k, limit, rng), groups)
        _correct(made, wanted, limit, rng)
        return made


def _open_groups(wanted: Ints, tokens: int, limit: GroupLimit, rng: np.random.Generator) -> Ints:
    """A group is open to tokens in proportion to its load, and to all that its experts need."""
    if limit.groups == 1:
        return np.zeros((tokens, 1), np.int64)
    by_group, total = wanted.reshape(limit.groups, limit.size), tokens * limit.top_groups
    needed = by_group.max(axis=1)
    least = np.minimum(np.ceil(needed * _HEADROOM), tokens)
    if least.sum() > total:  # then all but the busiest expert may have to go short
        least = needed * min(1, (total - needed.max()) / max(1, needed.sum() - needed.max()))
        least[needed.argmax()] = needed.max()
    opened = rounded(shares(by_group.sum(axis=1), total, tokens, least), total, tokens)
    return dealt(np.repeat(np.arange(limit.groups), opened), tokens, limit.top_groups, rng)


def _by_weight(
    rates: Array, groups: Ints, top_k: int, limit: GroupLimit, rng: np.random.Generator
) -> Ints:
    """`rates` is the share of tokens that should choose each expert. They come out near it."""
    tokens, by_group = len(groups), rates.reshape(limit.groups, limit.size)
    opened = np.bincount(groups.ravel(), minlength=limit.groups).clip(1)[:, None] / tokens
    chances = np.clip(by_group / opened, 1e-12, _CERTAIN)
    # A race of exponential clocks, of which each has rung by time 1 with its expert's chance.
    delays = np.where(chances < _CERTAIN, -1 / np.log1p(-chances), 1e-12).astype(np.float32)
    times = rng.standard_exponential((*groups.shape, limit.size), np.float32) * delays[groups]
    if 1 < limit.top_groups <= top_k:
        # A router opens a group for its best experts, and so nearly always uses it.
        first = times.argmin(axis=2)[..., None]
        np.put_along_axis(times, first, np.take_along_axis(times, first, axis=2) / 1024, axis=2)
    chosen = np.argpartition(times.reshape(tokens, -1), top_k - 1, axis=1)[:, :top_k]
    which, member = np.divmod(rng.permuted(chosen, axis=1), limit.size)
    return np.asarray(np.take_along_axis(groups, which, axis=1) * limit.size + member)


def _correct(made: _Tokens, wanted: Ints, limit: GroupLimit, rng: np.random.Generator) -> None:
    """Replaces ids until each expert has its `wanted` rows, or nothing more can be done."""
    surplus, tokens = _loads(made.ids, limit) - wanted, len(made.ids)
    tries, patience = _FEWEST_TRIES, _PATIENCE
    while (short := int(surplus.clip(0).sum())) and patience:
        # Evenly spread, so that no rank's tokens bear more of the change than another's.
        step = max(1, tokens // max(tries, 4 * short))
        rows = np.arange(rng.integers(step), tokens, step)
        if _replace(made, rows, surplus, surplus, limit, rng):
            continue
        if step > 1 and tries < _BLOCK_TOKENS:
            tries *= 4
            continue
        # No token with an id to spare can take a missing one. So others take them, and the
        # shortage passes to experts that are less busy, which more tokens are able to take.
        patience -= 1
        others = np.where((surplus >= 0) & (wanted < wanted[surplus < 0].max()), short, 0)
        _replace(made, rows, others, surplus, limit, rng)


def _replace(
    made: _Tokens,
    rows: Ints,
    spare: Ints,
    surplus: Ints,
    limit: GroupLimit,
    rng: np.random.Generator,
) -> bool:
    """Offers each of `rows` a missing id for one of which there are some to `spare`."""
    rows = rng.permutation(rows)
    missing = np.repeat(np.arange(len(surplus)), (-surplus).clip(0))
    new = missing[rng.integers(len(missing), size=len(rows))]
    held = made.ids.take(rows, axis=0)
    may_go = (spare > 0)[held]
    is_open = holds(made.groups.take(rows, axis=0), new // limit.size)
    able = np.flatnonzero(is_open & may_go.any(axis=1) & ~holds(held, new))
    able = able[_among_the_first(new[able], -2 * surplus)]  # enough, and far fewer to sort
    k = (may_go[able] * (1 + rng.random((len(able), held.shape[1])))).argmax(axis=1)
    rows, old, new = rows[able], held[able, k], new[able]
    done = np.flatnonzero(_among_the_first(old, spare))
    done = done[_among_the_first(new[done], -surplus)]
    made.ids[rows[done], k[done]] = new[done]
    surplus += _loads(new[done], limit) - _loads(old[done], limit)
    return bool(len(done))


def _among_the_first(experts: Ints, allowed: Ints) -> NDArray[np.bool_]:
    """True for the first `allowed[e]` entries that name each expert e."""
    order = np.argsort(experts, kind="stable")
    turn = np.empty_like(experts)
    turn[order] = np.arange(len(experts)) - np.searchsorted(experts[order], experts[order])
    return turn < allowed[experts]


def _loads(ids: Ints, limit: GroupLimit) -> Ints:
    return np.bincount(ids.ravel(), minlength=limit.groups * limit.size)
