"""A protocol's windows and signals, counted by making it on a rank that allocates nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import ranks
from moecomm._protocols.base import Protocol
from moecomm._transport.spec import ExchangeSpec


@dataclass
class Allocated:
    """On each rank.

    Attributes:
        bytes: Of all windows and signals.
        filled_bytes: Of the windows that are written in full when they are made.
        polled_elements: Of the windows with `atomic_bytes`.
    """

    bytes: int = 0
    filled_bytes: int = 0
    polled_elements: int = 0


def allocated_by(protocol: type[Protocol], spec: ExchangeSpec, nodes: Sequence[int]) -> Allocated:
    """`nodes[r]` is rank r's node."""
    rank = _CountingRank(nodes)
    protocol(cast(ranks.Rank, rank), spec, "count")
    return rank.allocated


class _CountingRank:
    def __init__(self, nodes: Sequence[int]) -> None:
        self.id, self.size, self.nodes = 0, len(nodes), tuple(nodes)
        self.allocated = Allocated()

    def window(
        self,
        name: str,
        shape: int | Sequence[int],
        dtype: DTypeLike,
        *,
        fill: ArrayLike | None = None,
        atomic_bytes: int | None = None,
        opaque: ArrayLike = False,
    ) -> None:
        extents = shape if isinstance(shape, Sequence) else (shape,)
        elements = math.prod(map(int, extents))
        size = elements * np.dtype(dtype).itemsize
        self.allocated.bytes += size
        self.allocated.filled_bytes += 0 if fill is None else size
        self.allocated.polled_elements += elements if atomic_bytes else 0

    def signal(self, name: str, slots: int, dtype: DTypeLike = np.int32) -> None:
        self.window(name, slots, dtype)
