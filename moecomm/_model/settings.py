"""The names by which each setting of an MoE block goes in a config.json."""

Setting = tuple[str, ...]

HIDDEN = ("hidden_size", "d_model", "n_embd")
LATENT = ("moe_latent_size", "routed_expert_hidden_size", "moe_hidden_size")
EXPERTS = (
    "n_routed_experts",
    "num_local_experts",
    "num_experts",
    "moe_num_experts",
    "num_moe_experts",
)
# Not `top_k`, which is for sampling, nor `index_topk`, which is for attention.
TOP_K = (
    "num_experts_per_tok",
    "num_experts_per_token",
    "experts_per_token",
    "top_k_experts",
    "moe_topk",
    "moe_top_k",
    "moe_k",
    "moe_router_topk",
    "num_selected_experts",
)
WIDTH = (
    "moe_intermediate_size",
    "expert_intermediate_size",
    "expert_ffn_hidden_size",
    "moe_ffn_hidden_size",
    "expert_hidden_dim",
)
# Beside a width of the experts' own, these are the width of the dense layers.
ANY_WIDTH = ("intermediate_size", "ffn_hidden_size", "d_ff")
SWITCHES = ("use_moe", "is_moe", "enable_moe_block")
EPSILON = ("rms_norm_eps", "norm_eps", "layer_norm_epsilon", "layernorm_epsilon", "layer_norm_eps")

SHARED_COUNT = (
    "n_shared_experts",
    "num_shared_experts",
    "num_shared_expert",
    "moe_num_shared_experts",
)
GATED_SHARED_WIDTH = "shared_expert_intermediate_size"
SHARED_WIDTH = (
    GATED_SHARED_WIDTH,
    "shared_intermediate_size",
    "moe_shared_expert_intermediate_size",
    "share_expert_dim",
    "share_expert_dims",
)
WIDTH_OF_EACH_SHARED = "shared_experts_intermediate_size"
SHARED = (*SHARED_COUNT, *SHARED_WIDTH)

LAYERS = ("num_hidden_layers", "num_layers", "n_layers", "n_layer")
PATTERN, BLOCK_TYPES = "hybrid_override_pattern", "layers_block_type"
LAYER_LIST = ("moe_layers", "moe_layer_list", "moe_layers_enum")
LAYER_TYPES, FREQUENCY = "mlp_layer_types", "moe_layer_freq"
LAYER_KINDS = (LAYER_TYPES, FREQUENCY)
FIRST_LAYER = (
    "first_k_dense_replace",
    "num_dense_layers",
    "num_dense_blocks",
    "dense_mlp_idx",
    "moe_layer_start_index",
    "moe_layer_num_skipped",
)
LAST_LAYER = "moe_layer_end_index"
PERIOD, OFFSET = (FREQUENCY, "expert_layer_period"), "expert_layer_offset"
STEP = ("decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval")
DENSE_LIST = "mlp_only_layers"
HASH_LAYERS = "num_hash_layers"
DENSE = (*FIRST_LAYER, LAYER_TYPES, *LAYER_LIST, DENSE_LIST, PATTERN, BLOCK_TYPES)

SCORING = (
    "scoring_func",
    "score_function",
    "score_func",
    "expert_selection_fn",
    "router_score_function",
    "moe_router_score_function",
    "moe_router_activation",
    "moe_router_activation_func",
)
USE_SIGMOID = "moe_router_use_sigmoid"
METHOD = ("topk_method",)
BIAS = (
    "use_expert_bias",
    "moe_router_enable_expert_bias",
    "use_moe_router_bias",
    "use_routing_bias",
    "moe_use_aux_free",
)
NORMALIZE = ("norm_topk_prob", "route_norm", "moe_renormalize", "norm_expert_weight")
NORM_ORDER = "moe_normalize_expert_weights"
SCALE = (
    "routed_scaling_factor",
    "moe_routed_scaling_factor",
    "route_scale",
    "router_scaling_factor",
    "moe_router_scaling_factor",
)
GROUPS = ("n_group", "num_expert_group", "num_expert_groups")
TOP_GROUPS = ("topk_group", "num_limited_groups")
LOGIT_CAP = ("moe_router_logit_softcapping", "router_logit_softcapping")

ACTIVATION = ("hidden_act", "hidden_activation", "mlp_hidden_act", "activation_function")
CLAMP, SLOPE = "swiglu_limit", "swiglu_alpha"
CLAMP_BY_LAYER = (
    "swiglu_limits",
    "swiglu_limits_shared",
    "expert_swiglu_limit_list",
    "share_expert_swiglu_limit_list",
)
LLAMA4 = ("interleave_moe_layer_step", "intermediate_size_mlp")
WEIGHT_ON_INPUT = "moe_apply_router_weight_on_input"
UNSENT_EXPERTS, UNSENT_KIND = "zero_expert_num", "zero_expert_type"
SHARED_COMBINATION = "shared_expert_combination_strategy"
SPARSEMIXER = "input_jitter_noise"

ALL = frozenset(
    (
        *(*HIDDEN, *LATENT, *EXPERTS, *TOP_K, *WIDTH, *ANY_WIDTH, *SWITCHES, *EPSILON),
        *(*SHARED, WIDTH_OF_EACH_SHARED),
        *(*LAYERS, *DENSE, LAST_LAYER, *PERIOD, OFFSET, *STEP, HASH_LAYERS),
        *(*SCORING, USE_SIGMOID, *METHOD, *BIAS, *NORMALIZE, NORM_ORDER, *SCALE),
        *(*GROUPS, *TOP_GROUPS, *LOGIT_CAP),
        *(*ACTIVATION, CLAMP, SLOPE, *CLAMP_BY_LAYER, *LLAMA4, WEIGHT_ON_INPUT),
        *(UNSENT_EXPERTS, UNSENT_KIND, SHARED_COMBINATION, SPARSEMIXER),
    )
)
