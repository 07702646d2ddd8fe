"""One rank's part of an MoE layer."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import ranks
from moecomm._arrays import Array, Floats, Ints
from moecomm._errors import InputError
from moecomm._exchange.arguments import Arguments
from moecomm._exchange.exchange import Dispatched
from moecomm._exchange.micro_batches import MicroBatches, require_micro_batches
from moecomm._layer.expert_checks import expert_format, require_runnable, require_shareable
from moecomm._layer.experts import Experts
from moecomm._layer.norm import Norm
from moecomm._layer.router import Router
from moecomm._layer.smoothing import folded
from moecomm._layer.stand_ins import StandIns, stand_in_gain
from moecomm._model.expert import Expert, part_of, require_extras, routed_expert, shared_expert
from moecomm._model.model import Model, Weights
from moecomm._model.norm_options import NormOptions
from moecomm._transport.spec import ExchangeSpec, id_count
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
    dispatched as they are. The router then sees what those codes stand for. With `exchange_only`,
    no expert is loaded: each only scales its rows.

    The model's shared experts run on each token's own rank, unless the spec has `shared_ranks`.
    Each of its `shared_experts` is then an equal part of the model's `shared_width`.

    With `micro_batches=2`, a rank's tokens go as two halves, through an `Exchange` each. One half
    travels while the other's experts run, and the output has the same bits.

    `smooth` is positive float32 [num_experts, hidden]. A token is multiplied by its expert's row
    before it is quantised, and that expert's first matrix is divided by it.

    Attributes:
        exchange: The `Exchange` that it dispatches and combines with, or that of its first half.
    """

    def __init__(
        self,
        rank: ranks.Rank,
        spec: ExchangeSpec,
        *,
        model: Model,
        weights: Weights,
        expert_quant: str | None = None,
        norm: bool | NormOptions = False,
        exchange_only: bool = False,
        micro_batches: int = 1,
        smooth: Floats | None = None,
        name: str = "moe",
    ) -> None:
        # The exchange alone needs no zero or copy experts, if it is given ids that name none.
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
            require_extras(model, weights)
            require_shareable(model, spec.shared_experts, format)
        count = require_micro_batches("micro_batches", micro_batches)
        self._rank, self._model, self._weights = rank, model, weights
        self._smooth = None if smooth is None else _smoothing(rank, spec, smooth, exchange_only)
        options = norm if isinstance(norm, NormOptions) else None
        self._norm = Norm(spec.quant, model, weights, options) if norm else None
        self._batches = MicroBatches(rank, spec, count, name)
        self.exchange = self._batches.exchanges[0]
        # A rule that is not known stops only a call that needs the router.
        self._router = None if model.unknown_routing else Router(model, weights)
        is_local = not (exchange_only or spec.shared_ranks)
        shared = shared_expert(model, weights) if is_local else None
        self._shared = Experts([shared], format, spec.dtype) if shared else None
        own = self.exchange.experts
        self._experts = (
            StandIns(own, stand_in_gain, spec.dtype)
            if exchange_only
            else Experts(map(self._load, own.tolist()), format, spec.dtype)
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
        output, counts = self._batches.round_trip(
            rows, expert_ids, weights, self._smooth, self._compute
        )
        return LayerOutput(output, expert_ids, weights, counts, residual)

    def _load(self, number: int) -> Expert:
        model, weights, spec = self._model, self._weights, self.exchange.spec
        if number >= id_count(spec):
            whole = shared_expert(model, weights)
            assert whole
            return part_of(whole, number - id_count(spec), spec.shared_experts)
        expert = routed_expert(model, weights, number)
        if self._smooth is None:
            return expert
        return folded(expert, self._smooth[spec.shared_experts + number])

    def _compute(self, got: Dispatched, own: Rows) -> tuple[Array, Array | None]:
        with self._rank.phase("experts"):
            y = self._experts(got.quantized or got.x, got.counts, self.exchange.spec.quant)
            return y, self._shared_output(own)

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


def _smoothing(rank: ranks.Rank, spec: ExchangeSpec, smooth: Floats, exchange_only: bool) -> Floats:
    """`smooth`, checked, after a row of ones for each shared expert, which is not smoothed."""
    if exchange_only:
        raise InputError(
            "smooth was given with exchange_only, but only the experts' weights undo it: "
            "leave one of them out"
        )
    Arguments(rank.id, spec).require_smoothing(smooth, spec.num_experts)
    if (bad := np.extract(~(np.isfinite(smooth) & (smooth > 0)), smooth)).size:
        raise InputError(
            f"smooth holds {bad[0]}, but weights are divided by it: use positive, finite factors"
        )
    return np.pad(smooth, ((spec.shared_experts, 0), (0, 0)), constant_values=1)


class ProbedLayer(Layer):
    """The layer of a run, whose later rounds probe for faults."""

    def scale_by(self, gains: Callable[[int], Floats]) -> None:
        """Gives the stand-ins other factors. The first ones repeat every 127 experts."""
        self._experts = StandIns(self.exchange.experts, gains, self.exchange.spec.dtype)
