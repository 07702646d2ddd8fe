"""The rows that the busiest rank is expected to carry when tokens choose at random.

A plan counts the rows of one sample. Here they come in closed form: a rank receives a sum of many
independent draws, which is nearly normal, and the largest of several normals has a known mean.
"""

import math
from collections import Counter
from collections.abc import Iterable
from functools import cache, lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from moecomm._arrays import Ints
from moecomm._fit.cases import Case
from moecomm._model.model import Gating
from moecomm._plan.timing import mesh_share
from moecomm._workload.group_limit import GroupLimit
from moecomm._workload.synthetic import limited_uniform_ids

MOST_SAMPLED_LAYOUTS = 200
_CACHED_SHAPES, _CACHED_LIMITS = 4096, 8
_SAMPLED_TOKENS = 1 << 13


class Hop(NamedTuple):
    """The rows on the busiest link of each kind.

    Attributes:
        on_mesh: `within`, each rank's divided by the share of a full mesh that it can use.
    """

    within: float = 0.0
    on_mesh: float = 0.0
    between: float = 0.0


class Expected(NamedTuple):
    """`rows` are those that arrive on the busiest rank, its own included."""

    first: Hop
    second: Hop
    rows: float


class _Draw(NamedTuple):
    """How many rows one token sends to one rank, or to one node."""

    mean: float
    variance: float

    def busiest(self, tokens: float, among: int) -> float:
        """The most that any of `among` receivers gets from so many tokens."""
        return tokens * self.mean + _largest_normal(among) * math.sqrt(tokens * self.variance)


class _Choice(NamedTuple):
    """A token takes its `top_k` experts from `top_groups` of `groups` equal blocks."""

    experts: int
    top_k: int
    groups: int
    top_groups: int


def expected_rows(case: Case) -> Expected:
    held = case.experts_a_rank
    limit = (case.groups, case.top_groups) if case.top_groups < case.groups else (1, 1)
    choice = _Choice(held * case.ranks, case.top_k, *limit)
    to_rank = _draw(choice, held, once=case.once_per != "expert")
    full, rest = divmod(case.ranks, case.ranks_per_node)
    nodes = {
        size: count for size, count in ((case.ranks_per_node, full), (rest, 1)) if size * count
    }
    firsts, seconds = [], []
    for size, count in nodes.items():
        if case.once_per == "node":
            first, second = _relayed(case, choice, to_rank, size, nodes)
        else:
            within = to_rank.busiest((size - 1) * case.tokens, size * count)
            between = to_rank.busiest((case.ranks - size) * case.tokens, size * count)
            first, second = _hop(size, within, between), Hop()
        firsts.append(first)
        seconds.append(second)
    rows = to_rank.busiest(case.ranks * case.tokens, case.ranks)
    return Expected(_slowest(firsts), _slowest(seconds), rows)


def sampled_layouts(cases: Iterable[Case]) -> int:
    """How many different layouts have a group limit, and so need a sample of tokens each."""
    return len(
        {
            case._replace(phase="", tokens=0, hidden=0, once_per="", row_bytes=0)
            for case in cases
            if case.top_groups < case.groups
        }
    )


