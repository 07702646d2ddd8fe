"""Checks a `Model` that a user has made. One that was read from a file has been checked there."""

import math
import numbers
from typing import get_args, get_type_hints

from moecomm._errors import InputError, require_choice, require_count, shown
from moecomm._model import config
from moecomm._model.model import MAX_LAYERS, Gating, Model, SwiGlu, require_size

# A config's limits. Arrays of these sizes are made before the memory guard can count them.
_SIZES = {
    "hidden": (1, config.MAX_HIDDEN),
    "num_experts": (1, config.MAX_EXPERTS),
    "zero_experts": (0, config.MAX_EXPERTS),
    "copy_experts": (0, config.MAX_EXPERTS),
    "top_k": (1, config.MAX_TOP_K),
    "width": (1, config.MAX_WIDTH),
    "shared_width": (0, config.MAX_WIDTH),
    "layers": (1, MAX_LAYERS),
}


def require_sound(model: Model) -> None:
    _require_sound_sizes(model)
    _require_sound_types(model)
    if model.top_k > model.num_ids:
        raise InputError(
            f"the model's top_k is {model.top_k}, but a token cannot name more than the "
            f"{model.num_ids} experts: lower top_k"
        )
    if outside := [layer for layer in model.moe_layers if layer not in range(model.layers)]:
        raise InputError(
            f"the model's moe_layers has {outside[0]!r}, but its layers are 0 to {model.layers - 1}"
        )
    for name in ("swiglu", "shared_swiglu"):
        _require_sound_swiglu(name, getattr(model, name))
    if not model.unknown_routing:
        _require_sound_gating(model.gating, model)


def _require_sound_sizes(model: Model) -> None:
    for name, (least, most) in _SIZES.items():
        require_size(name, getattr(model, name), least, most)
    if (weights := int(model.num_ids) * int(model.hidden)) > config.MAX_ROUTER_WEIGHTS:
        raise InputError(
            f"the model's router has {weights:,} weights, but the limit is "
            f"{config.MAX_ROUTER_WEIGHTS:,}: lower num_experts or hidden"
        )


def _require_sound_types(model: Model) -> None:
    for name, kind, wanted in (
        ("name", str, "a string"),
        ("norm_epsilon", numbers.Real, "a number"),
        ("gating", Gating, "a moecomm.Gating"),
        ("swiglu", SwiGlu, "a moecomm.SwiGlu"),
        ("shared_swiglu", SwiGlu, "a moecomm.SwiGlu"),
        ("biased_experts", bool, "True or False"),
        ("gated_shared", bool, "True or False"),
        ("notes", tuple, "a tuple of strings"),
    ):
        if not isinstance(value := getattr(model, name), kind):
            raise InputError(f"the model's {name} is {shown(value)}, but it must be {wanted}")


def _require_sound_swiglu(name: str, swiglu: SwiGlu) -> None:
    for field, (least, most) in config.SWIGLU_RANGES.items():
        value = getattr(swiglu, field)
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not (least <= value <= most if is_number else (field, value) == ("limit", None)):
            raise InputError(
                f"the model's {name} has {field} {shown(value)}, but it must be a number from "
                f"{least:g} to {most:g}"
            )


def _require_sound_gating(gating: Gating, model: Model) -> None:
    scorings = get_args(get_type_hints(Gating)["scoring"])
    require_choice("the gating's scoring", gating.scoring, scorings)
    if gating.bias is not None:
        require_choice("the gating's bias", gating.bias, ("logits", "choice"))
    if not (isinstance(gating.scale, numbers.Real) and math.isfinite(gating.scale)):
        raise InputError(f"the gating's scale is {gating.scale!r}, but it must be a finite number")
    for name in ("groups", "top_groups", "group_best"):
        require_count(f"the gating's {name}", getattr(gating, name))
    reachable = model.num_ids // gating.groups * gating.top_groups
    if gating.top_groups < gating.groups and (
        model.num_ids % gating.groups or reachable < model.top_k
    ):
        raise InputError(
            f"the gating takes {gating.top_groups} of {gating.groups} groups, but they must divide "
            f"the {model.num_ids} experts and hold the top {model.top_k}: change the groups"
        )
