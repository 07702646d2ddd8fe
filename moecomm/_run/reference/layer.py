"""The whole layer, an expert at a time: bit for bit, and by the textbook in float32."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from moecomm._arrays import Array, Floats, Ints
from moecomm._model.expert import routed_expert, shared_expert
from moecomm._model.model import Model, Weights
from moecomm._run.reference.experts import RealExpert, StandIn
from moecomm._run.reference.kernels import Kernels, Rows, blocks, take, values_of
from moecomm._run.reference.router import route


class Routing(NamedTuple):
    """Each token's experts and their weights, [tokens, top_k]."""

    ids: Ints
    factors: Floats


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a round's result depends on, apart from its tokens.

    Attributes:
        quant, expert_quant: The formats of the dispatched rows, and of the experts.
        gains: For the exchange alone, what an expert multiplies its rows by. None for real experts.
        parts_of: If sums are made by node or by rank, gives that of each pair, [tokens, top_k].
    """

    model: Model
    weights: Weights
    dtype: np.dtype[Any]
    quant: str
    expert_quant: str
    rounding: str
    norm: bool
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
    kernels, next_residual = Kernels(settings.quant, dtype), None
    with np.errstate(all="ignore"):
        narrow = x.astype(dtype, copy=False)
        if settings.norm:
            assert residual is not None
            gain, epsilon = weights.norm().astype(np.float32), model.norm_epsilon
            normed = kernels.norm(narrow, residual.astype(dtype, copy=False), gain, epsilon)
            rows: Rows = normed.y
            x, next_residual = _textbook_norm(x, residual, gain, epsilon), normed.x
            routing = given or Routing(*route(values_of(rows), model, weights))
        else:
            rows = kernels.quantize(narrow)
            routing = given or Routing(*route(narrow, model, weights))
        inner, routed, local = kernels, rows, rows
        if settings.expert_quant != settings.quant and not settings.gains:
            inner = Kernels(settings.expert_quant, dtype)
            routed = local = inner.convert(rows)
            if model.shared_width and not settings.norm:  # its tokens cross no wire
                local = inner.quantize(narrow)
        textbooks = [_Textbook(x, routing)] if in_float32 else []
        if in_float32 and settings.norm and given is None:
            textbooks.append(_Textbook(x, Routing(*route(x, model, weights))))
        own = rows if settings.norm else narrow
        output = _experts_and_sum(settings, inner, routed, local, own, routing, textbooks, advance)
    float32 = (textbooks[-1].total, textbooks[0].total) if textbooks else (None, None)
    return Reference(output, routing, next_residual, kernels.fault or inner.fault, *float32)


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

    def add_copies(self, first_id: int) -> None:
        factors = np.where(self.routing.ids >= first_id, self.routing.factors, 0).sum(axis=1)
        tokens = np.flatnonzero(factors)
        self.total[tokens] += factors[tokens, None] * self.x[tokens].astype(np.float32)

    def add_shared(self, expert: RealExpert) -> None:
        self.total += expert.float32(self.x.astype(np.float32, copy=False))


def _experts_and_sum(
    settings: Settings,
    kernels: Kernels,
    rows: Rows,
    shared_rows: Rows,
    own: Rows,
    routing: Routing,
    textbooks: list[_Textbook],
    advance: Callable[[], None],
) -> Array:
    """`own` are the tokens as their own ranks hold them."""
    gains, model, weights = settings.gains, settings.model, settings.weights
    results = np.zeros((*routing.ids.shape, model.hidden), settings.dtype)
    for number in range(model.num_experts):
        tokens, ks = np.nonzero(routing.ids == number)
        if tokens.size or any(number in textbook.routing.ids for textbook in textbooks):
            expert = (
                StandIn(gains(number))
                if gains
                else RealExpert(routed_expert(model, weights, number))
            )
            results[tokens, ks] = expert.bits(kernels, take(rows, tokens))
            for textbook in textbooks:
                textbook.add_routed(number, expert)
        advance()
    first_copy = model.num_experts + model.zero_experts
    tokens, ks = np.nonzero(routing.ids >= first_copy)
    results[tokens, ks] = values_of(take(own, tokens))
    for textbook in textbooks:
        textbook.add_copies(first_copy)
    shared = None
    if not gains and (parts := shared_expert(model, weights)):
        expert = RealExpert(parts)
        shared = expert.gated(expert.bits(kernels, shared_rows), own)
        for textbook in textbooks:
            textbook.add_shared(expert)
    return _combine(settings, results, routing, shared)


def _combine(settings: Settings, results: Array, routing: Routing, shared: Array | None) -> Array:
    output = np.empty((len(results), settings.model.hidden), settings.dtype)
    homes = settings.parts_of(routing.ids) if settings.parts_of else None
    for part in blocks(len(output)):
        terms, factors, active = results[part], routing.factors[part], routing.ids[part] >= 0
        if homes is None:
            total = _weighted_sum(terms, factors, active)
        else:
            total = np.zeros(output[part].shape, np.float32)
            for home in np.unique(homes[part][active]):
                partial = _weighted_sum(terms, factors, active & (homes[part] == home))
                total += partial.astype(settings.dtype).astype(np.float32)
        if shared is not None:
            total += shared[part].astype(np.float32)
        output[part] = _round(total, settings.dtype, settings.rounding)
    return output


def _weighted_sum(terms: Array, factors: Floats, chosen: Array) -> Floats:
    total = np.zeros(terms[:, 0].shape, np.float32)
    for k in range(chosen.shape[1]):
        tokens = np.flatnonzero(chosen[:, k])
        total[tokens] += terms[tokens, k].astype(np.float32) * factors[tokens, k, None]
    return total


def _round(total: Floats, dtype: np.dtype[Any], rounding: str) -> Array:
    if rounding == "rint":
        return total.astype(dtype)
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    size = np.abs(total.astype(np.float64))
    spacing = np.ldexp(1.0, np.maximum(np.frexp(size)[1] - 1, info.minexp) - info.nmant)
    return np.asarray(np.copysign(np.floor(size / spacing + 0.5) * spacing, total).astype(dtype))


def _textbook_norm(x: Array, residual: Array, gain: Floats, epsilon: float) -> Floats:
    out = np.empty(x.shape, np.float32)
    for part in blocks(len(x)):
        total = x[part].astype(np.float64) + residual[part].astype(np.float64)
        out[part] = total / np.sqrt(np.mean(total * total, axis=1, keepdims=True) + epsilon) * gain
    return out
