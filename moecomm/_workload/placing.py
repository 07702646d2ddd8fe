"""Runs the balancer on tokens or on counts, and judges what it achieved."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from moecomm._arrays import Array, Ints, block_sizes
from moecomm._errors import InputError
from moecomm._model.model import Model
from moecomm._transport.routing import NO_EXPERT, Slots, sent_ids
from moecomm._transport.spec import ExchangeSpec
from moecomm._workload.balancer import Placement, balanced_placement, node_placement

BALANCERS = ("global", "node")
_TWO_IMBALANCES = (
    "The balancer is fitted on half of the tokens and judged on the held-out half; "
    "rows per rank count all tokens, so their max/mean differs."
)
_NONE_HELD_OUT = (
    "The balancer is judged on the counts that it is fitted on, so later load will be less even."
)


@dataclass(frozen=True, kw_only=True)
class Balance:
    """What the balancer achieved. It is fitted on half of the tokens and judged on the rest.

    With counts it is fitted and judged on them all, and `held_out_tokens` is 0.

    Attributes:
        before, after: Max/mean of the rows that ranks receive, for the held-out tokens.
        spare: The redundant experts that were added.
        balancer: The one that ran. It is "global" also where "node" was asked for and cannot work.
    """

    before: float
    after: float
    spare: int
    fitted_tokens: int
    held_out_tokens: int
    balancer: str = "global"


class Placed(NamedTuple):
    placement: Placement
    balance: Balance
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Placer:
    """What the balancer is asked for.

    Attributes:
        holders: How many of the ranks hold routed experts.
        given: The placement to compare with, or None for contiguous blocks.
        ranks_per_node: If given, each group of experts is to stay on one node.
    """

    model: Model
    ranks: int
    holders: int
    spare: int
    given: Placement | None
    ranks_per_node: int | None = None

    def by_tokens(self, ids: Ints) -> Placed:
        if len(ids) < 2:
            raise InputError(
                "the balancer is fitted on half of the tokens and judged on the rest, "
                f"so it needs at least 2, not {len(ids)}: give more tokens"
            )
        fitted, held_out = np.array_split(ids, 2)

        def judge(placement: Placement | None) -> float:
            return rank_imbalance(
                self.model, held_out, ranks=self.ranks, placement=placement, holders=self.holders
            )

        return self._placed(expert_loads(self.model, fitted), judge, len(fitted), len(held_out))

    def by_counts(self, counts: Array) -> Placed:
        """`counts` has an entry for each of the model's ids."""
        loads, tokens = counts[: self.model.num_experts], round(counts.sum() / self.model.top_k)
        return self._placed(loads, lambda placement: self._spread(loads, placement), tokens, 0)

    def _placed(
        self, loads: Array, judge: Callable[[Placement | None], float], fitted: int, held_out: int
    ) -> Placed:
        placement, balancer, notes = self._place(loads)
        figures = Balance(
            before=judge(self.given),
            after=judge(placement),
            spare=self.spare,
            fitted_tokens=fitted,
            held_out_tokens=held_out,
            balancer=balancer,
        )
        notes.append(_TWO_IMBALANCES if held_out else _NONE_HELD_OUT)
        if figures.after > figures.before:
            whose = "held-out tokens' " if held_out else ""
            notes.append(f"On {self.ranks:,} ranks, balancing made the {whose}load less even.")
        return Placed(placement, figures, tuple(notes))

    def _place(self, loads: Array) -> tuple[Placement, str, list[str]]:
        """Also the balancer that ran, and why if it is not the one that was asked for."""
        ranks, spare, notes = self.holders, self.spare, []
        if self.ranks_per_node:
            node_of = np.arange(self.ranks - ranks, self.ranks) // self.ranks_per_node
            sizes = np.unique(node_of, return_counts=True)[1].tolist()
            if not (obstacle := self._obstacle(sizes)):
                groups, nodes = self.model.gating.groups if len(sizes) > 1 else 1, len(sizes)
                placement = node_placement(
                    loads, ranks=ranks, spare=spare, groups=groups, nodes=nodes
                )
                return placement, "node", []
            notes.append(f"On {self.ranks:,} ranks the global balancer is used, since {obstacle}.")
        return balanced_placement(loads, ranks=ranks, spare=spare), "global", notes

    def _obstacle(self, sizes: list[int]) -> str | None:
        """Why whole groups cannot go onto nodes with so many ranks for routed experts."""
        model, groups, nodes = self.model, self.model.gating.groups, len(sizes)
        if nodes == 1:
            return None
        if groups < 2 or model.num_experts % groups or model.num_ids != model.num_experts:
            return "the model's experts form no groups to keep on a node"
        if min(sizes) != max(sizes):
            return f"the nodes have {min(sizes)} to {max(sizes)} ranks for routed experts"
        if groups % nodes:
            return f"the model's {groups} groups do not divide among {nodes} nodes of {sizes[0]}"
        if self.spare > (most := model.num_experts * (sizes[0] - 1)):
            return f"nodes that keep to their own groups have room for only {most} spare experts"
        return None

    def _spread(self, loads: Array, placement: Placement | None) -> float:
        """Max/mean of the rows that ranks receive, if each sends an equal part of every load."""
        if placement is None:
            sizes, experts = block_sizes(len(loads), self.holders), np.arange(len(loads))
        else:
            sizes = np.array([len(held) for held in placement])
            experts = np.array([expert for held in placement for expert in held])
        order = np.argsort(experts, kind="stable")
        holder, experts = np.repeat(np.arange(self.holders), sizes)[order], experts[order]
        copy = np.arange(len(experts)) - np.searchsorted(experts, experts)
        senders = -((copy - self.ranks) // np.bincount(experts)[experts])  # those with this copy
        return max_over_mean(np.bincount(holder, loads[experts] * senders, self.holders))


def rank_imbalance(
    model: Model, ids: Ints, *, ranks: int, placement: Placement | None, holders: int | None = None
) -> float:
    """Max/mean of the rows that ranks receive, when the tokens are split over all of them.

    If only some of them hold routed experts, `holders` is how many, and only those count.
    """
    holders = holders or ranks
    spec = ExchangeSpec(
        num_experts=model.num_experts,
        hidden=model.hidden,
        top_k=model.top_k,
        max_tokens=len(ids),
        placement=placement,
        zero_experts=model.zero_experts,
        copy_experts=model.copy_experts,
    )
    ids = sent_ids(ids, spec)
    slots, active = Slots(spec, holders), ids != NO_EXPERT
    senders = np.repeat(np.arange(ranks), block_sizes(len(ids), ranks))
    places = slots.place(ids[active], np.repeat(senders, active.sum(axis=1)))
    return max_over_mean(np.bincount(places // slots.per_rank, minlength=holders))


def expert_loads(model: Model, ids: Ints) -> Ints:
    return np.bincount(ids[ids != NO_EXPERT], minlength=model.num_experts)[: model.num_experts]


def max_over_mean(loads: Array) -> float:
    return float(loads.max() / loads.mean()) if loads.any() else 1.0
