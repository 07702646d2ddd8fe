"""Rounds of dispatch and combine, and what they must give by docs/exchange.md."""

from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16

import moecomm

TOKENS, EXPERTS_A_RANK = 128, 8
_VARIANTS = 3  # odd, so that each comes to both halves of a window


class Sample(NamedTuple):
    x: np.ndarray
    expert_ids: np.ndarray
    weights: np.ndarray
    y: np.ndarray
    in_halves: bool
    expected: dict[str, np.ndarray]


class Exchanges:
    def __init__(self, rank, seed, delay, *, protocol, hidden=32, top_k=4, routings=24):
        self._rank, self._delay = rank, delay
        self._spec = spec = moecomm.ExchangeSpec(
            num_experts=EXPERTS_A_RANK * rank.size,
            hidden=hidden,
            top_k=top_k,
            max_tokens=TOKENS,
            protocol=protocol,
        )
        self._exchange = moecomm.Exchange(rank, spec)
        rng = np.random.default_rng(seed)  # every rank draws the whole job's inputs
        self.samples = []
        for number in range(routings):
            routing = self._full_routing(rng) if number % 2 == 0 else self._uneven_routing(rng)
            in_halves = number % 4 >= 2
            self.samples.append([self._sample(rng, routing, in_halves) for _ in range(_VARIANTS)])

    def play(self, sample):
        exchange = self._exchange
        if sample.in_halves:
            got = self._late(exchange.start_dispatch(sample.x, sample.expert_ids, sample.weights))
            out = self._late(exchange.start_combine(sample.y, got))
        else:
            got = exchange.dispatch(sample.x, sample.expert_ids, sample.weights)
            self._delay()
            out = exchange.combine(sample.y, got)
        return {"counts": got.counts, "sources": got.source, "rows": got.x, "sums": out}

    def _late(self, pending):
        self._delay()
        return pending.finish()

    def _full_routing(self, rng):
        experts = np.arange(self._spec.num_experts)
        return [self._choices(rng, TOKENS, experts) for _ in range(self._rank.size)]

    def _uneven_routing(self, rng):
        """Often few tokens or few experts, so that pairs of ranks exchange nothing."""
        routing = []
        for _ in range(self._rank.size):
            first = rng.integers(self._rank.size) * EXPERTS_A_RANK
            experts = np.roll(np.arange(self._spec.num_experts), -first)
            experts = experts[: rng.choice([EXPERTS_A_RANK, len(experts)])]
            ids = self._choices(rng, rng.choice([0, 1, rng.integers(TOKENS)]), experts)
            routing.append(np.where(rng.random(ids.shape) < rng.choice([0, 0.5]), -1, ids))
        return routing

    def _choices(self, rng, tokens, experts):
        return rng.permuted(np.tile(experts, (tokens, 1)), axis=1)[:, : self._spec.top_k]

    def _sample(self, rng, routing, in_halves):
        me, size, hidden = self._rank.id, self._rank.size, self._spec.hidden
        x = _values(rng, (size, TOKENS, hidden))
        results = _values(rng, (size, TOKENS, self._spec.top_k, hidden))
        weights = rng.random((size, TOKENS, self._spec.top_k), np.float32)
        arrivals = [
            [(source, *pair) for source in range(size) for pair in _pairs(routing[source], expert)]
            for expert in range(me * EXPERTS_A_RANK, (me + 1) * EXPERTS_A_RANK)
        ]
        sources = np.array([each for slot in arrivals for each in slot], np.int64).reshape(-1, 3)
        ids = routing[me]
        own = me, slice(len(ids))
        expected = {
            "counts": np.array([len(slot) for slot in arrivals]),
            "sources": sources,
            "rows": x[sources[:, 0], sources[:, 1]],
            "sums": self._sums(ids, weights[own][..., None] * results[own].astype(np.float32)),
        }
        y = results[tuple(sources.T)]
        return Sample(x[own].copy(), ids, weights[own], y, in_halves, expected)

    def _sums(self, ids, terms):
        """Two protocols round each rank's or each node's part of a sum before they add it."""
        owners = np.where(ids >= 0, ids // EXPERTS_A_RANK, -1)
        places = {"dedup": range(self._rank.size), "hierarchical": self._rank.nodes}
        if (place_of := places.get(self._spec.protocol)) is None:
            return _ties_away(_in_order(terms, owners >= 0))
        total = np.zeros_like(terms[:, 0])
        for place in sorted(set(place_of)):
            is_there = np.isin(owners, np.flatnonzero(np.array(place_of) == place))
            total += _in_order(terms, is_there).astype(bfloat16).astype(np.float32)
        return _ties_away(total)


def _pairs(expert_ids, expert):
    return np.argwhere(expert_ids == expert).tolist()


def _values(rng, shape):
    """Any sign and any fraction, with magnitudes from 1/128 to 2."""
    return (rng.integers(1 << 16, size=shape, dtype=np.uint16) & 0x83FF | 0x3C00).view(bfloat16)


def _in_order(terms, chosen):
    total = np.zeros_like(terms[:, 0])
    for k in range(terms.shape[1]):
        total[chosen[:, k]] += terms[chosen[:, k], k]
    return total


def _ties_away(total):
    return ((total.view(np.uint32) + 0x8000) >> 16).astype(np.uint16).view(bfloat16)
