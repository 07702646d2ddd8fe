"""Which slot of which rank each (token, expert) pair goes to. Pure array arithmetic."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from moecomm._arrays import Array, Ints, block_sizes, joined_ranges, starts_of
from moecomm._errors import InputError
from moecomm._transport.spec import ExchangeSpec, id_count

NO_EXPERT = -1


@dataclass(frozen=True, eq=False)
class Route:
    """Where one rank's tokens go.

    Attributes:
        active: [tokens, terms], true where a row is sent. `terms` is the spec's.
        pairs: `token * terms + k` of each active pair, sorted by (rank, slot, token).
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
        held, listed = _routed_experts(spec, size)
        if spec.shared_ranks:
            copies = spec.shared_ranks // spec.shared_experts
            shared = id_count(spec) + np.arange(spec.shared_ranks) // copies
            held, listed = np.append(np.ones_like(shared), held), np.append(shared, listed)
        self.per_rank = int(held.max())
        places = joined_ranges(np.arange(size) * self.per_rank, held)
        self.experts = np.full((size, self.per_rank), NO_EXPERT, np.int64)
        self.experts.flat[places] = listed
        self._copies = np.bincount(listed, minlength=id_count(spec) + spec.shared_experts)
        self._first_copy = starts_of(self._copies)
        self._places = places[np.argsort(listed, kind="stable")]

    def experts_of(self, rank: int) -> Ints:
        return np.extract(self.experts[rank] != NO_EXPERT, self.experts[rank])

    def place(self, experts: Ints, sender: int | Ints) -> Ints:
        """`rank * per_rank + slot` of the copy of each expert that a sender picks."""
        return self._places[self._first_copy[experts] + sender % self._copies[experts]]

    def ranks_of(self, expert_ids: Ints, sender: int | Ints) -> Ints:
        """The rank that each of a sender's pairs goes to, or -1 where it names no expert."""
        if expert_ids.size > len(self.experts) * len(self._copies):  # then a table is faster
            table = self._rank_table
            return table.take(expert_ids + (np.int64(table.shape[1]) * sender + 1))
        ranks = self.place(np.maximum(expert_ids, 0), sender) // self.per_rank
        return np.where(expert_ids != NO_EXPERT, ranks, -1)

    @cached_property
    def _rank_table(self) -> Ints:
        """[senders, 1 + ids]: where each sender's rows go. The first column is for no expert."""
        senders, held = np.arange(len(self.experts))[:, None], np.flatnonzero(self._copies)
        copied = np.flatnonzero(self._copies > 1)
        table = np.full((len(senders), 1 + len(self._copies)), -1)
        table[:, 1 + held] = self.place(held, 0) // self.per_rank
        table[:, 1 + copied] = self.place(copied, senders) // self.per_rank
        return table

    def route(self, expert_ids: Ints, sender: int) -> Route:
        active = expert_ids != NO_EXPERT
        places = self.place(expert_ids[active], sender)
        pairs = np.flatnonzero(active)[np.argsort(places, kind="stable")]
        counts = np.bincount(places, minlength=self.experts.size).reshape(self.experts.shape)
        return Route(active, pairs, counts)


def sent_ids(expert_ids: Ints, spec: ExchangeSpec) -> Ints:
    """From a token's choices to the experts that get a row of it, [tokens, terms]."""
    ids = expert_ids
    if spec.zero_experts or spec.copy_experts:
        ids = np.where(ids < spec.num_experts, ids, NO_EXPERT)
    if not spec.shared_experts:
        return ids
    is_active = (expert_ids != NO_EXPERT).any(axis=1, keepdims=True)
    shared = id_count(spec) + np.arange(spec.shared_experts)
    return np.hstack([ids, np.where(is_active, shared, NO_EXPERT)])


def _routed_experts(spec: ExchangeSpec, size: int) -> tuple[Ints, Ints]:
    """How many slots each rank has that holds no shared expert, and the experts in all of those."""
    shared, placement = spec.shared_ranks, spec.placement
    if shared >= size:
        raise InputError(
            f"shared_ranks is {shared}, but the routed experts need at least one of the {size} "
            "ranks: use fewer shared ranks, or more ranks"
        )
    if placement is None:
        return block_sizes(spec.num_experts, size - shared), np.arange(spec.num_experts)
    if len(placement) == size:
        if holder := next((f"rank {r}" for r in range(shared) if placement[r]), None):
            raise InputError(
                f"the placement puts routed experts on {holder}, but shared_ranks is {shared}: "
                "give the shared ranks empty lists, or leave them out"
            )
        placement = placement[shared:]
    if len(placement) != size - shared:
        raise InputError(
            f"the placement is for {len(placement)} ranks, but there are {size}: "
            "give one list of experts for each rank"
        )
    held = np.array([len(experts) for experts in placement])
    return held, np.array([expert for experts in placement for expert in experts])


def first_bad_token(expert_ids: Array, num_experts: int) -> tuple[int, str] | None:
    """The first token whose ids cannot be routed, and what is wrong with it."""
    outside = (expert_ids < NO_EXPERT) | (expert_ids >= num_experts)
    if outside.any():
        token, k = np.argwhere(outside)[0]
        return int(token), (
            f"names expert {expert_ids[token, k]}, but the experts are 0 to {num_experts - 1}: "
            "use -1 for no expert"
        )
    if repeat := first_repeat(expert_ids):
        repeater, expert = repeat
        return repeater, (
            f"names expert {expert} twice, but a token's experts must differ: use -1 for no expert"
        )
    return None


def first_repeat(expert_ids: Array) -> tuple[int, int] | None:
    """The first token that names an expert twice, and that expert."""
    ordered = np.sort(expert_ids, axis=1)
    twice = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != NO_EXPERT)
    if not twice.any():
        return None
    token, k = np.argwhere(twice)[0]
    return int(token), ordered[token, k]
