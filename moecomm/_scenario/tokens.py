"""A run's tokens, and the experts that the model's own rule sends them to."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from moecomm._arrays import Ints
from moecomm._layer.norm import Norm
from moecomm._layer.router import Router
from moecomm._model.model import Model, Weights
from moecomm._model.norm_options import NormOptions
from moecomm._model.seeded import RESIDUAL, seeded_tokens
from moecomm._workload.tensors import Batch

_TOKENS_AT_A_TIME = 2048


@dataclass(frozen=True, kw_only=True)
class Tokens:
    """The user's `batch` or, without one, an endless supply of seeded tokens."""

    batch: Batch | None
    seed: int
    hidden: int
    dtype: np.dtype[Any]
    norm: NormOptions | None

    def between(self, start: int, stop: int) -> Batch:
        if self.batch:
            return self.batch.take(slice(start, stop))
        seeded = partial(seeded_tokens, self.seed, start, stop, self.hidden)
        batch = Batch(hidden_states=seeded(), residual=seeded(RESIDUAL) if self.norm else None)
        return batch.narrowed(self.dtype)

    def in_parts(self, count: int) -> Iterator[tuple[slice, Batch]]:
        """The first tokens in the layer's 16-bit type, a few at a time."""
        for start in range(0, count, _TOKENS_AT_A_TIME):
            stop = min(start + _TOKENS_AT_A_TIME, count)
            yield slice(start, stop), self.between(start, stop).narrowed(self.dtype)

    def own_ids(self, count: int, *, model: Model, weights: Weights, quant: str) -> Ints:
        """The experts of the first tokens, as the ranks will find them.

        They are the file's, or else the router's choice. The router sees the tokens in 16 bits or,
        after the norm, what its codes in the format `quant` stand for.
        """
        if self.batch and self.batch.topk_ids is not None:
            return self.batch.topk_ids
        router = Router(model, weights)
        norm = Norm(quant, model, weights, self.norm) if self.norm else None
        ids = np.empty((count, model.top_k), np.int64)
        for part, batch in self.in_parts(count):
            rows = norm(batch.hidden_states, batch.residual)[0] if norm else batch.hidden_states
            ids[part] = router(rows)[0]
        return ids
