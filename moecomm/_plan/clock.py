"""Puts a counted round on the clock, with the topology's links and fixed costs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

import ranks
from moecomm._arrays import Ints
from moecomm._plan.round import Round, TimedTraffic
from moecomm._plan.timed_exchange import TimedExchange
from moecomm._plan.timed_limits import require_few_rows, require_memory
from moecomm._plan.timing import PHASES, Phase, PhaseTime, busiest_link, mesh_share
from moecomm._plan.topology import Topology
from moecomm._protocols.lookup import is_built_in
from moecomm._scenario.scenario import Scenario


@dataclass(frozen=True, kw_only=True, eq=False)
class _OwnRound(Round):
    """A user's protocol, whose times and bytes are the clock's."""

    moved: dict[Phase, Ints]
    topology: Topology

    def phase_us(self, phase: Phase) -> float:
        assert self.timeline
        return self.timeline.dispatch_us if phase == "dispatch" else self.timeline.combine_us

    def sent(self, *phases: Phase) -> Ints:
        return np.asarray(sum(self.moved[phase] for phase in phases))

    def _timed(self, phase: Phase) -> TimedTraffic:
        link = busiest_link(self.moved[phase], self.traffic.nodes, self.topology)
        return replace(
            super()._timed(phase),
            fixed_us=sum(time.fixed_us for time in self.times[phase]),  # latencies are the clock's
            hops=[link] if link else [],
            hottest_link=link,
        )


def on_the_clock(
    round: Round, scenario: Scenario, topology: Topology, trace: Path | None = None
) -> Round:
    """The round with its timeline.

    A user's protocol was counted as the nearest built-in one, and keeps that one's fixed costs.
    """
    require_few_rows(sum(round.rank_load.rows))
    traffic, times, is_own = round.traffic, round.times, not is_built_in(scenario.protocol)
    exchange = TimedExchange(
        spec=traffic.spec,
        size=traffic.size,
        ranks_per_node=topology.ranks_per_node,
        links=_links(topology, traffic.nodes, [*times["dispatch"], *times["combine"]]),
        expert_ids=scenario.expert_ids,
        fixed_us={phase: [t.fixed_us + t.rows_us for t in times[phase]] for phase in PHASES},
    )
    windows = exchange.allocate() if is_own else None
    require_memory(round, windows.kept_bytes if windows else 0)
    timeline, moved = exchange.run(trace)
    if not windows:
        return replace(round, timeline=timeline)
    counted = {field.name: getattr(round, field.name) for field in fields(round)}
    counted.update(timeline=timeline, own_window_bytes=windows.allocated_bytes)
    return _OwnRound(**counted, moved=moved, topology=topology)


def _links(topology: Topology, nodes: Sequence[int], times: Sequence[PhaseTime]) -> ranks.Links:
    """The link model adds one latency to a phase's busiest link, of whichever kind that is.

    So a link within a node gets that latency where it is the busiest, and else keeps its own.
    """
    latency_us = max(time.latency_us for time in times)
    within_decides = any([link.kind for link in time.hops] == ["within_node"] for time in times)
    own_latency_us = min(topology.within_node_latency_us, latency_us)
    return ranks.Links(
        within_node_gb_per_s=tuple(
            topology.within_node_gb_per_s * (mesh_share(size) if topology.mesh else 1)
            for size in Counter(nodes).values()
        ),
        between_nodes_gb_per_s=topology.between_nodes_gb_per_s,
        within_node_latency_us=latency_us if within_decides else own_latency_us,
        between_nodes_latency_us=latency_us,
        tflops=topology.tflops,
        memory_gb_per_s=topology.memory_gb_per_s,
    )
