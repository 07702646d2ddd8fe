"""One rank's part of an MoE layer."""

from dataclasses import dataclass

import numpy as np

import ranks
from moecomm._arrays import Array, Floats, Ints
from moecomm._errors import InputError
from moecomm._exchange.exchange import Exchange
from moecomm._exchange.spec import ExchangeSpec
from moecomm._layer.experts import Experts
from moecomm._layer.model import Model, Weights
from moecomm._layer.router import Router


@dataclass(frozen=True, eq=False)
class LayerOutput:
    """One round's result on one rank.

    Attributes:
        output: [tokens, hidden]
        expert_ids, weights: [tokens, top_k], the routing that was used.
        counts: The rows that each of this rank's slots received.
    """

    output: Array
    expert_ids: Ints
    weights: Floats
    counts: Ints


class Layer:
    """Router, dispatch, experts and combine. Making one is collective.

    A rank reads only its own experts from `weights`, and keeps them in the format `spec.quant`.
    """

    def __init__(
        self,
        rank: ranks.Rank,
        spec: ExchangeSpec,
        *,
        model: Model,
        weights: Weights,
        name: str = "moe",
    ) -> None:
        for size in ("hidden", "num_experts", "top_k"):
            if getattr(spec, size) != getattr(model, size):
                raise InputError(
                    f"the spec has {size} {getattr(spec, size)}, but {model.name} has "
                    f"{getattr(model, size)}: take the spec's sizes from the model"
                )
        self._rank = rank
        self.exchange = Exchange(rank, spec, name=name)
        self._router = Router(model, weights)
        own = map(weights.expert, self.exchange.experts.tolist())
        self._experts = Experts(own, spec.quant, spec.dtype)

    def __call__(
        self, x: Array, *, expert_ids: Ints | None = None, weights: Floats | None = None
    ) -> LayerOutput:
        """Runs one round on this rank's tokens. `expert_ids` and `weights` replace the router."""
        if (expert_ids is None) != (weights is None):
            raise InputError("only one of expert_ids and weights was given: give both or neither")
        if expert_ids is None or weights is None:
            expert_ids, weights = self._route(x)
        got = self.exchange.dispatch(x, expert_ids, weights)
        with self._rank.phase("experts"):
            y = self._experts(got.quantized or got.x, got.counts)
        return LayerOutput(self.exchange.combine(y, got), expert_ids, weights, got.counts)

    def _route(self, x: Array) -> tuple[Ints, Floats]:
        with self._rank.phase("router"):
            try:
                if np.shape(x)[1:] != (self.exchange.spec.hidden,):
                    hidden = self.exchange.spec.hidden
                    raise InputError(
                        f"x has shape {np.shape(x)}, but it must be (tokens, {hidden})"
                    )
                return self._router(x)
            except InputError as error:
                raise InputError(f"rank {self._rank.id}: {error}") from None
