"""The calls that order a program, as its runs have shown them, and which belong together."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from ranks._backend import Array
from ranks._mutation.report import OmissionKind


class Point(NamedTuple):
    """The calls of one kind at one source line.

    Attributes:
        pipes: The two ends of a flag, since one line may handle flags that are unrelated.
        in_barrier: A barrier is two points, a quiet and a sync.
    """

    file: str
    line: int
    kind: OmissionKind
    pipes: tuple[str, ...] = ()
    in_barrier: bool = False


Group = frozenset[Point]


class Census:
    """Gathered over many runs, since a line may be reached in only some schedules.

    Attributes:
        answers: What waits have returned, where the program used that.
        answer_used: The waits at which it did so.
    """

    def __init__(self) -> None:
        self.answers: dict[Hashable, Array] = {}
        self.answer_used: set[Point] = set()
        self._partners: defaultdict[Point, set[Point]] = defaultdict(set)

    def link(self, point: Point, partner: Point) -> None:
        """Neither can be deleted without the other. A point alone is its own partner."""
        self._partners[point].add(partner)
        self._partners[partner].add(point)

    def group_of(self, points: Iterable[Point]) -> Group:
        group = set(points)
        while more := {each for point in group for each in self._partners[point]} - group:
            group |= more
        return frozenset(group)

    def groups(self) -> list[Group]:
        """In the order of their first lines."""
        return sorted({self.group_of([point]) for point in list(self._partners)}, key=sorted)
