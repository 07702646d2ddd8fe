"""Counts a scenario's MoE layers: each on its own, or one that stands for them all."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from moecomm._model.layers import moe_layer
from moecomm._plan.round import Round, count_round
from moecomm._plan.settings import PlanSettings
from moecomm._plan.step import LayerFigures, Step, layer_figures, step_of
from moecomm._plan.topology import Topology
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
    scenario: Scenario, topology: Topology, settings: PlanSettings, advance: Callable[[], None]
) -> Layers:
    """Calls `advance` after each of `layers_to_count`. Only the slowest one's round is kept."""
    model, is_split = scenario.model, scenario.micro_batches > 1
    figures, placements, whole_batch_us = [], [], 0.0
    slowest: tuple[float, Scenario, Round] | None = None
    traffics = []
    for each in layers_to_count(scenario, settings):
        number, round = moe_layer(model, each.layer), count_round(each, topology, settings)
        figures.append(layer_figures(number, round))
        placements.append(each.workload.placement)
        traffics.append(round.traffic)
        if is_split:
            whole = count_round(replace(each, micro_batches=1), topology, settings)
            whole_batch_us += whole.time_us
        if not slowest or figures[-1].time_us > slowest[0]:
            slowest = figures[-1].time_us, each, round
        advance()
    assert slowest
    if len(figures) == 1:
        figures = [replace(figures[0], layer=number) for number in model.moe_layers]
        placements, whole_batch_us = placements * len(figures), whole_batch_us * len(figures)
    step = step_of(
        figures, model.layers, settings.attention_us, whole_batch_us if is_split else None
    )
    fullest = max(
        [slowest[2].traffic, *traffics], key=lambda each: each.slots.per_rank * each.spec.max_tokens
    )
    return Layers(
        slowest=slowest[1],
        round=slowest[2],
        fullest=fullest,
        figures=figures,
        placements=placements,
        step=step,
    )
