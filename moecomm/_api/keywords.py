"""Sorts a call's keywords, or a command's flags, into the records that check them."""

from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

from moecomm._scenario.scenario import Scenario

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Record = TypeVar("Record", bound="DataclassInstance")


def record_of(kind: type[Record], given: Mapping[str, Any]) -> Record:
    """The record takes the keywords that have the names of its fields."""
    return kind(**{field.name: given[field.name] for field in fields(kind) if field.name in given})


def scenario_of(given: Mapping[str, Any]) -> Scenario:
    return record_of(Scenario, {**given, "source": given["model"]})
