"""Checks a `Model` that a user has made. One that was read from a file has been checked there."""

import math
import numbers
from typing import get_args, get_type_hints

from moecomm._errors import InputError, require_choice, require_count
from moecomm._model.model import Gating, Model


def require_sound(model: Model) -> None:
    for name in ("hidden", "num_experts", "top_k", "width", "layers"):
        require_count(f"the model's {name}", getattr(model, name))
    require_count("the model's shared_width", model.shared_width, least=0)
    if model.top_k > model.num_experts:
        raise InputError(
            f"the model's top_k is {model.top_k}, but a token cannot name more than the "
            f"{model.num_experts} experts: lower top_k"
        )
    if outside := [layer for layer in model.moe_layers if layer not in range(model.layers)]:
        raise InputError(
            f"the model's moe_layers has {outside[0]!r}, but its layers are 0 to {model.layers - 1}"
        )
    if not model.unknown_routing:
        _require_sound_gating(model.gating, model)


def _require_sound_gating(gating: Gating, model: Model) -> None:
    scorings = get_args(get_type_hints(Gating)["scoring"])
    require_choice("the gating's scoring", gating.scoring, scorings)
    if gating.bias is not None:
        require_choice("the gating's bias", gating.bias, ("logits", "choice"))
    if not (isinstance(gating.scale, numbers.Real) and math.isfinite(gating.scale)):
        raise InputError(f"the gating's scale is {gating.scale!r}, but it must be a finite number")
    for name in ("groups", "top_groups", "group_best"):
        require_count(f"the gating's {name}", getattr(gating, name))
    reachable = model.num_experts // gating.groups * gating.top_groups
    if gating.top_groups < gating.groups and (
        model.num_experts % gating.groups or reachable < model.top_k
    ):
        raise InputError(
            f"the gating takes {gating.top_groups} of {gating.groups} groups, but they must divide "
            f"the {model.num_experts} experts and hold the top {model.top_k}: change the groups"
        )
