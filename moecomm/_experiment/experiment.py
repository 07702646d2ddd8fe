"""Everything that the ranks and the reference need to know about a run."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from moecomm._arrays import Ints, block_sizes
from moecomm._exchange.spec import ExchangeSpec
from moecomm._files.tensors import Batch
from moecomm._layer.model import Model, Weights
from moecomm._layer.seeded import RESIDUAL, seeded_tokens


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """One run's settings.

    Attributes:
        layer: The checkpoint's layer that `weights` come from, or None if they are seeded.
        tokens: How many there are, over all ranks.
        batch: The user's tokens, or None for seeded ones.
    """

    model: Model
    weights: Weights
    layer: int | None
    spec: ExchangeSpec
    ranks: int
    tokens: int
    batch: Batch | None = None
    norm: bool = False
    rounds: int = 1
    seed: int = 0

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # nothing changes it, so simulated ranks may share it

    @property
    def tokens_per_rank(self) -> Ints:
        return block_sizes(self.tokens, self.ranks)

    def tokens_of(self, rank: int | None = None) -> Batch:
        """One rank's share of the tokens, or all of them."""
        ends = [0, *np.cumsum(self.tokens_per_rank).tolist()]
        start, stop = (0, self.tokens) if rank is None else ends[rank : rank + 2]
        if self.batch:
            return self.batch.take(slice(start, stop))
        seeded = partial(seeded_tokens, self.seed, start, stop, self.model.hidden)
        batch = Batch(hidden_states=seeded(), residual=seeded(RESIDUAL) if self.norm else None)
        return batch.narrowed(self.spec.dtype)
