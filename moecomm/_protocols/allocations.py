"""A protocol's windows and signals, counted by making it on a rank that allocates nothing."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import ranks
from moecomm._protocols.base import Protocol
from moecomm._transport.spec import ExchangeSpec


def allocated_bytes(protocol: type[Protocol], spec: ExchangeSpec, nodes: Sequence[int]) -> int:
    """On each rank. `nodes[r]` is rank r's node."""
    rank = _CountingRank(nodes)
    protocol(cast(ranks.Rank, rank), spec, "count")
    return rank.bytes


class _CountingRank:
    def __init__(self, nodes: Sequence[int]) -> None:
        self.id, self.size, self.nodes = 0, len(nodes), tuple(nodes)
        self.bytes = 0

    def window(
        self,
        name: str,
        shape: int | Sequence[int],
        dtype: DTypeLike,
        *,
        fill: ArrayLike | None = None,
        atomic_bytes: int | None = None,
    ) -> None:
        extents = shape if isinstance(shape, Sequence) else (shape,)
        self.bytes += math.prod(map(int, extents)) * np.dtype(dtype).itemsize

    def signal(self, name: str, slots: int, dtype: DTypeLike = np.int32) -> None:
        self.window(name, slots, dtype)
