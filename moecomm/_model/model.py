"""The shape of an MoE layer, and where its weights come from."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

from moecomm._errors import InputError, require_count

MAX_LAYERS = 1 << 12


@dataclass(frozen=True, kw_only=True)
class Gating:
    """How a router's logits become experts and weights.

    The default is softmax over the chosen logits, which equals softmax over all, then top-k, then
    normalising.

    Attributes:
        scoring: Turns logits into scores. "sqrtsoftplus" is the square root of log(1 + e^logit).
        normalize: Whether a token's chosen scores are divided by their sum.
        scale: Multiplies the weights last.
        bias: Where a learned bias is added: to the logits, or to the scores for the choice only.
        groups, top_groups: Experts form `groups` equal blocks, and a token may use its best few.
        group_best: A group is ranked on the sum of this many of its best scores.
    """

    scoring: Literal["softmax", "sigmoid", "sqrtsoftplus"] = "softmax"
    normalize: bool = True
    scale: float = 1.0
    bias: Literal["logits", "choice"] | None = None
    groups: int = 1
    top_groups: int = 1
    group_best: int = 2


@dataclass(frozen=True, kw_only=True)
class SwiGlu:
    """The activation between an expert's matmuls: `gate * sigmoid(alpha * gate) * (up + bias)`.

    Attributes:
        limit: If given, the gate is first clamped to at most this, and up to -limit..limit.
    """

    limit: float | None = None
    alpha: float = 1.0
    bias: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Model:
    """The sizes and the routing rule of a model's MoE layers.

    Attributes:
        hidden: The size of a token on the wire: the latent size, if experts work in such a space.
        width: One expert's intermediate size.
        shared_width: The total width of the shared experts, which every token passes locally.
        zero_experts, copy_experts: Further ids that the router may choose, and that are never sent:
            first those that add nothing, and then those that add the weighted token itself.
        swiglu, shared_swiglu: The activation of the routed experts, and of the shared ones.
        biased_experts: Whether a routed expert adds a bias after each of its matmuls.
        gated_shared: Whether the shared experts' result is multiplied by sigmoid(x . a vector).
        moe_layers: Which of the `layers` are MoE layers. Left empty, it becomes all of them.
        unsupported: Why the experts cannot be run, if so. The exchange still can.
        only_doubted: Whether that reason is no more than a doubt, which a run may overrule.
        unknown_routing: Why `gating` is not the model's rule, if so. The router then cannot run.
        notes: What looks like part of the MoE block in the model's files, and is not understood.
    """

    name: str
    hidden: int
    num_experts: int
    top_k: int
    width: int
    layers: int
    norm_epsilon: float = 1e-6
    shared_width: int = 0
    zero_experts: int = 0
    copy_experts: int = 0
    swiglu: SwiGlu = SwiGlu()
    shared_swiglu: SwiGlu = SwiGlu()
    biased_experts: bool = False
    gated_shared: bool = False
    moe_layers: tuple[int, ...] = ()
    gating: Gating = Gating()
    unsupported: str | None = None
    only_doubted: bool = False
    unknown_routing: str | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.moe_layers:  # sizes are checked before a run, but this one is listed here
            require_size("layers", self.layers, 0, MAX_LAYERS)
        object.__setattr__(self, "moe_layers", tuple(self.moe_layers or range(self.layers)))

    @property
    def num_ids(self) -> int:
        """How many ids the router chooses from: the experts, and the zero and copy experts."""
        return self.num_experts + self.zero_experts + self.copy_experts


def require_size(name: str, value: object, least: int, most: int) -> None:
    if (size := require_count(f"the model's {name}", value, least=least)) > most:
        raise InputError(f"the model's {name} is {size:,}, but the limit is {most:,}: lower it")


class Weights(Protocol):
    """One layer's weights, read or made on demand, so that a rank holds only its own experts.

    For a model with `biased_experts` they also have `expert_biases(number)`, which gives
    [2 * width] and [hidden]. For one that is `gated_shared`, `shared_gate()` gives [hidden].
    """

    def router(self) -> NDArray[Any]:
        """[num_ids, hidden]"""

    def router_bias(self) -> NDArray[Any]:
        """[num_ids]. Asked for only if the model's gating has a bias."""

    def norm(self) -> NDArray[Any]:
        """[hidden], the gain of the RMS norm before the layer."""

    def expert(self, number: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Gate and up, [2 * width, hidden] with the gate first; and down, [hidden, width]."""

    def shared(self) -> tuple[NDArray[Any], NDArray[Any]] | None:
        """The shared experts as one expert of `shared_width`, or None if there are none."""
