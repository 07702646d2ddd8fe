"""Everything that the ranks and the reference need to know about a run."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from moecomm._arrays import Ints, block_sizes
from moecomm._exchange.spec import ExchangeSpec
from moecomm._files.tensors import Batch
from moecomm._layer.model import Model, Weights
from moecomm._layer.seeded import RESIDUAL, seeded_tokens
from moecomm._workload.workload import Workload


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """One run's settings.

    Attributes:
        layer: The checkpoint's layer that `weights` come from, or None if they are seeded.
        workload: How many tokens there are, and their experts unless those are the model's own.
        batch: The user's tokens, or None for seeded ones.
    """

    model: Model
    weights: Weights
    layer: int | None
    spec: ExchangeSpec
    ranks: int
    workload: Workload
    batch: Batch | None = None
    norm: bool = False
    exchange_only: bool = False
    rounds: int = 1
    seed: int = 0

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # nothing changes it, so simulated ranks may share it

    @property
    def tokens(self) -> int:
        return self.workload.tokens

    @property
    def tokens_per_rank(self) -> Ints:
        return block_sizes(self.tokens, self.ranks)

    def tokens_of(self, rank: int | None = None) -> Batch:
        """One rank's share of the tokens, or all of them."""
        ends = [0, *np.cumsum(self.tokens_per_rank).tolist()]
        start, stop = (0, self.tokens) if rank is None else ends[rank : rank + 2]
        if self.batch:
            batch = self.batch.take(slice(start, stop))
        else:
            seeded = partial(seeded_tokens, self.seed, start, stop, self.model.hidden)
            batch = Batch(hidden_states=seeded(), residual=seeded(RESIDUAL) if self.norm else None)
            batch = batch.narrowed(self.spec.dtype)
        if self.exchange_only:
            batch = replace(batch, output=None)
        if self.workload.expert_ids is None:
            return batch
        # Such routing comes without weights, and is not what gave the file's output.
        ids = self.workload.expert_ids[start:stop]
        equal = np.full(ids.shape, 1 / self.model.top_k, np.float32)
        return replace(batch, topk_ids=ids, topk_weights=equal, output=None)