def _relayed(
    case: Case, choice: _Choice, to_rank: _Draw, size: int, nodes: dict[int, int]
) -> tuple[Hop, Hop]:
    """The hops of the nodes of one size, in the order in which `hierarchical` makes them."""
    tokens, ranks = case.tokens, size * nodes[size]
    others = Counter(nodes) - Counter([size])
    to_node = {each: _draw(choice, each * case.experts_a_rank, once=True) for each in nodes}
    # A relay serves the ranks in its position, and so several of each larger node.
    served = sum(count * -(-each // size) for each, count in others.items())
    sent = tokens * sum(count * to_node[each].mean for each, count in others.items())
    crossing = max(sent, to_node[size].busiest(served * tokens, ranks))
    at_home, passed_on = (size - 1) * tokens, (size - 1) * served * tokens
    if case.phase == "dispatch":
        first = _hop(size, to_rank.busiest(at_home, ranks), crossing)
        return first, _hop(size, to_rank.busiest(passed_on, ranks), 0)
    return _hop(size, to_rank.busiest(at_home + passed_on, ranks), 0), Hop(between=crossing)


def _hop(node_size: int, within: float, between: float) -> Hop:
    return Hop(within, within / mesh_share(node_size), between)


def _slowest(hops: list[Hop]) -> Hop:
    return Hop(*map(max, zip(*hops, strict=True)))


@cache
def _largest_normal(count: int) -> float:
    """The mean of the largest of so many standard normals, by Blom's formula.

    Ranks share one total, so what one gets the others lack, and that widens their spread.
    """
    if count == 1:
        return 0.0
    return NormalDist().inv_cdf((count - 0.375) / (count + 0.25)) * math.sqrt(count / (count - 1))


@lru_cache(_CACHED_SHAPES)
def _draw(choice: _Choice, held: int, *, once: bool) -> _Draw:
    """For a receiver that holds `held` consecutive experts, and gets a token once or for each.

    One that lies across groups gets more tokens than one inside a group, and the busiest counts.
    """
    size, taken = choice.experts / choice.groups, _taken_from_groups(choice)
    draws = []
    for parts in _overlaps(choice, held):
        counts, shares = taken[:, : len(parts)], np.array(parts) / size
        if once:
            left = np.maximum(size - np.arange(choice.top_k), 1)
            # [part, n], the chance that n experts of the group all lie outside the part.
            misses = np.cumprod(np.maximum(1 - np.array(parts)[:, None] / left, 0), axis=1)
            misses = np.column_stack([np.ones(len(parts)), misses])
            hit = 1 - misses[np.arange(len(parts)), counts].prod(axis=1).mean()
            draws.append(_Draw(hit, hit * (1 - hit)))
        else:  # hypergeometric in each group
            spreads = counts * np.maximum(size - counts, 0) / max(size - 1, 1)
            means = counts @ shares
            draws.append(_Draw(means.mean(), means.var() + (spreads @ (shares - shares**2)).mean()))
    mean, variance = max(draws)
    return _Draw(float(mean), max(float(variance), 0))


def _overlaps(choice: _Choice, held: int) -> set[tuple[float, ...]]:
    """The ways in which receivers lie across groups, as their experts in each of those."""
    if choice.groups == 1:
        return {(held,)}
    # Counted in 1/groups of an expert, every boundary is a whole number.
    group, length, overlaps = choice.experts, held * choice.groups, set()
    for start in {first % group for first in range(0, group * choice.groups - length + 1, length)}:
        head = min(group - start, length)
        whole, tail = divmod(length - head, group)
        parts = sorted([head, *[group] * whole, tail])
        overlaps.add(tuple(part / choice.groups for part in parts if part))
    return overlaps


@lru_cache(_CACHED_LIMITS)
def _taken_from_groups(choice: _Choice) -> Ints:
    """[tokens, groups], how many experts some typical tokens take from each group.

    The router's rule has no closed form, so this is a seeded sample of a plan's uniform routing.
    """
    groups, top_k = choice.groups, choice.top_k
    if groups == 1:
        return np.array([[top_k]])
    size = max(round(choice.experts / groups), -(-top_k // choice.top_groups))
    limit = GroupLimit(groups, choice.top_groups, size, min(Gating().group_best, size))
    ids = limited_uniform_ids(_SAMPLED_TOKENS // groups, limit, top_k, np.random.default_rng(0))
    taken = np.equal.outer(ids // size, np.arange(groups)).sum(axis=1)
    # In every rotation, so that no group is luckier than another.
    return np.vstack([np.roll(taken, turn, axis=1) for turn in range(groups)])
