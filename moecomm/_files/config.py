"""A Hugging Face config.json, read by its keys, so that a new model needs no new code."""

from dataclasses import replace
from typing import Any

from moecomm._errors import InputError
from moecomm._files.keys import Keys
from moecomm._files.presets import CLAMPED_EXPERTS
from moecomm._layer.model import Gating, Model

MAX_HIDDEN = 1 << 17
MAX_EXPERTS = 1 << 16
MAX_TOP_K = 1 << 10
MAX_WIDTH = 1 << 20
MAX_LAYERS = 1 << 12
MAX_ROUTER_WEIGHTS = 1 << 27  # every rank holds them in float64

_EXPERTS = ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
# Not `top_k`, which is for sampling, nor `index_topk`, which is for attention.
_TOP_K = (
    "num_experts_per_tok",
    "num_experts_per_token",
    "experts_per_token",
    "top_k_experts",
    "moe_topk",
    "moe_k",
)
_WIDTH = ("moe_intermediate_size", "expert_intermediate_size", "expert_ffn_hidden_size")
_SHARED_COUNT = ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")
_GATED_SHARED_WIDTH = "shared_expert_intermediate_size"
_SHARED_WIDTH = (_GATED_SHARED_WIDTH, "shared_intermediate_size", "share_expert_dim")
_SCORING = ("scoring_func", "score_function", "score_func", "expert_selection_fn")
_SCALE = ("routed_scaling_factor", "moe_routed_scaling_factor", "route_scale")
_LLAMA4 = ("interleave_moe_layer_step", "intermediate_size_mlp")
# Where norm_topk_prob is left out, no other key tells these from the models that always normalise.
_UNNORMALIZED_TYPES = ("qwen2_moe", "qwen3_moe", "olmoe", "flex_olmo", "deepseek_v2", "jamba")


