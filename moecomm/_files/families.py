"""Model families: what each calls its sizes in config.json and its tensors in a checkpoint."""

from dataclasses import dataclass
from typing import Any

from moecomm._errors import InputError
from moecomm._layer.model import Model


@dataclass(frozen=True, kw_only=True)
class Family:
    """One row of the table. Tensor names are templates over `{layer}` and `{expert}`.

    A name with no `{expert}` stacks all experts on its first axis. `gate_up` is one fused tensor,
    or the gate and then up.
    """

    model_type: str
    num_experts_key: str
    width_key: str
    router: str
    gate_up: tuple[str, ...]
    down: str


FAMILIES = (
    Family(
        model_type="granitemoe",
        num_experts_key="num_local_experts",
        width_key="intermediate_size",
        router="model.layers.{layer}.block_sparse_moe.router.layer.weight",
        gate_up=("model.layers.{layer}.block_sparse_moe.input_linear.weight",),
        down="model.layers.{layer}.block_sparse_moe.output_linear.weight",
    ),
)


def family_of(config: dict[str, Any], source: str) -> Family:
    model_type = config.get("model_type")
    for family in FAMILIES:
        if family.model_type == model_type:
            return family
    supported = ", ".join(family.model_type for family in FAMILIES)
    nested = config.get("text_config")
    text = nested if isinstance(nested, dict) else config
    if not isinstance(model_type, str):
        problem = "has no model_type, so it is not a Hugging Face model config"
    elif any("expert" in key and value for key, value in text.items()):
        problem = f"is a {model_type!r} model, a family that moecomm cannot read yet"
    else:
        problem = f"is a dense {model_type!r} model, with no experts"
    raise InputError(f"{source!r} {problem}; use an MoE model whose model_type is {supported}")


def model_from(config: dict[str, Any], source: str) -> Model:
    family = family_of(config, source)

    def size(key: str) -> int:
        value = config.get(key)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is not int or value < 1:
            found = f"is {value!r:.40}" if key in config else "is missing"
            raise InputError(
                f"{source!r}: {key} {found}, but must be a positive integer; correct the config"
            )
        return value

    epsilon = config.get("rms_norm_eps", Model.norm_epsilon)
    if type(epsilon) not in (int, float) or not 0 <= epsilon < 1:
        raise InputError(
            f"{source!r}: rms_norm_eps is {epsilon!r:.40}, but must be a number from 0 to 1; "
            "correct the config"
        )
    model = Model(
        name=source,
        hidden=size("hidden_size"),
        num_experts=size(family.num_experts_key),
        top_k=size("num_experts_per_tok"),
        width=size(family.width_key),
        layers=size("num_hidden_layers"),
        norm_epsilon=epsilon,
    )
    if model.top_k > model.num_experts:
        raise InputError(
            f"{source!r}: num_experts_per_tok is {model.top_k}, but there are only "
            f"{model.num_experts} experts; correct the config"
        )
    if (activation := config.get("hidden_act", "silu")) not in ("silu", "swish"):
        raise InputError(
            f"{source!r}: hidden_act is {activation!r:.40}, but the layer computes SwiGLU; "
            "use a model with 'silu'"
        )
    return model
