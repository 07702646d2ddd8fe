"""One round of one layer: what it sends, and an estimate of each phase's time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from moecomm._arrays import block_sizes
from moecomm._exchange.micro_batches import spec_of_one
from moecomm._layer.experts import require_packable
from moecomm._plan.counting import count_batches
from moecomm._plan.roofline import ExpertsTime, Roofline
from moecomm._plan.settings import PlanSettings
from moecomm._plan.timing import Link, Phase, time_phase
from moecomm._plan.topology import Topology
from moecomm._protocols.lookup import traffic_of
from moecomm._protocols.traffic import DirectTraffic, Hops
from moecomm._scenario.figures import Load, Traffic, load
from moecomm._scenario.scenario import Scenario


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
class Round:
    """The figures are those of all micro-batches together.

    Attributes:
        traffic: What counted them. Its spec is that of one micro-batch.
        expert_format: None if the model's experts are not understood.
        experts: None then too, or if the topology has no rates for them.
    """

    traffic: DirectTraffic
    dispatch: TimedTraffic
    combine: TimedTraffic
    rank_load: Load
    expert_load: Load
    expert_format: str | None
    experts: ExpertsTime | None


def count_round(scenario: Scenario, topology: Topology, settings: PlanSettings) -> Round:
    model, spec, count = scenario.model, scenario.spec, scenario.micro_batches
    format = None if model.unsupported else scenario.expert_format
    if format and scenario.expert_quant:
        require_packable(model, format)
    nodes = [rank // topology.ranks_per_node for rank in range(scenario.ranks)]
    traffic = traffic_of(spec_of_one(spec, count), nodes)
    batches, expert_rows = count_batches(scenario, traffic)
    rank_rows = [batch.rows.sum(axis=0) for batch in batches]
    experts = None
    if format and topology.tflops and topology.memory_gb_per_s:
        roofline = Roofline(model, spec, format, topology, settings)
        tokens = block_sizes(scenario.workload.tokens, scenario.ranks)
        own = [(tokens + count - 1 - number) // count for number in range(count)]
        times = [
            roofline.time(traffic.slots, *rows)
            for rows in zip(rank_rows, expert_rows, own, strict=True)
        ]
        experts = replace(times[0], time_us=sum(each.time_us for each in times))
    return Round(
        traffic=traffic,
        dispatch=_timed("dispatch", batches, traffic, topology),
        combine=_timed("combine", batches, traffic, topology),
        rank_load=load(np.sum(rank_rows, axis=0)),
        expert_load=load(np.sum(expert_rows, axis=0)),
        expert_format=format,
        experts=experts,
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
