"""One round of one layer: what it sends, and an estimate of each phase's time."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from moecomm._arrays import Ints, block_sizes
from moecomm._exchange.micro_batches import spec_of_one
from moecomm._layer.expert_checks import require_packable
from moecomm._plan.counting import count_batches
from moecomm._plan.roofline import ExpertsTime, Roofline
from moecomm._plan.settings import PlanSettings
from moecomm._plan.timeline import Timeline
from moecomm._plan.timing import PHASES, Link, Phase, PhaseTime, time_phase
from moecomm._plan.topology import Topology
from moecomm._protocols.lookup import traffic_of
from moecomm._protocols.traffic import DirectTraffic, Hops
from moecomm._scenario.figures import Load, Traffic, load
from moecomm._scenario.scenario import Scenario


@dataclass(frozen=True, kw_only=True)
class TimedTraffic(Traffic):
    """One phase's bytes, and an estimate of its time on a device.

    Attributes:
        time_us: `fixed_us` and `rows_us`, plus the time of each hop. For a user's protocol it is
            the clock's, which also has its latencies and waits.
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
        batches: What each micro-batch sends.
        times: For each phase, the estimate of each micro-batch, which pays its own fixed cost.
        expert_format: None if the model's experts are not understood.
        experts: None then too, or if the topology has no rates for them.
        timeline: None unless the round has been on the clock.
        own_window_bytes: What a user's protocol allocated there, on all ranks.
    """

    traffic: DirectTraffic
    batches: list[Hops]
    times: dict[Phase, list[PhaseTime]]
    rank_load: Load
    expert_load: Load
    expert_format: str | None
    experts: ExpertsTime | None
    timeline: Timeline | None = None
    own_window_bytes: int | None = None

    # Their matrices are slow to make into lists, and a plan keeps those of only one layer.
    @cached_property
    def dispatch(self) -> TimedTraffic:
        return self._timed("dispatch")

    @cached_property
    def combine(self) -> TimedTraffic:
        return self._timed("combine")

    def phase_us(self, phase: Phase) -> float:
        return sum(time.time_us for time in self.times[phase])

    @property
    def experts_us(self) -> float:
        return self.experts.time_us if self.experts else 0.0

    @property
    def time_us(self) -> float:
        return self.phase_us("dispatch") + self.experts_us + self.phase_us("combine")

    def sent(self, *phases: Phase) -> Ints:
        """[ranks, ranks] bytes."""
        hops = (hop for batch in self.batches for phase in phases for hop in getattr(batch, phase))
        return np.asarray(sum(hops))

    def _timed(self, phase: Phase) -> TimedTraffic:
        times = self.times[phase]
        links = [link for time in times for link in time.hops]
        return TimedTraffic._of(
            self.sent(phase),
            self.traffic.nodes,
            time_us=self.phase_us(phase),
            fixed_us=sum(time.fixed_us + time.latency_us for time in times),
            rows_us=sum(time.rows_us for time in times),
            hops=links,
            hottest_link=max(links, key=lambda link: link.time_us, default=None),
        )


def count_round(scenario: Scenario, topology: Topology, settings: PlanSettings) -> Round:
    model, spec, count = scenario.model, scenario.spec, scenario.micro_batches
    format = None if model.unsupported else scenario.expert_format
    if format and scenario.expert_quant:
        require_packable(model, format)
    nodes = [rank // topology.ranks_per_node for rank in range(scenario.ranks)]
    traffic = traffic_of(spec_of_one(spec, count), nodes)
    batches, expert_rows = count_batches(scenario, traffic)
    rank_rows = [batch.rows.sum(axis=0) for batch in batches]
    timed = cache(partial(time_phase, traffic=traffic, topology=topology))  # halves may be one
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
        batches=batches,
        times={phase: [timed(phase, batch) for batch in batches] for phase in PHASES},
        rank_load=load(np.sum(rank_rows, axis=0)),
        expert_load=load(np.sum(expert_rows, axis=0)),
        expert_format=format,
        experts=experts,
    )
