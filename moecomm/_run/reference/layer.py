"""The whole layer, an expert at a time: bit for bit, and by the textbook in float32."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import quant
from moecomm._arrays import Array, Floats, Ints
from moecomm._model.expert import routed_expert, shared_expert
from moecomm._model.model import Model, Weights
from moecomm._model.norm_options import NormOptions
from moecomm._run.reference.experts import RealExpert, StandIn
from moecomm._run.reference.kernels import Kernels, Rows, blocks, take, values_of
from moecomm._run.reference.router import route
from moecomm._run.reference.summing import rounded, sum_of_parts, weighted_sum
from moecomm._transport.formats import COMBINE_FORMATS


class Routing(NamedTuple):
    """Each token's experts and their weights, [tokens, top_k]."""

    ids: Ints
    factors: Floats


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a round's result depends on, apart from its tokens.

    Attributes:
        quant, expert_quant, combine_quant: The formats of the dispatched rows, of the experts, and
            of the rows that come back.
        sends_shared: Whether the shared expert is on ranks of its own.
        smooth: [num_experts, hidden], what each expert's tokens are multiplied by.
        gains: For the exchange alone, what an expert multiplies its rows by. None for real experts.
        parts_of: If sums are made by node or by rank, gives that of each pair, [tokens, top_k].
    """

    model: Model
    weights: Weights
    dtype: np.dtype[Any]
    quant: str
    expert_quant: str
    combine_quant: str
    sends_shared: bool
    smooth: Floats | None
    rounding: str
    norm: NormOptions | None
    gains: Callable[[int], Floats] | None
    parts_of: Callable[[Ints], Ints] | None


@dataclass(frozen=True, eq=False)
class Reference:
    """What the ranks must produce.

    Attributes:
        residual: With the norm, the tokens plus their residual.
        fault: Which step of `quant` was further from the textbook than it can be, if any.
        float32: The layer with nothing quantised, if asked for.
        float32_same_routing: That, with `routing`. It differs only if a router follows the norm.
    """

    output: Array
    routing: Routing
    residual: Array | None
    fault: str | None
    float32: Floats | None
    float32_same_routing: Floats | None


def reference_layer(
    settings: Settings,
    x: Array,
    residual: Array | None,
    given: Routing | None,
    *,
    in_float32: bool,
    advance: Callable[[], None],
) -> Reference:
    """One round of all ranks' tokens, in any float type. Calls `advance` after each expert."""
    model, weights, dtype = settings.model, settings.weights, settings.dtype
    steps, next_residual = _Steps(settings), None
    with np.errstate(all="ignore"):
        own: Rows = x.astype(dtype, copy=False)
        if settings.norm:
            assert residual is not None
            gain, epsilon = weights.norm().astype(np.float32), model.norm_epsilon
            narrow = x.astype(dtype, copy=False), residual.astype(dtype, copy=False)
            normed = steps.dispatch.norm(*narrow, gain, epsilon, settings.norm)
            own, next_residual = normed.y, normed.x
            x = _textbook_norm(x, residual, gain, epsilon, settings.norm.beta)
        seen = values_of(own) if isinstance(own, quant.Quantized) else own
        routing = given or Routing(*route(seen, model, weights))
        del seen
        textbooks = [_Textbook(x, _terms(settings, routing))] if in_float32 else []
        if in_float32 and settings.norm and given is None:
            textbooks.append(_Textbook(x, _terms(settings, Routing(*route(x, model, weights)))))
        output = steps.run(own, _terms(settings, routing), textbooks, advance)
    float32 = (textbooks[-1].total, textbooks[0].total) if textbooks else (None, None)
    return Reference(output, routing, next_residual, steps.fault, *float32)


def with_shared(settings: Settings, ids: Ints) -> Ints:
    """A shared expert on ranks of its own is one more choice of each token that has made any."""
    if not settings.sends_shared:
        return ids
    return np.column_stack([ids, np.where((ids >= 0).any(axis=1), settings.model.num_ids, -1)])


def _terms(settings: Settings, routing: Routing) -> Routing:
    ids = with_shared(settings, routing.ids)
    factors = np.ones(ids.shape, np.float32)
    factors[:, : settings.model.top_k] = routing.factors
    return Routing(ids, factors)


def stand_in_gain(expert: int) -> Floats:
    """What an expert multiplies its rows by in the first round of the exchange alone."""
    return np.array(0.5 + expert * 37 % 127 / 254, np.float32)


class _Textbook:
    """The layer's sum in float32, on one routing."""

    def __init__(self, x: Array, routing: Routing) -> None:
        self.x, self.routing = x, routing
        self.total = np.zeros(x.shape, np.float32)

    def add_routed(self, number: int, expert: RealExpert | StandIn) -> None:
        tokens, ks = np.nonzero(self.routing.ids == number)
        y = expert.float32(self.x[tokens].astype(np.float32))
        self.total[tokens] += self.routing.factors[tokens, ks, None] * y

    def add_copies(self, copy_ids: range) -> None:
        factors = np.where(np.isin(self.routing.ids, copy_ids), self.routing.factors, 0).sum(axis=1)
        tokens = np.flatnonzero(factors)
        self.total[tokens] += factors[tokens, None] * self.x[tokens].astype(np.float32)

    def add_shared(self, expert: RealExpert) -> None:
        self.total += expert.float32(self.x.astype(np.float32, copy=False))


