"""A protocol's windows and signals, counted by making it on a rank that allocates nothing."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

import ranks
from moecomm._protocols.base import Protocol
from moecomm._transport.spec import ExchangeSpec


def allocated_bytes(protocol: type[Protocol], spec: ExchangeSpec, nodes: Sequence[int]) -> int:
    """On each rank. `nodes[r]` is rank r's node."""
    rank = _CountingRank(nodes)
    # A user's protocol may go on to use its windows, or may fail, which a real run will report.
    with suppress(Exception):
        protocol(cast(ranks.Rank, rank), spec, "count")
    return rank.bytes


class _CountingRank:
    def __init__(self, nodes: Sequence[int]) -> None:
        self.id, self.size, self.nodes = 0, len(nodes), tuple(nodes)
        self.bytes = 0

    def window(self, name: str, shape: Any, dtype: DTypeLike, **_: object) -> SimpleNamespace:
        shape, dtype = tuple(np.atleast_1d(shape).tolist()), np.dtype(dtype)
        self.bytes += int(np.prod(shape, dtype=object)) * dtype.itemsize
        return SimpleNamespace(name=name, shape=shape, dtype=dtype)

    def signal(
        self, name: str, slots: int, dtype: DTypeLike = np.int32, **_: object
    ) -> SimpleNamespace:
        return SimpleNamespace(name=name, slots=slots, dtype=self.window(name, slots, dtype).dtype)

    def phase(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    def barrier(self) -> None:
        """There is nobody to wait for."""

    sync = barrier
