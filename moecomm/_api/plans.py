"""Plans scenarios one after the other, and writes the files that they ask for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from moecomm._api.files import Files
from moecomm._api.keywords import record_of
from moecomm._api.stages import Stage, blaming_the_input
from moecomm._errors import InputError, require_flag, require_path
from moecomm._io.atomic import replacing
from moecomm._io.reading import PathLike
from moecomm._plan.layers import count_layers, layers_to_count
from moecomm._plan.plan import MOST_RANKS, Plan, make_plan, require_plannable
from moecomm._plan.refused import Refused
from moecomm._plan.settings import PlanSettings
from moecomm._plan.topology import TOPOLOGIES
from moecomm._plan.topology_file import load_topology
from moecomm._protocols.lookup import protocol_class
from moecomm._report.plan_csv import as_csv
from moecomm._run.trace_file import trace_file
from moecomm._scenario.scenario import Scenario

_MOST_RANK_PAIRS = 1 << 25  # over all plans: 32 of 1,024 ranks


def for_a_plan(given: Mapping[str, Any]) -> tuple[dict[str, Any], PlanSettings]:
    """The keywords for its scenarios, each of which has one layer; and its own settings."""
    is_all = isinstance(given["layer"], str) and given["layer"] == "all"
    timeline = require_flag("--timeline", given["timeline"]) or given["trace"] is not None
    settings = record_of(PlanSettings, {**given, "all_layers": is_all, "timeline": timeline})
    return {**given, "layer": None if is_all else given["layer"]}, settings


def plan_all(
    scenarios: Sequence[Scenario],
    settings: PlanSettings,
    topology: PathLike,
    files: Files,
    stage: Stage,
    origin: list[str] | str,
) -> list[Plan | Refused]:
    """`origin` is the command or the call, for the report to show.

    A scenario that cannot work stops the others only if none of them works.
    """
    for scenario in scenarios:
        protocol_class(scenario.protocol)  # loads a user's file, or says what is wrong with it
    pairs = sum(each.ranks**2 for each in scenarios if each.ranks <= MOST_RANKS)
    if pairs > _MOST_RANK_PAIRS:
        raise InputError(
            f"these plans have {pairs:,} pairs of ranks in all, but the limit is "
            f"{_MOST_RANK_PAIRS:,}: compare fewer at a time"
        )
    if (source := require_path("--topology", topology)) is None:
        raise InputError(f"--topology is None, but it must be a path or {' or '.join(TOPOLOGIES)}")
    files.check(scenarios, ("--topology", None if source.lower() in TOPOLOGIES else source))
    links = load_topology(source)
    links = replace(links, ranks_per_node=scenarios[0].ranks_per_node or links.ranks_per_node)
    # Each point stands alone here, so the advice for one need not suit the others.
    scenarios = [each.variant(ranks_per_node=links.ranks_per_node, sweep=()) for each in scenarios]
    plans: list[Plan | Refused] = []
    placed, errors = [], []
    steps = len(scenarios) * len(layers_to_count(scenarios[0], settings))
    with stage("Planning", steps) as advance:
        for scenario in scenarios:
            try:
                require_plannable(scenario)
                with trace_file(files.trace) as trace, blaming_the_input():
                    layers = count_layers(scenario, links, settings, advance, trace)
                    plans.append(make_plan(layers, links, settings))
                placed.append((scenario, layers.placements))
            except InputError as error:
                errors.append(error)
                plans.append(Refused.of(scenario, error))
    if not placed:
        raise errors[0]
    files.write_placements(placed)
    if files.report is not None:
        from moecomm._report.html import write_report  # its libraries are slow to import

        write_report(files.report, plans, origin=origin)
    if files.csv is not None:
        with replacing(files.csv) as temporary:
            temporary.write_bytes(as_csv(plans))
    return plans
