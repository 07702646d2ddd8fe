"""What the soak runs, where, and for how many rounds."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from scripts.soak.cores import Launches
from scripts.soak.exchanges import Exchanges
from scripts.soak.matmuls import AllGathers, ReduceScatters

_WIDE = {"hidden": 2048, "top_k": 8, "routings": 2}
_WORKS = {
    "counter": partial(Exchanges, protocol="counter"),
    "flags": partial(Exchanges, protocol="flags"),
    "dedup": partial(Exchanges, protocol="dedup"),
    "hierarchical": partial(Exchanges, protocol="hierarchical"),
    # A row of two blocks, so that it can half arrive.
    "payload": partial(Exchanges, protocol="payload", hidden=256, top_k=2),
    "counter-wide": partial(Exchanges, protocol="counter", **_WIDE),
    "payload-wide": partial(Exchanges, protocol="payload", **_WIDE),
    "all-gather": AllGathers,
    "reduce-scatter": ReduceScatters,
    "cores": Launches,
}

# The ranks on each node, and for each of these the thousands of rounds. Cheap cases get the most.
_LAYOUTS = ((2,), (1, 1), (4,), (2, 2))
_THOUSANDS = {
    "counter": (250, 50, 5, 4),
    "flags": (200, 40, 5, 4),
    "dedup": (120, 20, 4, 3),
    "hierarchical": (50, 15, 3, 4),
    "payload": (60, 10, 3, 2),
    "counter-wide": (2, 2, 0, 0),
    "payload-wide": (2, 0, 0, 0),
    "all-gather": (20, 5, 2, 2),
    "reduce-scatter": (20, 5, 2, 2),
    "cores": (69, 10, 3, 2),
}


class Case(NamedTuple):
    name: str
    work: Callable
    layout: tuple[int, ...]
    rounds: int


CASES = [
    Case(f"{name}/{'+'.join(map(str, layout))}", _WORKS[name], layout, 1000 * thousands[column])
    for column, layout in enumerate(_LAYOUTS)
    for name, thousands in _THOUSANDS.items()
    if thousands[column]
]
