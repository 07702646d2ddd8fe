"""The shape of an MoE layer, and where its weights come from."""

from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Model:
    """The sizes of a model's MoE layers. `width` is one expert's intermediate size."""

    name: str
    hidden: int
    num_experts: int
    top_k: int
    width: int
    layers: int
    norm_epsilon: float = 1e-6


class Weights(Protocol):
    """One layer's weights, read or made on demand, so that a rank holds only its own experts."""

    def router(self) -> NDArray[Any]:
        """[num_experts, hidden]"""

    def norm(self) -> NDArray[Any]:
        """[hidden], the gain of the RMS norm before the layer."""

    def expert(self, number: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Gate and up, [2 * width, hidden] with the gate first; and down, [hidden, width]."""
