"""Tiny random models of each family, built by transformers."""

import pytest

HIDDEN, LAYER = 160, 1  # not a multiple of FP8's blocks of 128
_COMMON = {
    "hidden_size": HIDDEN,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_experts_per_tok": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "vocab_size": 8,
    "initializer_range": 0.1,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": None,
}
_DEEPSEEK = {
    "n_routed_experts": 12,
    "moe_intermediate_size": 136,
    "n_shared_experts": 2,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 2.5,
    "first_k_dense_replace": 1,
}
_LATENT = {"q_lora_rank": 8, "kv_lora_rank": 8}
_GATED_SHARED = {
    "num_experts": 6,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 56,
}
FAMILIES = {
    "granitemoe": {"num_local_experts": 6, "residual_multiplier": 0.22},
    "mixtral": {"num_local_experts": 6},
    "qwen3_moe": {"num_experts": 6, "moe_intermediate_size": 32, "norm_topk_prob": True},
    "olmoe": {"num_experts": 6},
    "deepseek_v3": _DEEPSEEK | _LATENT,
    "deepseek_v2": _DEEPSEEK | _LATENT | {"topk_method": "group_limited_greedy"},
    "glm4_moe": _DEEPSEEK,
    # The limit is low enough to bite, and the width is whole MX blocks.
    "gpt_oss": {"num_local_experts": 6, "intermediate_size": 96, "swiglu_limit": 1.5},
    "qwen2_moe": _GATED_SHARED,
    "qwen3_5_moe_text": _GATED_SHARED | {"layer_types": ["full_attention"] * 2},
    "longcat_flash": _LATENT
    | {
        "num_layers": 2,
        "num_hidden_layers": 4,
        "n_routed_experts": 6,
        "zero_expert_num": 3,
        "moe_topk": 3,
        "expert_ffn_hidden_size": 32,
        "ffn_hidden_size": 48,
        "routed_scaling_factor": 6.0,
    },
}
_OTHERS = {
    "beam": {"num_experts": 16, "moe_intermediate_size": 32, "mlp_layer_types": ["sparse"] * 2}
}


def build(family):
    """A float32 model whose weights are exact in bfloat16, with biases and gains that matter."""
    transformers = pytest.importorskip("transformers")
    transformers.set_seed(0)
    config = transformers.AutoConfig.for_model(family, **_COMMON | (FAMILIES | _OTHERS)[family])
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    for name, tensor in model.state_dict().items():
        if name.endswith("bias"):
            tensor.uniform_(-0.3, 0.3)
        elif name.endswith("layernorm.weight"):
            tensor.uniform_(0.5, 1.5)
        tensor.copy_(tensor.bfloat16())
    return model.eval()


def save_with_tokenizer(family, folder):
    build(family).save_pretrained(folder)
    vocabulary = {letter: number for number, letter in enumerate("abcdef")}
    tokenizer = pytest.importorskip("transformers").GPT2Tokenizer(vocab=vocabulary, merges=[])
    tokenizer.save_pretrained(folder)
