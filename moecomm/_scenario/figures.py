"""Traffic and load, the same for a run and for a plan, and how results become JSON."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from moecomm._arrays import Ints
from moecomm._defaults import SCHEMA_VERSION
from moecomm._model.model import Gating, Model, SwiGlu
from moecomm._workload.placing import Balance

NOT_IN_JSON = {"json": False}  # a field's metadata
# A key is kept for good, so a new field of these becomes one only by being named here.
_KEYS: dict[type, list[str]] = {
    Model: [
        *("name", "hidden", "num_experts", "top_k", "width", "layers", "norm_epsilon"),
        *("shared_width", "moe_layers", "gating", "unsupported", "unknown_routing", "notes"),
        *("zero_experts", "copy_experts", "swiglu", "shared_swiglu"),
        *("biased_experts", "gated_shared"),
    ],
    SwiGlu: ["limit", "alpha", "bias"],
    Gating: ["scoring", "normalize", "scale", "bias", "groups", "top_groups", "group_best"],
}


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """The bytes of one phase of one round.

    Attributes:
        bytes: All of them. The next three add up to this.
        matrix: `matrix[a][b]` is what rank a sends to rank b.
    """

    bytes: int
    bytes_to_self: int
    bytes_within_nodes: int
    bytes_between_nodes: int
    matrix: list[list[int]] = field(repr=False)

    @classmethod
    def _of(cls, matrix: Ints, nodes: Sequence[int], **more: Any) -> Self:
        same_node = np.equal.outer(nodes, nodes)
        return cls(
            bytes=int(matrix.sum()),
            bytes_to_self=int(matrix.trace()),
            bytes_within_nodes=int(matrix[same_node].sum() - matrix.trace()),
            bytes_between_nodes=int(matrix[~same_node].sum()),
            matrix=matrix.tolist(),
            **more,
        )


@dataclass(frozen=True, kw_only=True)
class Load:
    """The rows that each rank, or each expert, receives in one round.

    Attributes:
        hottest: The number of the one with the most.
        imbalance: Its rows over the mean.
    """

    rows: list[int] = field(repr=False)
    hottest: int
    imbalance: float


def load(rows: Ints) -> Load:
    imbalance = float(rows.max() / rows.mean()) if rows.any() else 1.0
    return Load(rows=rows.tolist(), hottest=int(rows.argmax()), imbalance=imbalance)


def expert_load(expert_ids: Ints, num_experts: int) -> Load:
    """Zero and copy experts receive no rows."""
    return load(np.bincount(expert_ids[expert_ids >= 0], minlength=num_experts)[:num_experts])


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """What a run and a plan both tell.

    Attributes:
        nodes: How many there are. `node_of_rank[r]` is rank r's.
        routing: Where the expert ids came from, in a few words.
        balance: The balancer's figures, if it ran.
        tokens: Over all ranks.
        quant: The format of the dispatched rows.
        expert_quant: That of the experts' weights and activations, or None if no expert runs.
        combine_quant: That of the rows that come back.
        shared_ranks: How many ranks hold the shared expert. With none, it runs on every rank.
        micro_batches: How many parts a round is sent in. The figures are those of all together.
        dispatch_row_bytes: One row's elements and scales.
        dispatch, combine: The bytes that each phase moves in one round.
        rank_load, expert_load: The rows that each rank, and each expert, receives in one round.
        notes: What you should know about this result.
    """

    schema_version: int = SCHEMA_VERSION
    ranks: int
    nodes: int
    node_of_rank: list[int] = field(repr=False)
    model: Model = field(repr=False)
    routing: str
    balance: Balance | None
    tokens: int
    dtype: str
    quant: str
    expert_quant: str | None = None
    combine_quant: str = "none"
    shared_ranks: int = 0
    micro_batches: int = 1
    protocol: str
    dispatch_row_bytes: int
    dispatch: Traffic
    combine: Traffic
    rank_load: Load
    expert_load: Load
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints, as a new dict."""
        return dict(as_json(self))


def without_version(result: object) -> dict[str, Any]:
    """A result's JSON as one of a list, which has the version once for all."""
    return {key: value for key, value in as_json(result).items() if key != "schema_version"}


def as_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        fields = (f.name for f in dataclasses.fields(value) if f.metadata != NOT_IN_JSON)
        keys = next((keys for kind, keys in _KEYS.items() if isinstance(value, kind)), fields)
        return {key: as_json(getattr(value, key)) for key in keys}
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        is_plain = bool(value) and type(value[0]) is int  # a matrix has millions of these
        return list(value if is_plain else map(as_json, value))
    if isinstance(value, np.generic):
        return value.item()
    return str(value) if isinstance(value, str) else value
