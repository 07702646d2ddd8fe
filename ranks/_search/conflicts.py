"""Which steps conflict: they touch one location, and their order can change what happens."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Literal

import numpy as np

from ranks._sim.effects import exact_result
from ranks._sim.operation import Buffer, Location, Operation

Steps = int  # a set of steps, as a bit for each position in the run
Use = Literal["load", "add", "subtract", "store"]


def uses(operation: Operation) -> dict[Location, Use]:
    """How a step touches each location, if it has just happened or is about to."""
    touched: dict[Location, Use] = {location: "load" for location, _ in operation.awaited_news}
    does = operation.does
    if does.on == "window" and does.writes:
        touched[operation.buffer] = "store"
    elif does.writes == "add" and not does.reads:
        # Adds of opposite sign are kept apart, because their order decides an overflow.
        if operation.value:
            touched[operation.slot] = "add" if operation.value > 0 else "subtract"
    elif does.writes:
        held = operation.before if operation.time >= 0 else operation.slot.value
        touched[operation.slot] = "load" if exact_result(operation, held) is None else "store"
    else:
        touched |= dict.fromkeys(operation.locations, "load")
    return touched


def conflict(first: Operation, second: Operation) -> bool:
    ours, theirs = uses(first), uses(second)
    return any(
        _clash(ours[location], theirs[location]) and _meet(first, second, location)
        for location in ours.keys() & theirs.keys()
    )


def _clash(first: Use, second: Use) -> bool:
    return first != second or first == "store"


def _meet(first: Operation, second: Operation, location: Location) -> bool:
    if not isinstance(location, Buffer) or first.awaited_news or second.awaited_news:
        return True
    left, right = first.region, second.region
    masks = zip(left.column_masks(), right.column_masks(), strict=True)
    return all(a & b for a, b in masks) and bool(
        np.isin(left.row_numbers(), right.row_numbers()).any()
    )


class _Axis:
    """The steps that touch each position along one axis of a window."""

    def __init__(self, extent: int) -> None:
        self._extent = extent
        self._all: Steps = 0
        self._whole: Steps = 0  # those that touch every position
        self._at: defaultdict[int, Steps] = defaultdict(int)

    def add(self, positions: Sequence[int], step: Steps) -> None:
        self._all |= step
        if len(positions) == self._extent:
            self._whole |= step
        else:
            for position in positions:
                self._at[position] |= step

    def touching(self, positions: Sequence[int]) -> Steps:
        if len(positions) == self._extent:
            return self._all
        return reduce(or_, (self._at.get(position, 0) for position in positions), self._whole)


class Users:
    """The steps that have used one location, indexed so that finding a conflict scans none."""

    def __init__(self, location: Location) -> None:
        self._by_use: defaultdict[Use, Steps] = defaultdict(int)
        self._shape = location.request.shape if isinstance(location, Buffer) else ()
        self._axes = [_Axis(extent) for extent in self._shape]

    def add(self, operation: Operation, use: Use, step: Steps) -> None:
        self._by_use[use] |= step
        for axis, positions in zip(self._axes, self._positions(operation), strict=True):
            axis.add(positions, step)

    def in_conflict_with(self, operation: Operation, use: Use) -> Steps:
        steps = reduce(or_, (s for other, s in self._by_use.items() if _clash(use, other)), 0)
        if steps:
            for axis, positions in zip(self._axes, self._positions(operation), strict=True):
                steps &= axis.touching(positions)
        return steps

    def _positions(self, operation: Operation) -> list[Sequence[int]]:
        if not self._shape or operation.awaited_news:  # any write to a window is news
            return [range(extent) for extent in self._shape]
        return [
            range(part.start, part.stop, part.step)
            if isinstance(part, slice)
            else np.unique(part).tolist()
            for part in operation.region.key
        ]
