"""Published models that `--model` knows by name. The figures are from each one's config.json."""

from moecomm._model.model import Gating, Model, SwiGlu

GPT_OSS_SWIGLU = SwiGlu(limit=7.0, alpha=1.702, bias=1.0)

_MODELS = (
    Model(
        name="deepseek-v3",
        hidden=7168,
        num_experts=256,
        top_k=8,
        width=2048,
        shared_width=2048,
        layers=61,
        moe_layers=tuple(range(3, 61)),
        gating=Gating(scoring="sigmoid", bias="choice", scale=2.5, groups=8, top_groups=4),
    ),
    Model(
        name="kimi-k2",
        hidden=7168,
        num_experts=384,
        top_k=8,
        width=2048,
        shared_width=2048,
        layers=61,
        moe_layers=tuple(range(1, 61)),
        gating=Gating(scoring="sigmoid", bias="choice", scale=2.827),
    ),
    Model(name="qwen3-30b", hidden=2048, num_experts=128, top_k=8, width=768, layers=48),
    Model(name="qwen3-235b", hidden=4096, num_experts=128, top_k=8, width=1536, layers=94),
    Model(
        name="mixtral-8x7b",
        hidden=4096,
        num_experts=8,
        top_k=2,
        width=14336,
        layers=32,
        norm_epsilon=1e-5,
    ),
    Model(
        name="gpt-oss-20b",
        hidden=2880,
        num_experts=32,
        top_k=4,
        width=2880,
        layers=24,
        norm_epsilon=1e-5,
        gating=Gating(bias="logits"),
        swiglu=GPT_OSS_SWIGLU,
        biased_experts=True,
    ),
    Model(name="granite-1b", hidden=1024, num_experts=32, top_k=8, width=512, layers=24),
)
PRESETS = {model.name: model for model in _MODELS}
