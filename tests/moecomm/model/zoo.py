"""Finds every MoE family in the installed transformers, and builds a tiny random model of one."""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

HIDDEN, LATENT, EXPERTS, TOP_K, LAYERS = 64, 20, 12, 3, 4
WIDTH, DENSE_WIDTH, SHARED_WIDTH = 24, 40, 56

# Each value goes to those of its keys that a family has.
_TINY = {
    "hidden_size d_model": HIDDEN,
    "moe_latent_size moe_hidden_size": LATENT,
    "n_routed_experts num_local_experts num_experts moe_num_experts": EXPERTS,
    "num_experts_per_tok moe_k moe_topk moe_top_k top_k_experts": TOP_K,
    "moe_intermediate_size expert_ffn_hidden_size": WIDTH,
    "intermediate_size intermediate_size_mlp dense_intermediate_size ffn_hidden_size d_ff "
    "first_dense_intermediate_size mlp_only_intermediate_size "
    "encoder_ffn_dim decoder_ffn_dim": DENSE_WIDTH,
    "shared_intermediate_size shared_expert_intermediate_size shared_experts_intermediate_size "
    "moe_shared_expert_intermediate_size share_expert_dim": SHARED_WIDTH,
    "num_hidden_layers num_layers n_layers num_decoder_layers "
    "encoder_layers decoder_layers": LAYERS,
    "routed_scaling_factor moe_routed_scaling_factor route_scale router_scaling_factor "
    "moe_router_scaling_factor": 1.75,
    "rms_norm_eps norm_eps layer_norm_epsilon": 0.03,
    "first_k_dense_replace num_dense_layers moe_layer_start_index decoder_sparse_step": 2,
    "num_attention_heads num_key_value_heads n_heads num_heads encoder_attention_heads "
    "decoder_attention_heads": 2,
    "vocab_size vocab_size_per_layer_input unpadded_vocab_size": 16,
    "bos_token_id eos_token_id pad_token_id": 0,
    "q_lora_rank kv_lora_rank o_lora_rank": 8,
    "enable_moe_block is_moe": True,
}
VARIANTS = {
    "normalized": {
        "norm_topk_prob use_expert_bias": True,
        "n_shared_experts num_shared_experts moe_num_shared_experts": 2,
        "n_group": 4,
        "topk_group": 2,
        "topk_method": "group_limited_greedy",
        "expert_selection_fn": "softmax",
        "shared_expert_combination_strategy": "average",
        "zero_expert_num": 5,
    },
    "unnormalized": {
        "norm_topk_prob use_expert_bias": False,
        "n_shared_experts num_shared_experts moe_num_shared_experts": 1,
        "n_group topk_group": 1,
        "expert_selection_fn scoring_func": "sigmoid",
        "shared_expert_combination_strategy": "sum",
        "zero_expert_num": 0,
    },
}
# What some families need besides, to be built at all or to have an MoE layer.
_SPECIAL = {
    "dbrx": {
        "attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {
            "hidden_size": HIDDEN,
            "ffn_hidden_size": WIDTH,
            "moe_num_experts": EXPERTS,
            "moe_top_k": TOP_K,
        },
    },
    "deepseek_v4": {"n_shared_experts": 1},  # transformers builds one, whatever this says
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense", "sparse", "dense", "sparse"]},
    "dots3_note_text": {
        "swa_q_lora_rank": 8,
        "swa_kv_lora_rank": 8,
        "swa_num_attention_heads": 2,
        "swa_num_key_value_heads": 2,
    },
    "ernie4_5_vl_moe_text": {
        "moe_intermediate_size": [WIDTH, 8],
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [6, 6, 4]},
    },
    "glm4v_moe_text": {
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
    },
    "mimo_v2_flash": {"num_attention_heads": 4},
    "hunyuan_v1_moe": {"head_dim": 8},
    "kolibri1_1": {"index_num_heads": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "qwen3_omni_moe_talker_text": {"shared_expert_intermediate_size": SHARED_WIDTH},
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 256,
        "indexer_budget": 8,
        "indexer_compress_ratio": 2,
    },
    "zaya": {"num_experts_per_tok": 1},
}


def config_classes():
    """Every config class that has a number of experts, by its model_type."""
    found = {}
    for file in sorted(Path(transformers.__file__).parent.glob("models/*/configuration_*.py")):
        if "expert" not in file.read_text("utf-8"):
            continue
        module = importlib.import_module(f"transformers.models.{file.parent.name}.{file.stem}")
        for kind in vars(module).values():
            if _is_subclass(kind, transformers.PreTrainedConfig) and _counts_experts(kind):
                found[kind.model_type] = kind
    return found


def build(kind, variant):
    """A float32 model whose weights are all random, and exact in bfloat16."""
    wanted = {
        name: value
        for names, value in (_TINY | VARIANTS[variant]).items()
        for name in names.split()
        if name in _fields(kind)
    }
    config = kind(**wanted | _SPECIAL.get(kind.model_type, {}))
    config._experts_implementation = "eager"
    with torch.device("meta"):
        model = _model_class(kind)(config)
    size = sum(parameter.numel() for parameter in model.parameters())
    assert size < 2e7, f"it would have {size:,} weights: add its sizes to the tiny ones"
    model = _model_class(kind)(config).eval().requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if "bias" in name:
            tensor.uniform_(-0.3, 0.3, generator=generator)
        elif tensor.ndim < 2:
            tensor.uniform_(0.5, 1.5, generator=generator)
        else:
            tensor.normal_(0, 0.15, generator=generator)
        tensor.copy_(tensor.bfloat16())
    return model


def save(model, folder, **options):
    """A bare decoder is saved as a language model's, since that gives moecomm most to misread."""
    model.save_pretrained(folder, **options)
    file = folder / "model.safetensors"
    tensors = {
        re.sub(r"^layers\.", "model.layers.", n): t.clone() for n, t in load_file(file).items()
    }
    save_file(tensors, file)


def moe_blocks(model):
    """For each MoE layer's number: the layer, and the module in it that holds the experts."""
    found = {}
    for name, module in model.named_modules():
        place = re.match(r"(.*?\b(?:layers|blocks?)\.(\d+))(\.|$)", name)
        children = dict(module.named_children())
        holds = "experts" in children or "router_gate" in children
        holds |= {"router", "input_linear"} <= children.keys()
        if place and holds and not re.search("encoder|attention", name):
            found.setdefault(int(place[2]), (model.get_submodule(place[1]), module))
    return found


def _is_subclass(kind, base):
    return inspect.isclass(kind) and issubclass(kind, base)


def _fields(kind):
    return {field.name for field in dataclasses.fields(kind)}


def _counts_experts(kind):
    counts = any(re.fullmatch(r"(moe_)?n(um)?_\w*experts", name) for name in _fields(kind))
    return bool(kind.model_type) and (counts or "ffn_config" in _fields(kind))


def _model_class(kind):
    """The language model, or else the bare decoder of a multimodal family."""
    if kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[kind]
    module = importlib.import_module(kind.__module__.replace(".configuration_", ".modeling_"))
    models = [m for m in vars(module).values() if _is_subclass(m, transformers.PreTrainedModel)]
    models = [m for m in models if "PreTrained" not in m.__name__]
    stem = kind.__name__.removesuffix("Config")
    named = [m for m in models if m.__name__ in (f"{stem}ForCausalLM", f"{stem}Model")]
    named.sort(key=lambda model: model.__name__.endswith("Model"))
    return (named or [m for m in models if m.config_class is kind])[0]
