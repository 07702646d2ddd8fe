"""A plan as plain data: what `--json` prints, and what every report is drawn from."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from moecomm._arrays import Ints
from moecomm._model.model import Model
from moecomm._plan.ascend import device_window
from moecomm._plan.timing import busiest_link
from moecomm._plan.topology import Topology
from moecomm._protocols.lookup import traffic_of
from moecomm._scenario.figures import Summary, load, traffic
from moecomm._scenario.host_memory import host_bytes
from moecomm._transport.spec import ExchangeSpec
from moecomm._transport.wire import dispatch_wire
from moecomm._workload.workload import Workload


def make_plan(
    model: Model, spec: ExchangeSpec, workload: Workload, ranks: int, topology: Topology
) -> Summary:
    """The keys that a run's summary also has mean the same here."""
    ids = workload.expert_ids
    assert ids is not None
    nodes = [rank // topology.ranks_per_node for rank in range(ranks)]
    sent = traffic_of(spec, nodes)
    hops, window = sent.hops(ids), device_window(spec, ranks, sent.ascend_algorithm)
    wire = dispatch_wire(spec)
    host = host_bytes(model, spec, nodes, exchange_only=bool(model.unsupported))
    return {
        "ranks": ranks,
        "nodes": len(set(nodes)),
        "node_of_rank": nodes,
        "model": asdict(model),
        "routing": workload.routing,
        "balance": workload.balance,
        "tokens": workload.tokens,
        "max_tokens": spec.max_tokens,
        "dtype": spec.dtype.name,
        "quant": spec.quant,
        "protocol": spec.protocol,
        "topology": asdict(topology),
        "window_bytes": window.bytes,
        "window_formula": window.algorithm,
        "hccl_buffsize_mib": window.hccl_buffsize_mib,
        "operator_limits": list(window.limits),
        "host_bytes": host.total,
        "host_bytes_exchange_only": host_bytes(model, spec, nodes, exchange_only=True).total,
        "host_window_bytes": host.windows,
        "warnings": list(window.warnings),
        "notes": [*workload.notes, *_idle_ranks(spec, ranks), *window.limits],
        "dispatch_row_bytes": wire.row_bytes,
        "dispatch": _phase(hops.dispatch, topology.dispatch_fixed_us, nodes, topology),
        "combine": _phase(hops.combine, topology.combine_fixed_us, nodes, topology),
        "rank_load": load(hops.rows.sum(axis=0)),
        "expert_load": load(np.bincount(ids[ids >= 0], minlength=spec.num_experts)),
    }


def _phase(
    hops: Sequence[Ints], fixed_us: float, nodes: Sequence[int], topology: Topology
) -> Summary:
    links = [asdict(link) for hop in hops if (link := busiest_link(hop, nodes, topology))]
    return {
        "time_us": fixed_us + sum(link["time_us"] for link in links),
        "time_is_estimate": True,
        "fixed_us": fixed_us,
        "hops": links,
        "hottest_link": max(links, key=lambda link: link["time_us"], default=None),
        **traffic(np.sum(hops, axis=0), nodes),
    }


def _idle_ranks(spec: ExchangeSpec, ranks: int) -> list[str]:
    idle = ranks - spec.num_experts
    if spec.placement is not None or idle <= 0:
        return []
    return [f"only {spec.num_experts} of {ranks} ranks hold an expert: --spare {idle} fills them"]
