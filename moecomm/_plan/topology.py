"""The machines that times are estimated for."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SIZES = ("ranks", "nodes", "tokens", "hidden", "experts", "top_k")
ONCE_PER = ("expert", "rank", "node")
PRESET_FOLDER = Path(__file__).with_name("presets")


@dataclass(frozen=True, kw_only=True)
class FittedRange:
    """The least and the most of each size among the measurements that a topology was fitted to.

    Attributes:
        tokens: On each rank.
        once_per: What the kernel sent a token once for: each "expert", "rank" or "node".
    """

    ranks: tuple[int, int]
    nodes: tuple[int, int]
    tokens: tuple[int, int]
    hidden: tuple[int, int]
    experts: tuple[int, int]
    top_k: tuple[int, int]
    once_per: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Topology:
    """Every rank has one full-duplex link into its node's switch and one into the network.

    Attributes:
        within_node_gb_per_s, between_nodes_gb_per_s: Of one rank's link, each way, in 10^9 bytes.
        dispatch_fixed_us, combine_fixed_us: What a phase costs whatever it sends.
        within_node_latency_us, between_nodes_latency_us: A phase pays the second if a row crosses
            between nodes, and else the first.
        row_us: For each row on the rank that sends or receives the most.
        peer_us: For each rank that takes part.
        dispatch_expert_us, combine_expert_us: For each expert slot of all ranks together.
        combine_us_per_row_kb: For each 1,000 bytes of one row that comes back.
        mesh: Whether a node is a full mesh of eight, whose links to absent ranks stay idle.
        tflops, memory_gb_per_s: One rank's peaks, for dense bf16 and for its memory, if known.
        gpu: Whether the ranks are GPUs.
        fitted: The range of the measurements, if `fit` made this topology.
    """

    name: str
    ranks_per_node: int
    within_node_gb_per_s: float
    between_nodes_gb_per_s: float
    dispatch_fixed_us: float
    combine_fixed_us: float
    within_node_latency_us: float = 0.0
    between_nodes_latency_us: float = 0.0
    row_us: float = 0.0
    peer_us: float = 0.0
    dispatch_expert_us: float = 0.0
    combine_expert_us: float = 0.0
    combine_us_per_row_kb: float = 0.0
    mesh: bool = False
    tflops: float | None = None
    memory_gb_per_s: float | None = None
    gpu: bool = False
    fitted: FittedRange | None = None


def topology_of(values: dict[str, Any]) -> Topology:
    """From the keys of a file, which are sound."""
    fields = {key: value for key, value in values.items() if key != "version"}
    if ranges := fields.get("fitted"):
        fields["fitted"] = FittedRange(**{key: tuple(ends) for key, ends in ranges.items()})
    return Topology(**fields)


# The bandwidths are published figures. Each fixed cost is the mean of what the bytes leave
# unexplained in measurements at 8, 16 and 32 ranks; docs/time-model.md has those. A test refits.
_BY_HAND = (
    Topology(
        name="h800-cx7",
        ranks_per_node=8,
        within_node_gb_per_s=160.0,
        between_nodes_gb_per_s=50.0,
        dispatch_fixed_us=35.0,
        combine_fixed_us=35.0,
        tflops=989.0,
        memory_gb_per_s=3350.0,
        gpu=True,
    ),
    # A rank is one die. HCCS joins a whole supernode, so that is what counts as a node.
    Topology(
        name="ascend-a3",
        ranks_per_node=768,
        within_node_gb_per_s=196.0,
        between_nodes_gb_per_s=25.0,
        dispatch_fixed_us=105.0,
        combine_fixed_us=65.0,
        tflops=376.0,
        memory_gb_per_s=1600.0,
    ),
)
# scripts/time_model writes these.
_FITTED = [topology_of(tomllib.loads(f.read_text())) for f in sorted(PRESET_FOLDER.glob("*.toml"))]
TOPOLOGIES = {topology.name: topology for topology in (*_BY_HAND, *_FITTED)}
