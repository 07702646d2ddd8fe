"""The flags that take lists."""

from collections.abc import Mapping
from itertools import product
from typing import Any

from moecomm._api.keywords import scenario_of
from moecomm._scenario.scenario import Scenario


def scenarios(options: Mapping[str, Any]) -> list[Scenario]:
    """One for each choice from the lists. Those that share their routing come in a row."""
    names = ("ranks", "tokens", "spare", "protocol", "quant")
    lists = {name: options[name] for name in names if isinstance(options[name], list)}
    points = [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
    first = scenario_of({**options, **points[0], "sweep": tuple(options["ranks"])})
    return [first.variant(**point) for point in points]
