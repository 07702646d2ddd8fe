"""What each family's code does in its MoE block, where no key of its config says so.

The facts are those of transformers, and tests/moecomm/model/test_families.py holds them to it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from moecomm._model.model import Gating, SwiGlu
from moecomm._model.presets import GPT_OSS_SWIGLU
from moecomm._model.settings import (
    BIAS,
    DENSE,
    GATED_SHARED_WIDTH,
    GROUPS,
    METHOD,
    NORMALIZE,
    OFFSET,
    PERIOD,
    SCALE,
    SCORING,
    SHARED,
    SHARED_COMBINATION,
    SHARED_COUNT,
    STEP,
    TOP_K,
    WIDTH,
    Setting,
)

SPARSEMIXER_WEIGHTS = "its experts are weighted by SparseMixer"
WEIGHTED_INPUT = "the routing weight multiplies an expert's input"


@dataclass(frozen=True, kw_only=True)
class Family:
    """The MoE block of one `model_type`.

    Attributes:
        gating: Its routing rule before any key is read.
        reads: The routing settings that its code obeys.
        softmax_of_chosen: Its softmax comes after top-k, so those weights always sum to 1.
        normalizes_top_1: Whether it also divides a token's only weight by itself.
        swiglu: Its experts' activation before any key is read.
        clamps_shared: Whether its shared expert has that activation too, and not the plain one.
        biased_experts: As in `Model`.
        expects: Settings for which its code has defaults of its own, so that we may not do without.
        implies: Settings that go without saying.
        renames: Keys with a meaning of its own, and the usual key for that meaning.
        experts, routing, norm: How that part differs from what moecomm computes, if it does.
        note: What a user should know of every such model.
    """

    gating: Gating = field(default_factory=Gating)
    reads: tuple[Setting, ...] = ()
    softmax_of_chosen: bool = False
    normalizes_top_1: bool = True
    swiglu: SwiGlu = field(default_factory=SwiGlu)
    clamps_shared: bool = True
    biased_experts: bool = False
    expects: tuple[Setting, ...] = ()
    implies: Mapping[Setting, Any] = field(default_factory=dict)
    renames: Mapping[str, str] = field(default_factory=dict)
    experts: str | None = None
    routing: str | None = None
    norm: str | None = None
    note: str | None = None


_UNNORMALIZED = Gating(normalize=False)
_BIASED_SIGMOID = Gating(scoring="sigmoid", bias="choice")
_UNGATED_SHARED = {GATED_SHARED_WIDTH: "shared_intermediate_size"}
_SIZES = (WIDTH, SHARED, DENSE)
_CLAMPED = SwiGlu(limit=10.0)
_GAIN_LESS_ONE = "its gain is stored less one"
_HYPER_CONNECTED = "it reads a mixture of several residual streams"

_MIXTRAL = Family()
_OLMOE = Family(gating=_UNNORMALIZED, reads=(NORMALIZE,))
_QWEN3 = Family(reads=(NORMALIZE,), expects=(WIDTH,))
_QWEN3_NEXT = replace(_QWEN3, expects=(WIDTH, SHARED), norm=_GAIN_LESS_ONE)
_DEEPSEEK_V2 = Family(
    gating=_UNNORMALIZED,
    reads=(SCALE, METHOD, GROUPS),
    expects=(WIDTH, SHARED),
    implies={METHOD: "greedy"},
)
_GLM4 = Family(gating=_BIASED_SIGMOID, reads=(NORMALIZE, SCALE, GROUPS), expects=_SIZES)
_SCALED_GLM4 = replace(_GLM4, expects=(*_SIZES, SCALE))
_CLAMPED_GLM4 = replace(_SCALED_GLM4, swiglu=_CLAMPED, norm=_HYPER_CONNECTED)
_DEEPSEEK_V3 = replace(_GLM4, expects=(*_SIZES, SCALE, GROUPS))
_UNGROUPED = Family(gating=_BIASED_SIGMOID, reads=(SCALE,), expects=_SIZES)
_SCALED_UNGROUPED = replace(_UNGROUPED, expects=(*_SIZES, SCALE))
_STEP = replace(_UNGROUPED, norm=_GAIN_LESS_ONE)
_GPT_OSS = Family(gating=Gating(bias="logits"), swiglu=GPT_OSS_SWIGLU, biased_experts=True)
_ERNIE = Family(gating=Gating(bias="choice"), expects=_SIZES)
_GEMMA = Family(
    expects=(WIDTH,),
    experts="its experts use GELU, and a dense MLP runs beside them",
    routing="it normalises its input, and scales each expert's weight",
)
_INKLING2 = Family(
    gating=_BIASED_SIGMOID,
    reads=(SCORING, SCALE),
    expects=(SCALE,),
    experts="its experts have a soft-capped gate",
)
_KOLIBRI = Family(
    gating=Gating(scoring="sigmoid", normalize=False),
    reads=(NORMALIZE,),
    expects=(WIDTH, SHARED),
    renames=_UNGATED_SHARED,
    routing="it adds its bias to the logits, but for the choice only",
)
_TRANSLATOR = Family(
    experts="its experts have no gate",
    routing="it drops the tokens that exceed an expert's capacity",
    note="only the decoder's layers are counted; the encoder has experts too",
)

FAMILIES = {
    "afmoe": _UNGROUPED,
    "aria": Family(expects=(SHARED,), experts="its experts' weights are stored transposed"),
    "axk1": replace(_DEEPSEEK_V3, experts="a norm follows its experts, inside the block"),
    # Its groups are not ours: an expert outside the best groups counts as 0, and can still win.
    "axk2": replace(_SCALED_GLM4, reads=(NORMALIZE, SCALE), norm="it has a gate"),
    "bailing_hybrid": _DEEPSEEK_V3,
    "beam": replace(
        _GLM4, expects=(WIDTH, DENSE, SCALE, GROUPS), norm="it is pre_feedforward_layernorm"
    ),
    "cohere2_moe": Family(
        reads=(SCORING, NORMALIZE),
        softmax_of_chosen=True,
        implies={(SHARED_COMBINATION,): "average"},
        norm="attention and the experts share it, with no residual added first",
    ),
    "dbrx": Family(reads=(NORMALIZE,)),
    # The first DeepSeekMoE, by the code that is published with it.
    "deepseek": replace(_OLMOE, normalizes_top_1=False, expects=(WIDTH,)),
    "deepseek_ocr2": _DEEPSEEK_V2,
    "deepseek_v2": _DEEPSEEK_V2,
    "deepseek_v3": _DEEPSEEK_V3,
    "deepseek_v32": _DEEPSEEK_V3,
    "deepseek_v4": Family(
        gating=Gating(scoring="sqrtsoftplus", bias="choice"),
        reads=(SCORING, SCALE),
        expects=(SHARED, SCALE),
        implies={("num_hash_layers",): 3},
        swiglu=_CLAMPED,
        norm=_HYPER_CONNECTED,
    ),
    "diffusion_gemma": _GEMMA,
    "doge": Family(
        implies={("is_moe",): False},
        experts="each of its experts is a pair of vectors",
        routing="it looks experts up by product keys",
        note="the width is that of the dense MLP; an expert's is 1",
    ),
    "dots1": replace(_GLM4, gating=replace(_BIASED_SIGMOID, normalize=False), expects=(WIDTH,)),
    "dots3_note": _GLM4,
    "ergo": replace(_SCALED_UNGROUPED, experts="its experts have no gate, and each has a norm"),
    "ernie4_5_moe": _ERNIE,
    "ernie4_5_vl_moe": replace(_ERNIE, experts="text and images have experts of their own"),
    "exaone_moe": _SCALED_GLM4,
    "flex_olmo": replace(_OLMOE, norm="it comes after the block"),
    "flint": replace(
        _QWEN3, gating=Gating(scoring="sigmoid"), expects=_SIZES, renames=_UNGATED_SHARED
    ),
    "gemma4": _GEMMA,
    "glm4_moe": _GLM4,
    "glm4_moe_lite": _SCALED_GLM4,
    "glm4v_moe": _GLM4,
    "glm5_next": _CLAMPED_GLM4,
    "glm_moe_dsa": _SCALED_GLM4,
    "gpt_oss": _GPT_OSS,
    "granitemoe": _MIXTRAL,
    "granitemoe_swa": _MIXTRAL,
    "granitemoehybrid": Family(expects=(SHARED,)),
    "granitemoeshared": _MIXTRAL,
    "hunyuan_v1_moe": Family(implies={SHARED_COUNT: 1}),
    "hy_v3": _SCALED_UNGROUPED,
    "hy_v4": replace(_CLAMPED_GLM4, clamps_shared=False),
    "hy_v4_vl": replace(_CLAMPED_GLM4, clamps_shared=False),
    "inkling": replace(
        _UNGROUPED,
        expects=(WIDTH, SHARED, SCALE),
        experts="its router also weights the shared experts",
        routing="it normalises over the chosen and the shared experts together",
    ),
    "inkling2": _INKLING2,
    "inkling2_loop": _INKLING2,
    "jamba": Family(gating=_UNNORMALIZED, expects=(PERIOD, (OFFSET,))),
    "jetmoe": Family(
        experts="a bias is added after its experts",
        note="the experts of its attention layers are not counted",
    ),
    # Kimi-K2's config names DeepSeek-V3's code.
    "kimi_k2": _DEEPSEEK_V3,
    "kimi_linear": _SCALED_GLM4,
    "kolibri1": _KOLIBRI,
    "kolibri1_1": replace(_KOLIBRI, expects=_SIZES),
    "laguna": replace(_UNGROUPED, renames=_UNGATED_SHARED | {"gating": "attention_gating"}),
    "lara_mini": replace(_QWEN3, expects=(WIDTH, SHARED), renames=_UNGATED_SHARED),
    "lfm2_moe": replace(_UNGROUPED, reads=(NORMALIZE, SCALE, BIAS), expects=(WIDTH, DENSE)),
    "llama4": Family(
        gating=Gating(scoring="sigmoid", normalize=False),
        implies={SHARED_COUNT: 1},
        experts=WEIGHTED_INPUT,
    ),
    "longcat_flash": Family(
        gating=Gating(bias="choice", normalize=False),
        reads=(SCALE,),
        expects=(WIDTH, SCALE),
        implies={("zero_expert_num",): 256},
        # Its num_hidden_layers counts attention layers, of which each MoE layer has two.
        renames={"num_layers": "num_hidden_layers"},
        norm="a dense MLP shares it, and the experts' result is added later",
    ),
    "mellum": _QWEN3,
    "mimo_v2_flash": replace(_GLM4, expects=(WIDTH, (*DENSE, *PERIOD))),
    "minicpm5_moe": _SCALED_GLM4,
    "minimax": _MIXTRAL,
    "minimax_m2": Family(gating=_BIASED_SIGMOID),
    "minimax_m3_vl": replace(
        _UNGROUPED, expects=(SHARED, SCALE), swiglu=GPT_OSS_SWIGLU, norm=_GAIN_LESS_ONE
    ),
    "mistral4": Family(reads=(NORMALIZE, SCALE, GROUPS), expects=(WIDTH, SHARED)),
    "mistral_large4": Family(reads=(SCALE, GROUPS), expects=_SIZES),
    "mixtral": _MIXTRAL,
    "muse_spark": replace(
        _UNGROUPED,
        expects=(WIDTH, ("moe_hidden_size",)),
        experts="its experts work in a latent space, between two norms",
        routing="it scales its logits by output_multiplier",
    ),
    "nemotron_h": replace(_GLM4, experts="its experts have no gate"),
    "nllb-moe": replace(
        _TRANSLATOR,
        expects=(STEP,),
        implies={TOP_K: 2},
        renames={"decoder_layers": "num_hidden_layers", "decoder_ffn_dim": "intermediate_size"},
    ),
    "olmoe": _OLMOE,
    "openai_privacy_filter": replace(
        _GPT_OSS,
        experts="its block multiplies its result by top-k",
        routing="it divides its weights by top-k",
    ),
    "param2moe": _SCALED_GLM4,
    "phimoe": Family(experts=SPARSEMIXER_WEIGHTS, routing="it chooses by SparseMixer"),
    "qwen2_moe": replace(_QWEN3_NEXT, gating=_UNNORMALIZED, norm=None),
    "qwen3_5_moe": replace(_QWEN3_NEXT, reads=()),
    "qwen3_moe": replace(_QWEN3, gating=_UNNORMALIZED),
    "qwen3_next": _QWEN3_NEXT,
    "qwen3_omni_moe": _QWEN3,
    "qwen3_vl_moe": replace(_QWEN3, reads=()),
    "qwen4_exp": replace(_QWEN3_NEXT, norm=_HYPER_CONNECTED),
    "qwen4_moe": replace(_QWEN3_NEXT, norm=_HYPER_CONNECTED),
    "sarvam_mla": _SCALED_GLM4,
    "sarvam_moe": _SCALED_GLM4,
    "solar_open": replace(_GLM4, expects=(WIDTH, SHARED)),
    "step3p5": replace(_STEP, expects=(WIDTH, SHARED, (*DENSE, *PERIOD))),
    "step3p7": _STEP,
    "switch_transformers": replace(
        _TRANSLATOR,
        expects=(PERIOD,),
        implies={TOP_K: 1, (OFFSET,): 1},
        renames={
            "num_decoder_layers": "num_hidden_layers",
            "decoder_sparse_step": "expert_layer_period",
        },
    ),
    "unlimited_ocr": replace(_DEEPSEEK_V2, expects=_SIZES),
    "zaya": Family(expects=(WIDTH,), routing="it is an MLP that also reads the layer before"),
}


def family_of(model_type: object) -> Family | None:
    """The text model of a multimodal family has that family's type, with a suffix."""
    return FAMILIES.get(model_type.removesuffix("_text")) if isinstance(model_type, str) else None


def type_of_class(architectures: object) -> str | None:
    """The `model_type` that a class such as Qwen3MoeForCausalLM has, if it is a known one."""
    if not (isinstance(architectures, list) and architectures):
        return None
    stem = str(architectures[0]).rpartition("For")[0].lower().replace("_", "")
    return next((name for name in FAMILIES if name.replace("_", "") == stem), None)
