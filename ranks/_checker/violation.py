"""A broken rule, before it is put into words."""

from typing import NamedTuple

from ranks._checker.causes import Cause
from ranks._findings import Kind
from ranks._sim.operation import Location, Operation


class Violation(NamedTuple):
    """`location` is None for a flag. `rows` are those of a read that nothing has written."""

    kind: Kind
    location: Location | None
    operations: tuple[Operation, ...]
    time: int
    cause: Cause | None = None
    rows: tuple[int, ...] = ()

    @property
    def depth_of_cause(self) -> int:
        return self.cause.depth_of_cause if self.cause else 0
