"""All that one expert is made of, gathered from a model and its weights."""

from dataclasses import dataclass, replace
from typing import Protocol, cast, runtime_checkable

import numpy as np

import quant
from moecomm._arrays import Array, Floats
from moecomm._errors import InputError
from moecomm._model.model import Model, SwiGlu, Weights

Matrix = Array | quant.Quantized


@dataclass(frozen=True, eq=False)
class Expert:
    """One expert, routed or shared.

    Attributes:
        gate_up, down: As `Weights.expert` gives them, or the codes that a checkpoint stores.
        biases: One for each of those two matrices, if there are any.
        gate: [hidden]. If given, a token's result is multiplied by sigmoid(token . gate).
    """

    gate_up: Matrix
    down: Matrix
    swiglu: SwiGlu
    biases: tuple[Floats, ...] = ()
    gate: Floats | None = None


@runtime_checkable
class Stored(Protocol):
    """Weights that can also give their matrices in int8 or MXFP4, where they are stored so."""

    def stored_expert(self, number: int) -> tuple[Matrix, Matrix]: ...

    def stored_shared(self) -> tuple[Matrix, Matrix] | None: ...


class _Extras(Protocol):
    """Not part of `Weights`, since the weights of most models can do without them."""

    def expert_biases(self, number: int) -> tuple[Array, Array]: ...

    def shared_gate(self) -> Array: ...


def require_extras(model: Model, weights: Weights) -> None:
    for field, method in (("biased_experts", "expert_biases"), ("gated_shared", "shared_gate")):
        if getattr(model, field) and not hasattr(weights, method):
            raise InputError(
                f"the weights have no method {method}, but {model.name!r} has {field}=True: "
                f"add it to {type(weights).__name__}"
            )


def routed_expert(model: Model, weights: Weights, number: int) -> Expert:
    read = weights.stored_expert if isinstance(weights, Stored) else weights.expert
    biases = cast(_Extras, weights).expert_biases(number) if model.biased_experts else ()
    return Expert(*read(number), model.swiglu, tuple(bias.astype(np.float32) for bias in biases))


def shared_expert(model: Model, weights: Weights) -> Expert | None:
    matrices = weights.stored_shared() if isinstance(weights, Stored) else weights.shared()
    if not matrices:
        return None
    gate = cast(_Extras, weights).shared_gate().astype(np.float32) if model.gated_shared else None
    return Expert(*matrices, model.shared_swiglu, gate=gate)


def part_of(expert: Expert, number: int, parts: int) -> Expert:
    """One of several narrower experts, whose results add up to that of one with no biases."""
    if parts == 1:
        return expert
    gate_up = np.split(dequantized(expert.gate_up), 2 * parts)[number::parts]
    down = np.hsplit(dequantized(expert.down), parts)[number]
    return replace(expert, gate_up=np.concatenate(gate_up), down=np.ascontiguousarray(down))


def dequantized(matrix: Matrix) -> Array:
    return matrix.dequantize() if isinstance(matrix, quant.Quantized) else matrix