def model_from(config: dict[str, Any], source: str) -> Model:
    keys = Keys(config, source)
    if keys.has("text_config"):
        keys = keys.inside("text_config")
    _require_experts(keys)
    hidden = keys.count("hidden_size", most=MAX_HIDDEN)
    experts = keys.count(*_EXPERTS, most=min(MAX_EXPERTS, MAX_ROUTER_WEIGHTS // hidden))
    top_k = keys.count(*_TOP_K, most=MAX_TOP_K)
    if top_k > experts:
        keys.refuse(
            keys.find(*_TOP_K) or "", f"not be more, since there are only {experts} experts"
        )
    # Beside a width of the experts' own, intermediate_size is that of the dense layers.
    width = keys.count(keys.find(*_WIDTH) or "intermediate_size", most=MAX_WIDTH)
    layers = keys.count("num_hidden_layers", most=MAX_LAYERS)
    return Model(
        name=source,
        hidden=hidden,
        num_experts=experts,
        top_k=top_k,
        width=width,
        layers=layers,
        norm_epsilon=keys.number("rms_norm_eps", least=0, most=1, default=Model.norm_epsilon),
        shared_width=_shared_width(keys, width),
        moe_layers=_moe_layers(keys, layers),
        gating=_gating(keys, experts, top_k),
        unsupported=_unsupported(keys),
    )


def weight_block(config: dict[str, Any], source: str) -> tuple[int, int]:
    """The rows and columns of FP8 weights that share one scale."""
    keys = Keys(config, source).inside("quantization_config")
    block = keys.counts("weight_block_size", least=1, most=MAX_WIDTH) or [128, 128]
    if len(block) != 2:
        keys.refuse("weight_block_size", "be [rows, columns]")
    return block[0], block[1]


def _require_experts(keys: Keys) -> None:
    name = keys.find(*_EXPERTS)
    if name and keys.values[name] != 0:
        return
    if name is None and keys.has(*_TOP_K, *_WIDTH):
        keys.refuse(_EXPERTS[0], f"give the number of experts, as may {', '.join(_EXPERTS[1:])}")
    if not keys.has("model_type", "hidden_size"):
        raise InputError(
            f"{keys.source!r} has no model_type or hidden_size, so it is not a Hugging Face model "
            "config; pass a model's config.json"
        )
    kind = f" {keys.values['model_type']!r:.40}" if keys.has("model_type") else ""
    evidence = f"{name} is 0" if name else f"it has none of {', '.join(_EXPERTS)}"
    raise InputError(
        f"{keys.source!r} is a dense{kind} model, with no experts ({evidence}); use an MoE model"
    )


def _shared_width(keys: Keys, width: int) -> int:
    if keys.has(*_SHARED_WIDTH):
        return keys.count(*_SHARED_WIDTH, least=0, most=MAX_WIDTH)
    implied = int(keys.has(*_LLAMA4))
    return width * keys.count(*_SHARED_COUNT, least=0, most=MAX_WIDTH // width, default=implied)


def _moe_layers(keys: Keys, layers: int) -> tuple[int, ...]:
    def count(*names: str, least: int) -> int:
        return keys.count(*names, least=least, most=MAX_LAYERS, default=least)

    if keys.has("moe_layers"):
        chosen = sorted(set(keys.counts("moe_layers", most=layers - 1)))
    elif keys.has("mlp_layer_types") or isinstance(keys.values.get("moe_layer_freq"), list):
        name = "mlp_layer_types" if keys.has("mlp_layer_types") else "moe_layer_freq"
        kinds = keys.values[name]
        if not isinstance(kinds, list) or len(kinds) < layers:
            keys.refuse(name, f"have an entry for each of the {layers} layers")
        chosen = [layer for layer in range(layers) if kinds[layer] not in ("dense", 0)]
    else:
        first = count("first_k_dense_replace", "num_dense_layers", "moe_layer_start_index", least=0)
        period = count("moe_layer_freq", "expert_layer_period", least=1)
        offset = count("expert_layer_offset", least=0)
        step = count("decoder_sparse_step", "interleave_moe_layer_step", least=1)
        dense = set(keys.counts("mlp_only_layers", most=MAX_LAYERS))
        chosen = [
            layer
            for layer in range(first, layers)
            if layer % period == offset and (layer + 1) % step == 0 and layer not in dense
        ]
    if not chosen:
        raise InputError(
            f"{keys.source!r} makes all of its {layers} layers dense; use a model with an MoE layer"
        )
    return tuple(chosen)


def _gating(keys: Keys, experts: int, top_k: int) -> Gating:
    scoring = keys.choice(*_SCORING, known=("softmax", "sigmoid"))
    method = keys.choice("topk_method", known=("greedy", "group_limited_greedy", "noaux_tc"))
    # GLM-4.5, and DeepSeek-V3 as transformers saves it, name neither of the two.
    like_deepseek_v3 = keys.has("n_group") and keys.has(*_SCALE)
    implied = scoring == "sigmoid" or (scoring is None and like_deepseek_v3)
    biased = keys.flag("use_expert_bias", default=method == "noaux_tc" if method else implied)
    llama4 = keys.has(*_LLAMA4)
    sigmoid = scoring == "sigmoid" if scoring else biased or llama4
    normalized = not llama4 and keys.values.get("model_type") not in _UNNORMALIZED_TYPES
    gating = Gating(
        scoring="sigmoid" if sigmoid else "softmax",
        normalize=keys.flag("norm_topk_prob", "route_norm", default=normalized),
        scale=keys.number(*_SCALE, least=1e-6, most=1e6, default=1.0),
        bias="choice" if biased else "logits" if keys.has("swiglu_limit") else None,
        group_best=1 if method == "group_limited_greedy" else 2,
    )
    return gating if method == "greedy" else _with_groups(gating, keys, experts, top_k)


def _with_groups(gating: Gating, keys: Keys, experts: int, top_k: int) -> Gating:
    groups = keys.count("n_group", most=experts, default=1)
    if experts % groups:
        keys.refuse("n_group", f"divide the {experts} experts")
    top_groups = keys.count("topk_group", most=groups, default=1 if groups == 1 else None)
    if top_groups * (experts // groups) < top_k:
        keys.refuse(
            "topk_group", f"leave a token its {top_k} experts, in groups of {experts // groups}"
        )
    return replace(gating, groups=groups, top_groups=top_groups)


def _unsupported(keys: Keys) -> str | None:
    if keys.has("swiglu_limit"):
        return "its experts have a clamped gate" if keys.has(*_SCALE) else CLAMPED_EXPERTS
    if keys.has(*_LLAMA4) or keys.flag("moe_apply_router_weight_on_input", default=False):
        return "the routing weight multiplies an expert's input"
    if keys.values.get(_GATED_SHARED_WIDTH):
        return "its shared expert has a gate of its own"
    if keys.values.get("zero_expert_num"):
        return "some of its experts are the identity"
    if keys.has("input_jitter_noise"):
        return "its experts are weighted by SparseMixer"
    for name in ("hidden_act", "hidden_activation", "mlp_hidden_act"):
        if keys.has(name) and keys.values[name] not in ("silu", "swish"):
            return f"{name} is {keys.values[name]!r:.40}, not 'silu'"
    return None
