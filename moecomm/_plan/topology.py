"""The machines that times are estimated for."""

from dataclasses import dataclass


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
        mesh: Whether a node is a full mesh of eight, whose links to absent ranks stay idle.
        tflops, memory_gb_per_s: One rank's peaks, for dense bf16 and for its memory, if known.
        gpu: Whether the ranks are GPUs.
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
    mesh: bool = False
    tflops: float | None = None
    memory_gb_per_s: float | None = None
    gpu: bool = False


# The bandwidths are published figures. Each fixed cost is the mean of what the bytes leave
# unexplained in measurements at 8, 16 and 32 ranks; docs/planning.md has those, and a test refits.
_TOPOLOGIES = (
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
TOPOLOGIES = {topology.name: topology for topology in _TOPOLOGIES}
