"""One rank's part of an MoE layer."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import ranks
from moecomm._arrays import Array, Floats, Ints
from moecomm._errors import InputError
from moecomm._exchange.exchange import Exchange
from moecomm._layer.experts import Experts, StandIns, expert_format, require_runnable, stand_in_gain
from moecomm._layer.norm import Norm
from moecomm._layer.router import Router
from moecomm._model.expert import routed_expert, shared_expert
from moecomm._model.model import Model, Weights
from moecomm._transport.spec import ExchangeSpec
from moecomm._transport.wire import Rows


@dataclass(frozen=True, eq=False)
class LayerOutput:
    """One round's result on one rank.

    Attributes:
        output: [tokens, hidden]
        expert_ids, weights: [tokens, top_k], the routing that was used.
        counts: The rows that each of this rank's slots received.
        residual: With the norm, x plus the residual: the next layer's residual.
    """

    output: Array
    expert_ids: Ints
    weights: Floats
    counts: Ints
    residual: Array | None = None


class Layer:
    """Router, dispatch, experts and combine. Making one is collective.

    A rank reads only its own experts from `weights`, and keeps them in the format `expert_quant`,
    which follows `spec.quant` by default. Rows that arrive in another format are dequantised to
    `spec.dtype`, and then quantised to the experts'.

    With `norm`, the layer starts with the fused residual add and RMS norm, whose MX codes are
    dispatched as they are. The router then sees what those codes stand for. A shared expert runs
    on each token's own rank. With `exchange_only`, no expert is loaded: each only scales its rows.

    Attributes:
        exchange: The `Exchange` that it dispatches and combines with.
    """

    def __init__(
        self,
        rank: ranks.Rank,
        spec: ExchangeSpec,
        *,
        model: Model,
        weights: Weights,
        expert_quant: str | None = None,
        norm: bool = False,
        exchange_only: bool = False,
        name: str = "moe",
    ) -> None:
        # The exchange alone may do without these, if it is given ids that name none.
        unsent = () if exchange_only else ("zero_experts", "copy_experts")
        for size in ("hidden", "num_experts", "top_k", *unsent):
            if getattr(spec, size) != getattr(model, size):
                raise InputError(
                    f"the spec has {size} {getattr(spec, size)}, but {model.name} has "
                    f"{getattr(model, size)}: take the spec's sizes from the model"
                )
        format = expert_format(spec.quant, expert_quant)
        if not exchange_only:
            require_runnable(model, format)
        self._rank = rank
        self._norm = Norm(spec.quant, model, weights) if norm else None
        self.exchange = Exchange(rank, spec, name=name)
        # A rule that is not known stops only a call that needs the router.
        self._router = None if model.unknown_routing else Router(model, weights)
        self._model, self._weights = model, weights
        own = self.exchange.experts
        shared = None if exchange_only else shared_expert(model, weights)
        self._shared = Experts([shared], format, spec.dtype) if shared else None
        routed = (routed_expert(model, weights, number) for number in own.tolist())
        self._experts = (
            StandIns(own, stand_in_gain, spec.dtype)
            if exchange_only
            else Experts(routed, format, spec.dtype)
        )

    def __call__(
        self,
        x: Array,
        *,
        residual: Array | None = None,
        expert_ids: Ints | None = None,
        weights: Floats | None = None,
    ) -> LayerOutput:
        """Runs one round on this rank's tokens. `expert_ids` and `weights` replace the router."""
        if (expert_ids is None) != (weights is None):
            raise InputError("only one of expert_ids and weights was given: give both or neither")
        rows: Rows = x
        if self._norm:
            with self._rank.phase("norm"):
                rows, residual = self._norm(x, residual)
        elif residual is not None:
            raise InputError("a residual was given, but only the norm adds it: pass norm=True")
        if expert_ids is None or weights is None:
            expert_ids, weights = self._route(rows)
        got = self.exchange.dispatch(rows, expert_ids, weights)
        with self._rank.phase("experts"):
            y = self._experts(got.quantized or got.x, got.counts, self.exchange.spec.quant)
            shared = self._shared_output(rows)
        output = self.exchange.combine(y, got, shared=shared)
        return LayerOutput(output, expert_ids, weights, got.counts, residual)

    def _shared_output(self, rows: Rows) -> Array | None:
        if not self._shared:
            return None
        # These rows cross no wire, so only the norm can have quantised them.
        format = self.exchange.spec.quant if self._norm else "none"
        return self._shared(rows, np.array([rows.shape[0]]), format)

    def _route(self, x: Rows) -> tuple[Ints, Floats]:
        with self._rank.phase("router"):
            try:
                return (self._router or Router(self._model, self._weights))(x)
            except InputError as error:
                raise InputError(f"rank {self._rank.id}: {error}") from None


class ProbedLayer(Layer):
    """The layer of a run, whose later rounds probe for faults."""

    def scale_by(self, gains: Callable[[int], Floats]) -> None:
        """Gives the stand-ins other factors. The first ones repeat every 127 experts."""
        self._experts = StandIns(self.exchange.experts, gains, self.exchange.spec.dtype)
