"""Says when a plan is unlike the measurements that its topology was fitted to."""

from collections.abc import Iterator, Mapping

from moecomm._plan.timing import kernel_relays
from moecomm._plan.topology import SIZES, FittedRange, Topology
from moecomm._protocols.traffic import DirectTraffic

_ASCEND_TOKENS = 128
_SENDS = {
    "expert": "a row for each expert",
    "rank": "a token once to each rank",
    "node": "a token once to each node",
}
_PROTOCOL_FOR = {"expert": "counter", "rank": "dedup", "node": "hierarchical"}


def outside(fitted: FittedRange, sizes: Mapping[str, int]) -> list[str]:
    """The names of the sizes that lie outside the range."""
    ranges = {name: getattr(fitted, name) for name in SIZES}
    return [name for name, (least, most) in ranges.items() if not least <= sizes[name] <= most]


def fitted_range_notes(topology: Topology, traffic: DirectTraffic) -> Iterator[str]:
    spec, fitted, nodes = traffic.spec, topology.fitted, len(set(traffic.nodes))
    if fitted is None:
        if topology.name == "ascend-a3" and spec.max_tokens != _ASCEND_TOKENS:
            yield f"the times of ascend-a3 are unvalidated away from {_ASCEND_TOKENS} tokens a rank"
        return
    sizes = {
        "ranks": traffic.size,
        "nodes": nodes,
        "tokens": spec.max_tokens,
        "hidden": spec.hidden,
        "experts": spec.num_experts,
        "top_k": spec.top_k,
    }
    if passed := outside(fitted, sizes):
        ranges = ", ".join(f"{name} {_span(*getattr(fitted, name))}" for name in passed)
        yield f"outside the fitted range of {topology.name} ({ranges}), times are extrapolated"
    if nodes > fitted.nodes[1] == 1:
        yield (
            f"{topology.name} was fitted on one node, so its {topology.between_nodes_gb_per_s:g} "
            "GB/s between nodes are nominal, and no measurement confirms times across nodes"
        )
    kernel, sent = fitted.once_per, traffic.once_per
    if kernel_relays(topology):
        # With no other node to cross to, such a kernel sends once to each rank.
        kernel = ("node",) if nodes > 1 or sent == "node" else ("rank",)
    elif sent == "node" and nodes == 1:
        sent = "expert"
    if sent not in kernel:
        yield (
            f"the kernel of {topology.name} sends {_SENDS[kernel[0]]}, but this protocol sends "
            f"{_SENDS[sent]}: for that kernel's times, use --protocol {_PROTOCOL_FOR[kernel[0]]}"
        )
    elif sent == "node":
        yield (
            f"inside a node the kernel of {topology.name} sends {_SENDS['rank']}, and the times "
            f"are for that; the bytes are this protocol's, which sends {_SENDS['expert']} there"
        )


def _span(least: int, most: int) -> str:
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"
