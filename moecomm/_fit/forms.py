"""Which parameters are fitted. No form has more than five."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from moecomm._arrays import Array
from moecomm._fit.model import Work
from moecomm._plan.topology import Topology

Form = tuple[str, ...]

SHARED_FIXED = "fixed_us"  # one parameter, which is written as both of these
BOTH_FIXED = ("dispatch_fixed_us", "combine_fixed_us")
WITHIN, BETWEEN = "within_node_gb_per_s", "between_nodes_gb_per_s"
_FEWEST_ROWS_TO_CHOOSE = 12
# Sizes that differ by less would fit their term to noise.
_LEAST_SPREAD = 1.5


def plain_form(work: Work) -> Form:
    both_phases = work.is_dispatch.any() and not work.is_dispatch.all()
    fixed = BOTH_FIXED if both_phases else (SHARED_FIXED,)
    if work.nodes.max() > 1:
        return (*fixed, WITHIN, BETWEEN, "between_nodes_latency_us")
    return (*fixed, WITHIN, "row_us", *(["peer_us"] if np.ptp(work.ranks) else []))


def other_forms(work: Work) -> Iterator[Form]:
    """The forms that the rows have enough variety to tell from the plain one."""
    if len(work.ranks) < _FEWEST_ROWS_TO_CHOOSE or work.nodes.max() > 1:
        return
    dispatch, combine = work.only(work.is_dispatch), work.only(~work.is_dispatch)
    if _varies(dispatch.slots) and _varies(combine.slots):
        yield SHARED_FIXED, WITHIN, "row_us", "dispatch_expert_us", "combine_expert_us"
    if len(dispatch.ranks) and _varies(combine.row_bytes):
        yield *BOTH_FIXED, WITHIN, "row_us", "combine_us_per_row_kb"


def tells_a_mesh(work: Work) -> bool:
    """Whether nodes of several sizes show how the rate grows with the ranks that take part."""
    within, on_mesh = work.within.sum(axis=1), work.on_mesh.sum(axis=1)
    shares = within[within > 0] / on_mesh[within > 0]
    return len(within) >= _FEWEST_ROWS_TO_CHOOSE and _varies(shares)


def with_values(topology: Topology, parameters: Mapping[str, float]) -> Topology:
    values: dict[str, Any] = dict(parameters)
    if SHARED_FIXED in values:
        values |= dict.fromkeys(BOTH_FIXED, values.pop(SHARED_FIXED))
    return replace(topology, **values)


def _varies(sizes: Array) -> bool:
    return len(sizes) > 0 and bool(sizes.max() >= _LEAST_SPREAD * sizes.min())
