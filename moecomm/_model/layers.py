"""Finds a model's layer in a file that may hold all layers, the MoE ones, or just one."""

from collections.abc import Sequence
from pathlib import Path

from moecomm._errors import InputError
from moecomm._model.model import Model


def moe_layer(model: Model, layer: int | None) -> int:
    """The number of the layer that is meant: None is the first MoE layer."""
    if layer is None:
        return model.moe_layers[0]
    if layer not in model.moe_layers:
        problem = (
            f"of {model.name!r} is dense"
            if 0 <= layer < model.layers
            else f"is out of range: {model.name!r} has {model.layers} layers"
        )
        raise InputError(
            f"layer {layer} {problem}; choose one of the MoE layers, {listed(model.moe_layers)}"
        )
    return layer


def layers_held(path: Path, count: int, model: Model, layer: int) -> Sequence[int]:
    """The model's numbers for a file's `count` layers. A single one stands for `layer`."""
    for numbers in (model.moe_layers, range(model.layers), (layer,)):
        if len(numbers) == count:
            return numbers
    raise InputError(
        f"{str(path)!r} holds {count} layers, but the model has {layer_counts(model)}, so they "
        "cannot be matched: check --model, or keep only the layer that you want"
    )


def model_numbers(path: Path, held: Sequence[int], model: Model) -> Sequence[int]:
    """The model's numbers for the layers that a file numbers `held`, which are in order.

    They are its own, unless they count just its MoE layers from 0.
    """
    if set(held) <= set(model.moe_layers) or list(held) == list(range(model.layers)):
        return held
    if list(held) == list(range(len(model.moe_layers))):
        return model.moe_layers
    raise InputError(
        f"{str(path)!r}: the layers are {listed(held)}, but the model's MoE layers are "
        f"{listed(model.moe_layers)}: check --model, or number them as it does"
    )


def layer_counts(model: Model) -> str:
    moe = len(model.moe_layers)
    return str(moe) if moe == model.layers else f"{model.layers} ({moe} with experts)"


def listed(numbers: Sequence[int]) -> str:
    if len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"{numbers[0]} to {numbers[-1]}"
    shown = [*numbers[:3], "...", numbers[-1]] if len(numbers) > 6 else numbers
    return ", ".join(map(str, shown))
