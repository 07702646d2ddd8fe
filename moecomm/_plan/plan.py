"""What `moecomm.plan` returns, and what every report of a plan is drawn from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from moecomm._errors import InputError
from moecomm._exchange.micro_batches import spec_of_one, split_ids
from moecomm._layer.experts import require_packable
from moecomm._plan.ascend import A3_FORMATS, device_window
from moecomm._plan.timing import Link, Phase, time_phase
from moecomm._plan.topology import Topology
from moecomm._protocols.lookup import PROTOCOLS, protocol_name, traffic_of
from moecomm._protocols.traffic import DirectTraffic, Hops
from moecomm._scenario.figures import Result, Traffic, expert_load, load
from moecomm._scenario.host_memory import host_bytes
from moecomm._scenario.scenario import Scenario
from moecomm._transport.wire import dispatch_wire

_MOST_RANKS = 4096


@dataclass(frozen=True, kw_only=True)
class TimedTraffic(Traffic):
    """One phase's bytes, and an estimate of its time on a device.

    Attributes:
        time_us: `fixed_us` and `rows_us`, plus the time of each hop.
        time_is_estimate: Always true: nothing was measured.
        fixed_us: What does not grow with the rows, the latency included.
        rows_us: The topology's `row_us` for each row on the busiest rank.
        hops: The busiest link of each hop in which bytes leave a rank.
        hottest_link: The slowest of those, or None if there are none.
    """

    time_us: float
    time_is_estimate: bool = True
    fixed_us: float
    rows_us: float = 0.0
    hops: list[Link]
    hottest_link: Link | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan(Result):
    """What `plan` returns. Every key of its JSON is an attribute.

    Attributes:
        max_tokens: The most tokens on one rank.
        window_bytes: What Ascend's operators need on each rank, by the formula `window_formula`.
        hccl_buffsize_mib: The value to set for that, unless there are `operator_limits`.
        operator_limits: A sentence for each limit of those operators that the sizes pass.
        host_bytes: The memory that `run` would need here for windows, weights and arrays.
        host_bytes_exchange_only: The same, without the experts.
        host_window_bytes: The part of either that is windows.
        warnings: Byte offsets that would overflow on a device.
    """

    dispatch: TimedTraffic
    combine: TimedTraffic
    max_tokens: int
    topology: Topology
    window_bytes: int
    window_formula: str
    hccl_buffsize_mib: int
    operator_limits: list[str]
    host_bytes: int
    host_bytes_exchange_only: int
    host_window_bytes: int
    warnings: list[str]


def require_plannable(scenario: Scenario) -> None:
    if scenario.protocol not in (*PROTOCOLS, *PROTOCOLS.values()):
        raise InputError(
            f"protocol is {protocol_name(scenario.protocol)!r}, but a plan knows the traffic of "
            f"{', '.join(PROTOCOLS)} only: use one of those, or count your own protocol's with "
            "moecomm run"
        )
    if scenario.ranks > _MOST_RANKS:
        raise InputError(f"-n is {scenario.ranks:,}, but a plan's limit is {_MOST_RANKS:,}")


def make_plan(scenario: Scenario, topology: Topology) -> Plan:
    model, spec, workload, ids = (
        scenario.model,
        scenario.spec,
        scenario.workload,
        scenario.expert_ids,
    )
    topology = replace(topology, ranks_per_node=scenario.ranks_per_node or topology.ranks_per_node)
    nodes = [rank // topology.ranks_per_node for rank in range(scenario.ranks)]
    count = scenario.micro_batches
    traffic = traffic_of(spec_of_one(spec, count), nodes)
    batches = [traffic.hops(part) for part in split_ids(ids, scenario.ranks, count)]
    window = device_window(traffic.spec, scenario.ranks, traffic.ascend_algorithm)
    format = None if model.unsupported else scenario.expert_format
    if format and scenario.expert_quant:
        require_packable(model, format)
    memory = partial(host_bytes, model, spec, nodes, micro_batches=count)
    host = memory(exchange_only=not format, expert_quant=format)
    return Plan(
        ranks=scenario.ranks,
        nodes=len(set(nodes)),
        node_of_rank=nodes,
        model=model,
        routing=workload.routing,
        balance=workload.balance,
        tokens=workload.tokens,
        max_tokens=spec.max_tokens,
        dtype=spec.dtype.name,
        quant=spec.quant,
        expert_quant=format,
        combine_quant=spec.combine_quant,
        shared_ranks=spec.shared_ranks,
        micro_batches=count,
        protocol=protocol_name(spec.protocol),
        topology=topology,
        window_bytes=window.bytes,
        window_formula=window.algorithm,
        hccl_buffsize_mib=window.hccl_buffsize_mib,
        operator_limits=list(window.limits),
        host_bytes=host.total,
        host_bytes_exchange_only=memory(exchange_only=True).total,
        host_window_bytes=host.windows,
        warnings=list(window.warnings),
        notes=[*workload.notes, *_own_notes(scenario, topology, traffic), *window.limits],
        dispatch_row_bytes=dispatch_wire(spec).row_bytes,
        dispatch=_timed("dispatch", batches, traffic, topology),
        combine=_timed("combine", batches, traffic, topology),
        rank_load=load(np.sum([each.rows.sum(axis=0) for each in batches], axis=0)),
        expert_load=expert_load(ids, spec.num_experts),
    )


def _timed(
    phase: Phase, batches: Sequence[Hops], traffic: DirectTraffic, topology: Topology
) -> TimedTraffic:
    """`batches` holds the round of each micro-batch, and each of those pays the fixed cost."""
    times = [time_phase(phase, batch, traffic, topology) for batch in batches]
    links = [link for time in times for link in time.hops]
    return TimedTraffic._of(
        np.sum([hop for batch in batches for hop in getattr(batch, phase)], axis=0),
        traffic.nodes,
        time_us=sum(time.time_us for time in times),
        fixed_us=sum(time.fixed_us + time.latency_us for time in times),
        rows_us=sum(time.rows_us for time in times),
        hops=links,
        hottest_link=max(links, key=lambda link: link.time_us, default=None),
    )


def _own_notes(scenario: Scenario, topology: Topology, traffic: DirectTraffic) -> Iterator[str]:
    model, workload = scenario.model, scenario.workload
    ranks = scenario.ranks - scenario.shared_ranks
    if model.unsupported and workload.expert_ids is None:
        yield f"the router's weights are seeded, since {model.unsupported}"
    if topology.name == "ascend-a3" and scenario.quant not in A3_FORMATS:
        yield (
            f"the A3's operators cannot send {scenario.quant}, only 16-bit or int8 rows (FP8 and "
            "MX need an A5), so these figures are for a kernel of your own"
        )
    if topology.name == "ascend-a3" and scenario.combine_quant not in A3_FORMATS:
        yield (
            f"the A3's combine cannot send {scenario.combine_quant}, only 16-bit or int8 rows (MX "
            "needs an A5), so these figures are for a kernel of your own"
        )
    if scenario.unserved:
        yield f"{scenario.unserved}, so this is the exchange without them"
    if scenario.micro_batches > 1:
        yield (
            "each micro-batch needs a window of this size; the times are those of both, with "
            "nothing taken off for the experts that they overlap"
        )
    if not traffic.ascend_does_it:
        yield (
            f"no algorithm of Ascend's dispatch_v2 does what {protocol_name(scenario.protocol)} "
            f"does, so the window and its limits are those of {traffic.ascend_algorithm}"
        )
    if workload.placement is None and (idle := ranks - model.num_experts) > 0:
        yield f"only {model.num_experts} of {ranks} ranks hold an expert: --spare {idle} fills them"
