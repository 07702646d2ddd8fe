"""Finds the keys of a config that look like part of the MoE block, and that nothing reads."""

import re
from collections.abc import Collection
from typing import Any

from moecomm._model import settings
from moecomm._model.keys import Keys

_OF_THE_BLOCK = re.compile("moe|expert|(?<![a-z])rout")
# These may be about attention too, which another word of the key then tells.
_PERHAPS_OF_THE_BLOCK = re.compile(
    r"\b(top ?k|gate|gating|shared?|swiglu|latent|capacity|scoring|score|hash|dense|sparse"
    r"|mlp|ffn)\b"
)
_OF_ANOTHER_PART = re.compile(
    r"\b(attn|attention|index|indexer|kv|q|qk|mla|kda|dsa|cla|mamba|linear|sliding|rope|ngram"
    r"|embeddings?|encoder|vision|visual|image|audio|projector)\b"
)
# Training, precision, kernels and draft layers change neither the sizes nor the rule.
_OF_NO_EFFECT = re.compile(r"\b(loss|jitter|dropout|dtype|fp32|implementation|mtp|nextn)\b")
_HARMLESS = frozenset(
    {
        "add_router_probs",
        "dense_intermediate_size",
        "first_dense_intermediate_size",
        "latent_moe_use_norm",  # a latent space rules the experts out anyway
        "mlp_alpha_factor",
        "mlp_beta_factor",
        "mlp_intermediate_size",
        "mlp_only_intermediate_size",
        "moe_norm_min",
        "moe_shared_expert_overlap",
        "output_router_logits",
        "prefix_dense_intermediate_size",
        "quantization_config",
        "shared_moe_mode",
        "top_k",  # sampling
    }
)
_HARMLESS_VALUES = {
    "ffn_act_fn": {"name": "silu"},
    "mlp_bias": False,
    "moe_drop_tokens": False,
    "moe_every_n_layer": 1,
    "moe_gate": "topk",
    "moe_layer_offset": 0,
    "moe_random_routing_dropped_token": False,
    "router_bias": False,
    "uniform_expert_assignment": False,
    "use_double_wide_mlp": False,
    "use_grouped_topk": True,
    "use_mixed_mlp_moe": True,
}
_MAX_DEPTH = 4
_MAX_LISTED = 12


def unread_keys(keys: Keys, read: Collection[str] = ()) -> list[str]:
    """Their paths. An object counts if such a key is anywhere inside it."""
    return [
        keys.path(name)
        for name, value in keys.values.items()
        if value is not None
        and name not in settings.ALL
        and name not in read
        and not _is_harmless(name, value)
        and (_looks_like_moe(name) or _holds_moe(value, _MAX_DEPTH))
    ]


def mentions_experts(keys: Keys) -> bool:
    return _holds_moe(keys.values, _MAX_DEPTH)


def quoted(names: list[str]) -> str:
    shown = ", ".join(f"{name!r:.80}" for name in names[:_MAX_LISTED])
    return f"{shown} and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else shown


def _is_harmless(name: str, value: Any) -> bool:
    if name in _HARMLESS_VALUES:
        return bool(value == _HARMLESS_VALUES[name])
    return name in _HARMLESS or _OF_NO_EFFECT.search(_words(name)) is not None


def _looks_like_moe(name: str) -> bool:
    words = _words(name)
    perhaps = _PERHAPS_OF_THE_BLOCK.search(words) and not _OF_ANOTHER_PART.search(words)
    return bool(perhaps or _OF_THE_BLOCK.search(words))


def _holds_moe(value: Any, depth: int) -> bool:
    if depth and isinstance(value, list):
        return any(_holds_moe(entry, depth - 1) for entry in value)
    if depth and isinstance(value, dict):
        return any(
            (_OF_THE_BLOCK.search(_words(name)) or _holds_moe(entry, depth - 1))
            for name, entry in value.items()
            if entry and not _is_harmless(name, entry)
        )
    return False


def _words(name: str) -> str:
    return name.lower().replace("_", " ")
