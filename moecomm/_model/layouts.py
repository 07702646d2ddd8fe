"""What checkpoints call the tensors of an MoE block. The names decide, not the model's type."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from moecomm._model.model import Model
from moecomm._model.storage import FP8_SCALE, INT8_OFFSETS, INT8_SCALE, MX_CODES, MX_SCALE

_LAYER = r"model\.(?:language_model\.)?layers\.(\d{1,9})\."
# A tensor of a layer's MoE block, or of a module beside it with a name like one.
_OF_A_BLOCK = re.compile(_LAYER + r"[^.]*(?:mlp|moe|expert|rout|ffn|feed_forward|shared|latent)")
_OF_AN_EXPERT = re.compile(_LAYER + r"\w+\.experts\.")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Tensor names within `<root>.layers.N.<block>`.

    Attributes:
        experts: One fused gate and up, or the two apart; and then down. A name with no `{expert}`
            stacks all experts on its first axis.
        shared: Gate, up and down.
        interleaved: Whether the rows of gate and up alternate.
        transposed: The parts that are stored [in, out], unless they are quantised.
        suffixes: What may follow a matrix's name, where it is quantised.
        beside: Modules of the layer that look like part of the block, and are not.
    """

    block: str
    router: str
    experts: tuple[str, ...]
    root: str = "model"
    bias: str | None = None
    expert_biases: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()
    shared_gate: str | None = None
    interleaved: bool = False
    transposed: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = (FP8_SCALE, INT8_SCALE, *INT8_OFFSETS)
    beside: tuple[str, ...] = ()

    def prefix(self, layer: int) -> str:
        return f"{self.root}.layers.{layer}."

    def name(self, layer: int, part: str, expert: int = 0) -> str:
        return f"{self.prefix(layer)}{self.block}.{part.format(expert=expert)}"

    def shapes(self, model: Model, layer: int) -> dict[str, list[int]]:
        """Every array of one layer's block. Matrices are [out, in]."""
        shapes = {self.name(layer, self.router): [model.num_ids, model.hidden]}
        if model.gating.bias and self.bias:
            shapes[self.name(layer, self.bias)] = [model.num_ids]
        for part, shape in _swiglu_shapes(self.experts, model.hidden, model.width):
            if is_stacked(part):
                shapes[self.name(layer, part)] = [model.num_experts, *shape]
            else:
                shapes |= {self.name(layer, part, e): shape for e in range(model.num_experts)}
        if model.biased_experts and self.expert_biases:
            for part, (rows, _) in _swiglu_shapes(self.expert_biases, model.hidden, model.width):
                shapes[self.name(layer, part)] = [model.num_experts, rows]
        if model.shared_width and self.shared:
            for part, shape in _swiglu_shapes(self.shared, model.hidden, model.shared_width):
                shapes[self.name(layer, part)] = shape
        if model.gated_shared and self.shared_gate:
            shapes[self.name(layer, self.shared_gate)] = [1, model.hidden]
        return shapes


def _projections(module: str) -> tuple[str, ...]:
    return tuple(f"{module}.{part}_proj.weight" for part in ("gate", "up", "down"))


_FUSED = ("experts.gate_up_proj", "experts.down_proj")
# Qwen3-MoE, OLMoE and DeepSeek as published; and they or Mixtral as transformers holds them.
_USUAL = [
    Layout(
        block="mlp",
        router="gate.weight",
        experts=experts,
        bias="gate.e_score_correction_bias",
        shared=_projections("shared_experts"),
    )
    for experts in (_projections("experts.{expert}"), _FUSED)
]
_LAYOUTS = (
    *_USUAL,
    # Qwen2-MoE and Qwen3-Next; and Qwen3.5, whose decoder is part of a multimodal model.
    *(
        replace(
            layout,
            root=root,
            shared=_projections("shared_expert"),
            shared_gate="shared_expert_gate.weight",
        )
        for layout in _USUAL
        for root in ("model", "model.language_model")
    ),
    # LongCat.
    *(
        replace(
            layout,
            router="router.classifier.weight",
            bias="router.e_score_correction_bias",
            beside=("mlps.",),
        )
        for layout in _USUAL
    ),
    # gpt-oss, in floats or in MXFP4.
    Layout(
        block="mlp",
        router="router.weight",
        experts=_FUSED,
        bias="router.bias",
        expert_biases=tuple(f"{part}_bias" for part in _FUSED),
        interleaved=True,
        transposed=_FUSED,
        suffixes=(MX_CODES, MX_SCALE),
    ),
    # Mixtral as published.
    Layout(
        block="block_sparse_moe",
        router="gate.weight",
        experts=tuple(f"experts.{{expert}}.{part}.weight" for part in ("w1", "w3", "w2")),
    ),
    # Granite as published, and as transformers holds it.
    Layout(
        block="block_sparse_moe",
        router="router.layer.weight",
        experts=("input_linear.weight", "output_linear.weight"),
    ),
    Layout(block="block_sparse_moe", router="router.weight", experts=_FUSED),
)


def layout_of(names: Collection[str], model: Model) -> Layout | str:
    """The layout that these tensor names follow, or a phrase that says why none does."""
    # Families that use the same names for other arrays must not pass for these two.
    kind = model.biased_experts, model.gated_shared
    fitting = [
        each for each in _LAYOUTS if (bool(each.expert_biases), bool(each.shared_gate)) == kind
    ]
    for layer in model.moe_layers:
        if found := [layout for layout in fitting if _has_experts(layout, layer, names)]:
            layout = max(found, key=lambda layout: layout.name(layer, layout.router) in names)
            return _misfit(layout, names, model) or layout
    return "its checkpoint stores the experts in an unknown layout"


def overlooked_layers(names: Collection[str], model: Model) -> list[int]:
    """Layers that have experts, though the config was read to make them dense."""
    held = {int(found[1]) for found in map(_OF_AN_EXPERT.match, names) if found}
    return sorted(held.intersection(range(model.layers)).difference(model.moe_layers))


def is_stacked(part: str) -> bool:
    return "{expert}" not in part


def _has_experts(layout: Layout, layer: int, names: Collection[str]) -> bool:
    matrices = (layout.name(layer, part) for part in layout.experts)
    return any(name in names or name + MX_CODES in names for name in matrices)


def _misfit(layout: Layout, names: Collection[str], model: Model) -> str | None:
    if model.gating.bias and not layout.bias:
        return "its checkpoint stores the router's bias in an unknown layout"
    if model.shared_width and not layout.shared:
        return "its checkpoint stores the shared expert in an unknown layout"
    # A tensor that would go unread, such as a bias, means arithmetic that would go undone.
    known = {
        name.removeprefix(layout.prefix(0)) + suffix
        for name in layout.shapes(model, 0)
        for suffix in ("", *layout.suffixes)
    }
    moe_layers = set(model.moe_layers)
    for name in sorted(names):
        if (found := _OF_A_BLOCK.match(name)) and (layer := int(found[1])) in moe_layers:
            part = name.removeprefix(layout.prefix(layer))
            if part not in known and not part.startswith(layout.beside):
                return f"its checkpoint has {name!r:.120}, which moecomm would leave unread"
    return None


def _swiglu_shapes(parts: tuple[str, ...], hidden: int, width: int) -> list[tuple[str, list[int]]]:
    *gate_up, down = parts
    rows = 2 * width // len(gate_up)
    return [*((part, [rows, hidden]) for part in gate_up), (down, [hidden, width])]
