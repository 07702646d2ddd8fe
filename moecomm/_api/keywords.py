"""Sorts a call's keywords, or a command's flags, into the records that check them."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar

from moecomm._api.files import Files
from moecomm._errors import require_flag
from moecomm._plan.settings import PlanSettings
from moecomm._run.prepare import RunSettings
from moecomm._scenario.scenario import Scenario

Record = TypeVar("Record", Scenario, RunSettings, PlanSettings, Files)


def scenario_of(given: Mapping[str, Any]) -> Scenario:
    return _record(Scenario, {**given, "source": given["model"]})


def settings_of(given: Mapping[str, Any]) -> RunSettings:
    return _record(RunSettings, given)


def for_a_plan(given: Mapping[str, Any]) -> tuple[dict[str, Any], PlanSettings]:
    """What is left for its scenarios, each of which has one layer; and its own settings."""
    is_all = isinstance(given["layer"], str) and given["layer"] == "all"
    timeline = require_flag("--timeline", given["timeline"]) or given["trace"] is not None
    settings = _record(PlanSettings, {**given, "all_layers": is_all, "timeline": timeline})
    return {**given, "layer": None if is_all else given["layer"]}, settings


def files_of(given: Mapping[str, Any]) -> Files:
    return _record(Files, given)


def _record(kind: type[Record], given: Mapping[str, Any]) -> Record:
    return kind(**{field.name: given[field.name] for field in fields(kind) if field.name in given})
