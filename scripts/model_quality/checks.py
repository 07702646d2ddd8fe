"""Refuses a model that cannot be measured, or whose figures would mean nothing."""

from typing import Any

import numpy as np

import moecomm
from moecomm import InputError
from moecomm._io.free_memory import free_memory
from moecomm._units import counted, in_bytes
from scripts.model_quality.wiring import routed_experts


def check_layers(language_model: Any, model: moecomm.Model) -> None:
    """A layer that is not reached would pass for one that no format harms."""
    found, expected = len(routed_experts(language_model)), len(model.moe_layers)
    if found != expected:
        raise InputError(
            f"{model.name!r} has {counted(expected, 'MoE layer')}, but {found} use transformers' "
            "experts interface, through which their rows are reached: use another model"
        )


def check_windows(language_model: Any, windows: np.ndarray) -> None:
    context = getattr(language_model.config.get_text_config(), "max_position_embeddings", None)
    if context and (window := windows.shape[1]) > context:
        raise InputError(f"--window is {window}, but the model's context is {context}: lower it")
    if windows.max() >= (vocabulary := language_model.get_input_embeddings().num_embeddings):
        raise InputError(
            f"the tokenizer gives the id {windows.max()}, but the model knows {vocabulary} tokens: "
            "pass a checkpoint with its own tokenizer"
        )


def check_memory(language_model: Any) -> None:
    needed, free = 4 * language_model.num_parameters(), free_memory()
    if needed > free:
        raise InputError(
            f"the model takes {in_bytes(needed)} in float32, but {in_bytes(free)} are free: "
            "use a smaller model or a larger machine"
        )
