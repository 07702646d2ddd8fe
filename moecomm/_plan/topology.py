"""The machines that times are estimated for."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Topology:
    """Every rank has one full-duplex link into its node's switch and one into the network.

    Attributes:
        within_node_gb_per_s, between_nodes_gb_per_s: Of one rank's link, each way, in 10^9 bytes.
        dispatch_fixed_us, combine_fixed_us: All that does not grow with the bytes on a link.
    """

    name: str
    ranks_per_node: int
    within_node_gb_per_s: float
    between_nodes_gb_per_s: float
    dispatch_fixed_us: float
    combine_fixed_us: float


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
    ),
    # A rank is one die. HCCS joins a whole supernode, so that is what counts as a node.
    Topology(
        name="ascend-a3",
        ranks_per_node=768,
        within_node_gb_per_s=196.0,
        between_nodes_gb_per_s=25.0,
        dispatch_fixed_us=105.0,
        combine_fixed_us=65.0,
    ),
)
TOPOLOGIES = {topology.name: topology for topology in _TOPOLOGIES}
