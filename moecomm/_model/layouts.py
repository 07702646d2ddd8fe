"""What checkpoints call the tensors of an MoE block. The names decide, not the model's type."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from moecomm._model.model import Model

SCALE_SUFFIX = "_scale_inv"

# A tensor of a layer's MoE block, or of a module beside it with a name like one.
_OF_A_BLOCK = re.compile(
    r"model\.layers\.(\d{1,9})\.[^.]*(?:mlp|moe|expert|rout|ffn|feed_forward|shared|latent)"
)
_OF_AN_EXPERT = re.compile(r"model\.layers\.(\d{1,9})\.\w+\.experts\.")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Tensor names within `model.layers.N.<block>`.

    `experts` ends with down, after one fused gate and up or the two apart. A name with no
    `{expert}` stacks all experts on its first axis. `shared` is gate, up and down.
    """

    block: str
    router: str
    experts: tuple[str, ...]
    bias: str | None = None
    shared: tuple[str, ...] = ()

    def name(self, layer: int, part: str, expert: int = 0) -> str:
        return f"{_prefix(layer)}{self.block}.{part.format(expert=expert)}"

    def shapes(self, model: Model, layer: int) -> dict[str, list[int]]:
        """Every tensor of one layer's block."""
        shapes = {self.name(layer, self.router): [model.num_experts, model.hidden]}
        if model.gating.bias and self.bias:
            shapes[self.name(layer, self.bias)] = [model.num_experts]
        for part, shape in _swiglu_shapes(self.experts, model.hidden, model.width):
            if is_stacked(part):
                shapes[self.name(layer, part)] = [model.num_experts, *shape]
            else:
                shapes |= {self.name(layer, part, e): shape for e in range(model.num_experts)}
        if model.shared_width and self.shared:
            for part, shape in _swiglu_shapes(self.shared, model.hidden, model.shared_width):
                shapes[self.name(layer, part)] = shape
        return shapes


_PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
_FUSED = ("experts.gate_up_proj", "experts.down_proj")
_LAYOUTS = (
    # Qwen3-MoE, OLMoE and DeepSeek as published; and they or Mixtral as transformers holds them.
    *(
        Layout(
            block="mlp",
            router="gate.weight",
            experts=experts,
            bias="gate.e_score_correction_bias",
            shared=tuple(f"shared_experts.{part}.weight" for part in _PROJECTIONS),
        )
        for experts in (tuple(f"experts.{{expert}}.{p}.weight" for p in _PROJECTIONS), _FUSED)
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
    for layer in model.moe_layers:
        for layout in _LAYOUTS:
            if any(layout.name(layer, part) in names for part in layout.experts):
                return _misfit(layout, names, model) or layout
    return "its checkpoint stores the experts in an unknown layout"


def overlooked_layers(names: Collection[str], model: Model) -> list[int]:
    """Layers that have experts, though the config was read to make them dense."""
    held = {int(found[1]) for found in map(_OF_AN_EXPERT.match, names) if found}
    return sorted(held.intersection(range(model.layers)).difference(model.moe_layers))


def is_stacked(part: str) -> bool:
    return "{expert}" not in part


def _misfit(layout: Layout, names: Collection[str], model: Model) -> str | None:
    if model.gating.bias and not layout.bias:
        return "its checkpoint stores the router's bias in an unknown layout"
    if model.shared_width and not layout.shared:
        return "its checkpoint stores the shared expert in an unknown layout"
    # A tensor that would go unread, such as a bias, means arithmetic that would go undone.
    known = {name.removeprefix(_prefix(0)) for name in layout.shapes(model, 0)}
    moe_layers = set(model.moe_layers)
    for name in sorted(names):
        if (found := _OF_A_BLOCK.match(name)) and (layer := int(found[1])) in moe_layers:
            part = name.removeprefix(_prefix(layer))
            if part.removesuffix(SCALE_SUFFIX) not in known:
                return f"its checkpoint has {name!r:.120}, which moecomm would leave unread"
    return None


def _prefix(layer: int) -> str:
    return f"model.layers.{layer}."


def _swiglu_shapes(parts: tuple[str, ...], hidden: int, width: int) -> list[tuple[str, list[int]]]:
    *gate_up, down = parts
    rows = 2 * width // len(gate_up)
    return [*((part, [rows, hidden]) for part in gate_up), (down, [hidden, width])]
