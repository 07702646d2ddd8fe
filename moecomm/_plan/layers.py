"""Counts a scenario's MoE layers: each on its own, or one that stands for them all."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from moecomm._model.layers import moe_layer
from moecomm._plan.clock import on_the_clock
from moecomm._plan.round import Round, count_round
from moecomm._plan.settings import PlanSettings
from moecomm._plan.step import LayerFigures, Step, layer_figures, step_of
from moecomm._plan.timed_limits import require_timeable
from moecomm._plan.topology import Topology
from moecomm._protocols.lookup import is_built_in
from moecomm._protocols.traffic import DirectTraffic
from moecomm._scenario.scenario import Scenario
from moecomm._workload.balancer import Placement


@dataclass(frozen=True, kw_only=True, eq=False)
class Layers:
    """Both lists have an entry for each MoE layer.

    Attributes:
        slowest: The scenario of the layer that takes longest.
        round: That layer's.
        fullest: The traffic of the layer that needs the largest buffer, which all layers share.
    """

    slowest: Scenario
    round: Round
    fullest: DirectTraffic
    figures: list[LayerFigures]
    placements: list[Placement | None]
    step: Step


def layers_to_count(scenario: Scenario, settings: PlanSettings) -> list[Scenario]:
    if not (settings.all_layers and scenario.differs_by_layer):
        return [scenario]
    return [replace(scenario, layer=number) for number in scenario.model.moe_layers]


def count_layers(
    scenario: Scenario,
    topology: Topology,
    settings: PlanSettings,
    advance: Callable[[], None],
    trace: Path | None,
) -> Layers:
    """Calls `advance` after each of `layers_to_count`. Only the slowest one's round is kept.

    Only that one gets a timeline, which is written to `trace`.
    """
    require_timeable(scenario, settings)
    model, is_split = scenario.model, scenario.micro_batches > 1
    figures, placements, whole_batch_us = [], [], 0.0
    slowest: tuple[float, Scenario, Round] | None = None
    traffics = []
    for each in layers_to_count(scenario, settings):
        number, round = moe_layer(model, each.layer), _round(each, topology, settings, trace)
        figures.append(layer_figures(number, round))
        placements.append(each.workload.placement)
        traffics.append(round.traffic)
        if is_split:
            whole = _round(replace(each, micro_batches=1), topology, settings, None)
            whole_batch_us += whole.time_us
        if not slowest or figures[-1].time_us > slowest[0]:
            slowest = figures[-1].time_us, each, round
        advance()
    assert slowest
    _, each, round = slowest
    if settings.timeline and not round.timeline:
        round = on_the_clock(round, each, topology, trace)
    if len(figures) == 1:
        figures = [replace(figures[0], layer=number) for number in model.moe_layers]
        placements, whole_batch_us = placements * len(figures), whole_batch_us * len(figures)
    step = step_of(
        figures, model.layers, settings.attention_us, whole_batch_us if is_split else None
    )
    fullest = max(
        [round.traffic, *traffics], key=lambda each: each.slots.per_rank * each.spec.max_tokens
    )
    return Layers(
        slowest=each,
        round=round,
        fullest=fullest,
        figures=figures,
        placements=placements,
        step=step,
    )


def _round(
    scenario: Scenario, topology: Topology, settings: PlanSettings, trace: Path | None
) -> Round:
    """No formula knows a user's protocol, so its figures come from the clock."""
    round = count_round(scenario, topology, settings)
    if is_built_in(scenario.protocol):
        return round
    return on_the_clock(round, scenario, topology, trace)
