"""The link model: how long one phase of an exchange takes on a device. docs/time-model.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from moecomm._arrays import Array, Ints
from moecomm._plan.topology import Topology
from moecomm._protocols.traffic import DirectTraffic, Hops
from moecomm._transport.wire import combine_wire

Phase = Literal["dispatch", "combine"]
PHASES: tuple[Phase, ...] = ("dispatch", "combine")
BYTES_PER_US_AT_1_GB_PER_S = 1e3
_MESH_LINKS = 7
_BYTES_A_KB = 1e3
Size = TypeVar("Size", float, Array)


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


@dataclass(frozen=True, kw_only=True)
class PhaseTime:
    """The estimate for one phase of one micro-batch, in its parts.

    Attributes:
        fixed_us: What is paid however many rows are sent, the latency apart.
        latency_us: The latency between nodes if a row crosses, and else that within a node.
        rows_us: The cost of handling rows, on the rank that has the most.
        hops: The busiest link of each hop in which bytes leave a rank.
    """

    fixed_us: float
    latency_us: float
    rows_us: float
    hops: list[Link]

    @property
    def time_us(self) -> float:
        on_links = sum(link.time_us for link in self.hops)
        return self.fixed_us + self.latency_us + self.rows_us + on_links


def time_phase(phase: Phase, sent: Hops, traffic: DirectTraffic, topology: Topology) -> PhaseTime:
    """Estimate one phase of the round `sent`, which is what `traffic.hops` returned."""
    if sent.relayed_by_rank and kernel_relays(topology):
        sent = sent.relayed_by_rank()
    nodes, rows = traffic.nodes, sent.wire_rows
    hops = sent.dispatch if phase == "dispatch" else sent.combine
    sizes = traffic.size, traffic.slots.experts.size, combine_wire(traffic.spec).row_bytes
    return PhaseTime(
        fixed_us=fixed_us(phase, topology, *sizes),
        latency_us=_latency_us(rows, nodes, topology),
        rows_us=topology.row_us * int(max(rows.sum(axis=0).max(), rows.sum(axis=1).max())),
        hops=[link for hop in hops if (link := busiest_link(hop, nodes, topology))],
    )


def fixed_us(phase: Phase, topology: Topology, ranks: Size, slots: Size, row_bytes: Size) -> Size:
    """`slots` are those of all ranks, and `row_bytes` those of one row that comes back."""
    peers_us = topology.peer_us * ranks
    if phase == "dispatch":
        return topology.dispatch_fixed_us + peers_us + topology.dispatch_expert_us * slots
    summing_us = topology.combine_us_per_row_kb * row_bytes / _BYTES_A_KB
    return topology.combine_fixed_us + peers_us + topology.combine_expert_us * slots + summing_us


def kernel_relays(topology: Topology) -> bool:
    """Whether its kernel sends a token once to each node, and from there once to each rank.

    No built-in protocol does, so `hierarchical` stands in for it, and is timed as if it did.
    """
    return topology.fitted is not None and "node" in topology.fitted.once_per


def busiest_link(hop: Ints, nodes: Sequence[int], topology: Topology) -> Link | None:
    """The link that finishes last when all work at once, or None if nothing leaves any rank."""
    between = np.not_equal.outer(nodes, nodes)
    within = ~between
    np.fill_diagonal(within, False)  # a rank's bytes to itself use no link
    shares = [mesh_share(peers + 1) if topology.mesh else 1.0 for peers in within.sum(axis=1)]
    links = []
    for kind, carried, rates in (
        ("within_node", within, topology.within_node_gb_per_s * np.array(shares)),
        ("between_nodes", between, np.full(len(nodes), topology.between_nodes_gb_per_s)),
    ):
        for direction, axis in (("send", 1), ("receive", 0)):
            totals = np.sum(hop, axis=axis, where=carried)
            times = totals / (rates * BYTES_PER_US_AT_1_GB_PER_S)
            rank = int(times.argmax())
            if most := int(totals[rank]):
                links.append(
                    Link(rank, kind, direction, most, float(rates[rank]), float(times[rank]))
                )
    return max(links, key=lambda link: link.time_us, default=None)


def mesh_share(ranks_in_node: int) -> float:
    """The share of a full mesh's links that lead to a rank that takes part."""
    return min(max(ranks_in_node - 1, 1), _MESH_LINKS) / _MESH_LINKS


def _latency_us(rows: Ints, nodes: Sequence[int], topology: Topology) -> float:
    if np.any(rows, where=np.not_equal.outer(nodes, nodes)):
        return topology.between_nodes_latency_us
    return topology.within_node_latency_us if rows.sum() > rows.trace() else 0.0
