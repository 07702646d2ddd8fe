"""The time model: a fixed cost for a phase, plus each hop's bytes over its busiest link."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from moecomm._arrays import Ints
from moecomm._plan.topology import Topology

_BYTES_PER_US_AT_1_GB_PER_S = 1e3


@dataclass(frozen=True)
class Link:
    """One direction of one rank's link, and what it carries in one hop.

    Attributes:
        kind: "within_node" or "between_nodes".
        direction: "send" or "receive".
    """

    rank: int
    kind: str
    direction: str
    bytes: int
    gb_per_s: float
    time_us: float


def busiest_link(hop: Ints, nodes: Sequence[int], topology: Topology) -> Link | None:
    """The link that finishes last when all work at once, or None if nothing leaves any rank."""
    between = np.not_equal.outer(nodes, nodes)
    within = ~between
    np.fill_diagonal(within, False)  # a rank's bytes to itself use no link
    links = []
    for kind, carried, gb_per_s in (
        ("within_node", within, topology.within_node_gb_per_s),
        ("between_nodes", between, topology.between_nodes_gb_per_s),
    ):
        for direction, axis in (("send", 1), ("receive", 0)):
            totals = np.sum(hop, axis=axis, where=carried)
            if most := int(totals.max()):
                time_us = most / (gb_per_s * _BYTES_PER_US_AT_1_GB_PER_S)
                links.append(Link(int(totals.argmax()), kind, direction, most, gb_per_s, time_us))
    return max(links, key=lambda link: link.time_us, default=None)
