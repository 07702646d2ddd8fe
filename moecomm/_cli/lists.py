"""The flags that take lists."""

from argparse import Namespace
from itertools import product

from moecomm._api.keywords import scenario_of
from moecomm._scenario.scenario import Scenario


def scenarios(options: Namespace, sizes: list[int]) -> list[Scenario]:
    """One for each number of ranks, protocol and format."""
    points = [
        {"ranks": size, "protocol": protocol, "quant": quant}
        for size, protocol, quant in product(sizes, options.protocol, options.quant)
    ]
    first = scenario_of(vars(options) | points[0] | {"sweep": tuple(sizes)})
    return [first.variant(**point) for point in points]