class _Steps:
    """Dispatch, experts and combine, each in its own format."""

    def __init__(self, settings: Settings) -> None:
        self._settings, dtype = settings, settings.dtype
        self.dispatch = self._experts = Kernels(settings.quant, dtype)
        if settings.expert_quant != settings.quant and not settings.gains:
            self._experts = Kernels(settings.expert_quant, dtype)
        self._combine = Kernels(settings.combine_quant, dtype, COMBINE_FORMATS)

    @property
    def fault(self) -> str | None:
        return self.dispatch.fault or self._experts.fault or self._combine.fault

    def run(
        self, own: Rows, routing: Routing, textbooks: list[_Textbook], advance: Callable[[], None]
    ) -> Array:
        """`own` are the tokens as their own ranks hold them. Fills the `textbooks` on the way."""
        settings, model = self._settings, self._settings.model
        sent = own if isinstance(own, quant.Quantized) else self.dispatch.quantize(own)
        results = np.zeros((*routing.ids.shape, model.hidden), settings.dtype)
        for number in (*range(model.num_experts), model.num_ids):
            tokens, ks = np.nonzero(routing.ids == number)
            if tokens.size or any(number in textbook.routing.ids for textbook in textbooks):
                expert = self._expert(number)
                y = self._results(expert, number, take(own, tokens), take(sent, tokens))
                results[tokens, ks] = y if settings.parts_of else self._combine.received(y)
                for textbook in textbooks:
                    textbook.add_routed(number, expert)
            if number < model.num_experts:
                advance()
        copy_ids = range(model.num_experts + model.zero_experts, model.num_ids)
        tokens, ks = np.nonzero(np.isin(routing.ids, copy_ids))
        results[tokens, ks] = values_of(take(own, tokens))
        for textbook in textbooks:
            textbook.add_copies(copy_ids)
        return self._sum(results, routing, self._local_shared(own, textbooks))

    def _expert(self, number: int) -> RealExpert | StandIn:
        gains, model, weights = self._settings.gains, self._settings.model, self._settings.weights
        if gains:
            return StandIn(gains(number))
        if number < model.num_experts:
            return RealExpert(routed_expert(model, weights, number))
        shared = shared_expert(model, weights)
        assert shared
        return RealExpert(shared)

    def _results(self, expert: RealExpert | StandIn, number: int, own: Rows, sent: Rows) -> Array:
        if isinstance(expert, StandIn):
            return expert.float32(values_of(sent)).astype(self._settings.dtype)
        if (table := self._settings.smooth) is not None and number < len(table):
            sent = self.dispatch.smoothed(np.asarray(own), table[number])
            gate_up = values_of(expert.parts.gate_up) / table[number]
            expert = RealExpert(replace(expert.parts, gate_up=gate_up))
        return expert.gated(expert.bits(self._experts, self._for_experts(sent)), sent)

    def _local_shared(self, own: Rows, textbooks: list[_Textbook]) -> Array | None:
        settings = self._settings
        is_local = not (settings.gains or settings.sends_shared)
        if not (is_local and (parts := shared_expert(settings.model, settings.weights))):
            return None
        expert = RealExpert(parts)
        for textbook in textbooks:
            textbook.add_shared(expert)
        # These tokens cross no wire, so only the norm can have quantised them.
        is_normed = isinstance(own, quant.Quantized)
        rows = self._for_experts(own) if is_normed else self._experts.quantize(np.asarray(own))
        return expert.gated(expert.bits(self._experts, rows), own)

    def _for_experts(self, rows: Rows) -> Rows:
        return rows if self._experts is self.dispatch else self._experts.convert(rows)

    def _sum(self, results: Array, routing: Routing, shared: Array | None) -> Array:
        settings = self._settings
        output = np.empty((len(results), settings.model.hidden), settings.dtype)
        homes = settings.parts_of(routing.ids) if settings.parts_of else None
        for part in blocks(len(output)):
            terms = results[part], routing.factors[part], routing.ids[part] >= 0
            if homes is None:
                total = weighted_sum(*terms)
            else:
                total = sum_of_parts(*terms, homes[part], self._combine)
            if shared is not None:
                total += shared[part].astype(np.float32)
            output[part] = rounded(total, settings.dtype, settings.rounding)
        return output


def _textbook_norm(
    x: Array, residual: Array, gain: Floats, epsilon: float, beta: ArrayLike | None
) -> Floats:
    out = np.empty(x.shape, np.float32)
    for part in blocks(len(x)):
        total = x[part].astype(np.float64) + residual[part].astype(np.float64)
        out[part] = total / np.sqrt(np.mean(total * total, axis=1, keepdims=True) + epsilon) * gain
    return out if beta is None else out + np.asarray(beta, np.float32)
