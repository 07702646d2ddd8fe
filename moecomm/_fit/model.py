"""The link model of `_plan.timing`, for many cases at once and on their expected traffic."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from moecomm._arrays import Array
from moecomm._fit.cases import Case
from moecomm._fit.expected import expected_rows
from moecomm._plan.timing import BYTES_PER_US_AT_1_GB_PER_S, fixed_us
from moecomm._plan.topology import Topology


@dataclass(frozen=True, eq=False)
class Work:
    """All that the model knows of some cases. Each array has a row for each case.

    Attributes:
        within, on_mesh, between: [cases, 2], the bytes on the busiest link of each hop.
        rows: Those on the busiest rank.
    """

    is_dispatch: Array
    ranks: Array
    nodes: Array
    slots: Array
    row_bytes: Array
    rows: Array
    within: Array
    on_mesh: Array
    between: Array

    @classmethod
    def of(cls, cases: Sequence[Case]) -> Self:
        expected = [expected_rows(case) for case in cases]
        row_bytes = np.array([case.row_bytes for case in cases])
        hops = np.array([(each.first, each.second) for each in expected]).reshape(-1, 2, 3)
        within, on_mesh, between = np.moveaxis(hops * row_bytes[:, None, None], 2, 0)
        return cls(
            is_dispatch=np.array([case.phase == "dispatch" for case in cases], bool),
            ranks=np.array([case.ranks for case in cases]),
            nodes=np.array([case.nodes for case in cases]),
            slots=np.array([case.ranks * case.experts_a_rank for case in cases]),
            row_bytes=row_bytes,
            rows=np.array([each.rows for each in expected]),
            within=within,
            on_mesh=on_mesh,
            between=between,
        )

    def only(self, chosen: Array) -> Self:
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def times_us(self, topology: Topology) -> Array:
        sizes = self.ranks, self.slots, self.row_bytes
        fixed = np.where(
            self.is_dispatch,
            fixed_us("dispatch", topology, *sizes),
            fixed_us("combine", topology, *sizes),
        )
        at_home = np.where(self.ranks > 1, topology.within_node_latency_us, 0)
        latency = np.where(self.nodes > 1, topology.between_nodes_latency_us, at_home)
        hops = np.maximum(
            (self.on_mesh if topology.mesh else self.within) / topology.within_node_gb_per_s,
            self.between / topology.between_nodes_gb_per_s,
        )
        on_links = hops.sum(axis=1) / BYTES_PER_US_AT_1_GB_PER_S
        return np.asarray(fixed + latency + on_links + topology.row_us * self.rows)
