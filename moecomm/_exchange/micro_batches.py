"""A round of dispatch, experts and combine, whole or as two micro-batches that overlap."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

import ranks
from moecomm._arrays import Array, Floats, Ints, block_sizes
from moecomm._errors import InputError, require_count
from moecomm._exchange.arguments import Arguments
from moecomm._exchange.exchange import Dispatched, Exchange
from moecomm._transport.spec import ExchangeSpec
from moecomm._transport.wire import Rows, take_rows

# From the rows that arrived and the rank's own tokens to combine's `y` and `shared`.
Compute = Callable[[Dispatched, Rows], tuple[Array, Array | None]]


class MicroBatches:
    """An `Exchange` for each micro-batch. Making one is collective."""

    def __init__(self, rank: ranks.Rank, spec: ExchangeSpec, count: int, name: str) -> None:
        self._arguments = Arguments(rank.id, spec)
        names = [name] if count == 1 else [f"{name}.batch{number}" for number in range(count)]
        self.exchanges = [Exchange(rank, spec_of_one(spec, count), name=each) for each in names]

    def round_trip(
        self, x: Rows, expert_ids: Ints, weights: Floats, smooth: Floats | None, compute: Compute
    ) -> tuple[Array, Ints]:
        """The tokens' sums, and how many rows each slot received."""
        if len(self.exchanges) == 1:
            [exchange] = self.exchanges
            got = exchange.dispatch(x, expert_ids, weights, smooth=smooth)
            y, shared = compute(got, x)
            return exchange.combine(y, got, shared=shared), got.counts

        # A fault in the second micro-batch must not leave the first one sent.
        ids, factors = self._arguments.of_dispatch(x, expert_ids, weights, smooth)
        assert factors is not None
        parts = _parts(len(ids), len(self.exchanges))
        dispatches = [
            exchange.start_dispatch(take_rows(x, part), ids[part], factors[part], smooth=smooth)
            for exchange, part in zip(self.exchanges, parts, strict=True)
        ]
        combines, counts = [], []
        for exchange, part, dispatch in zip(self.exchanges, parts, dispatches, strict=True):
            got = dispatch.finish()
            y, shared = compute(got, take_rows(x, part))
            combines.append(exchange.start_combine(y, got, shared=shared))
            counts.append(got.counts)
        return np.concatenate([combine.finish() for combine in combines]), np.sum(counts, axis=0)


def require_micro_batches(name: str, value: object) -> int:
    if (count := require_count(name, value)) > 2:
        raise InputError(f"{name} is {count}, but a batch is whole or in two halves: use 1 or 2")
    return count


def spec_of_one(spec: ExchangeSpec, count: int) -> ExchangeSpec:
    """The spec of each of `count` micro-batches."""
    return spec if count == 1 else replace(spec, max_tokens=-(-spec.max_tokens // count))


def _parts(tokens: int, count: int) -> list[slice]:
    ends = np.cumsum(block_sizes(tokens, count)).tolist()
    return list(map(slice, [0, *ends], ends))
