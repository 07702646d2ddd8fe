"""Which slot of which rank each (token, expert) pair goes to. Pure array arithmetic."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from moecomm._arrays import Array, Ints, block_sizes, joined_ranges, starts_of
from moecomm._errors import InputError
from moecomm._transport.spec import ExchangeSpec

NO_EXPERT = -1


@dataclass(frozen=True, eq=False)
class Route:
    """Where one rank's tokens go.

    Attributes:
        active: [tokens, top_k], false where the id was -1.
        pairs: `token * top_k + k` of each active pair, sorted by (rank, slot, token).
        counts: [ranks, slots], how many of them go to each slot.
    """

    active: Array
    pairs: Ints
    counts: Ints

    @cached_property
    def _bounds(self) -> list[int]:
        return [0, *np.cumsum(self.counts.sum(axis=1)).tolist()]

    def to(self, peer: int) -> slice:
        """The part of `pairs` that goes to one rank."""
        return slice(self._bounds[peer], self._bounds[peer + 1])


class Slots:
    """The experts of every rank.

    Attributes:
        experts: [ranks, per_rank], the expert in each slot, padded with -1.
        per_rank: The most slots that a rank has.
    """

    def __init__(self, spec: ExchangeSpec, size: int) -> None:
        if spec.placement is None:
            held, listed = block_sizes(spec.num_experts, size), np.arange(spec.num_experts)
        elif len(spec.placement) == size:
            held = np.array([len(experts) for experts in spec.placement])
            listed = np.array([expert for experts in spec.placement for expert in experts])
        else:
            raise InputError(
                f"the placement is for {len(spec.placement)} ranks, but there are {size}: "
                "give one list of experts for each rank"
            )
        self.per_rank = int(held.max())
        places = joined_ranges(np.arange(size) * self.per_rank, held)
        self.experts = np.full((size, self.per_rank), NO_EXPERT, np.int64)
        self.experts.flat[places] = listed
        self._copies = np.bincount(listed, minlength=spec.num_experts)
        self._first_copy = starts_of(self._copies)
        self._places = places[np.argsort(listed, kind="stable")]

    def experts_of(self, rank: int) -> Ints:
        return np.extract(self.experts[rank] != NO_EXPERT, self.experts[rank])

    def place(self, experts: Ints, sender: int | Ints) -> Ints:
        """`rank * per_rank + slot` of the copy of each expert that a sender picks."""
        return self._places[self._first_copy[experts] + sender % self._copies[experts]]

    def route(self, expert_ids: Ints, sender: int) -> Route:
        active = expert_ids != NO_EXPERT
        places = self.place(expert_ids[active], sender)
        pairs = np.flatnonzero(active)[np.argsort(places, kind="stable")]
        counts = np.bincount(places, minlength=self.experts.size).reshape(self.experts.shape)
        return Route(active, pairs, counts)


def first_bad_token(expert_ids: Array, num_experts: int) -> tuple[int, str] | None:
    """The first token whose ids cannot be routed, and what is wrong with it."""
    outside = (expert_ids < NO_EXPERT) | (expert_ids >= num_experts)
    if outside.any():
        token, k = np.argwhere(outside)[0]
        return int(token), (
            f"names expert {expert_ids[token, k]}, but the experts are 0 to {num_experts - 1}: "
            "use -1 for no expert"
        )
    ordered = np.sort(expert_ids, axis=1)
    twice = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != NO_EXPERT)
    if twice.any():
        token, k = np.argwhere(twice)[0]
        return int(token), (
            f"names expert {ordered[token, k]} twice, but a token's experts must differ: "
            "use -1 for no expert"
        )
    return None
