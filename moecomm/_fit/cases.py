"""One row of a timing table."""

from typing import NamedTuple


class Case(NamedTuple):
    """One phase of an exchange in which every rank has `tokens` that choose experts at random."""

    phase: str
    ranks: int
    ranks_per_node: int
    tokens: int
    hidden: int
    experts: int
    top_k: int
    groups: int
    top_groups: int
    once_per: str
    row_bytes: int

    @property
    def nodes(self) -> int:
        return -(-self.ranks // self.ranks_per_node)

    @property
    def experts_a_rank(self) -> int:
        """Rounded down. Where ranks outnumber the experts, each holds one copy."""
        return max(self.experts // self.ranks, 1)


class Timing(NamedTuple):
    """`time_us` is NaN in a table whose times are yet to be predicted."""

    series: str
    case: Case
    time_us: float
