"""The rows that the busiest rank is expected to carry when tokens choose at random.

A plan counts the rows of one sample. Here they come in closed form: a rank receives a sum of many
independent draws, which is nearly normal, and the largest of several normals has a known mean.
"""

import math
from collections import Counter
from functools import cache, lru_cache
from statistics import NormalDist
from typing import NamedTuple

from moecomm._fit.cases import Case
from moecomm._plan.timing import mesh_share

_CACHED_SHAPES = 4096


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
    """A token takes `top_groups` of `groups` at random, and then `top_k` of their experts."""

    experts: int
    top_k: int
    groups: int
    top_groups: int


def expected_rows(case: Case) -> Expected:
    held = case.experts_a_rank
    choice = _Choice(held * case.ranks, case.top_k, case.groups, case.top_groups)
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
    """For a receiver that holds `held` consecutive experts, and gets a token once or for each."""
    allowed = choice.experts * choice.top_groups / choice.groups
    top_k = min(choice.top_k, math.ceil(allowed))  # rounding the experts down may leave fewer
    mean = square = 0.0
    for offered, chance in _offered(choice, held).items():
        share = offered / allowed
        if once:
            hit = 1 - math.prod(max(1 - offered / (allowed - k), 0) for k in range(top_k))
            mean, square = mean + chance * hit, square + chance * hit
        else:  # hypergeometric
            spread = top_k * share * (1 - share) * max(allowed - top_k, 0) / max(allowed - 1, 1)
            mean += chance * top_k * share
            square += chance * (spread + (top_k * share) ** 2)
    return _Draw(mean, max(square - mean**2, 0))


def _offered(choice: _Choice, held: int) -> dict[float, float]:
    """The chance of each number of a receiver's experts that lie in a token's groups."""
    groups, taken = choice.groups, choice.top_groups
    if taken == groups:
        return {held: 1.0}
    # Counted in 1/groups of an expert, every boundary is a whole number.
    group, length, receivers = choice.experts, held * groups, choice.experts // held
    starts = Counter(receiver * length % group for receiver in range(receivers))
    chances: dict[float, float] = {}
    for start, count in starts.items():
        head = min(group - start, length) % group
        whole, tail = divmod(length - head, group)
        ends = [part for part in (head, tail) if part]
        unshared = groups - whole - len(ends)
        for chosen in [[], *([end] for end in ends), *([ends] if len(ends) == 2 else [])]:
            for inside in range(min(whole, taken - len(chosen)) + 1):
                ways = math.comb(whole, inside) * math.comb(unshared, taken - len(chosen) - inside)
                offered = (inside * group + sum(chosen)) / groups
                chance = ways / math.comb(groups, taken) * count / receivers
                chances[offered] = chances.get(offered, 0) + chance
    return {offered: chance for offered, chance in chances.items() if chance}
