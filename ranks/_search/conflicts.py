"""Which steps conflict: they touch one location, and their order can change what happens."""

from collections import defaultdict
from collections.abc import Collection, Hashable
from typing import Literal, NamedTuple

from ranks._region import Region
from ranks._sim.effects import exact_result, fetch
from ranks._sim.operation import Buffer, Operation

Steps = int  # a set of steps, as a bit for each position in the run
Use = Literal["load", "add", "subtract", "store"]


class Touch(NamedTuple):
    """How a step uses a slot, a buffer or a launch. No `region` means all of it."""

    place: Hashable
    use: Use
    region: Region | None = None


def touches(operation: Operation) -> list[Touch]:
    """What a step touches, if it has just happened or is about to."""
    does = operation.does
    touched = [Touch(location, "load") for location, _ in operation.awaited_news]
    if does.on == "window":
        touched.append(
            Touch(operation.buffer, "store" if does.writes else "load", operation.region)
        )
    elif does.writes:
        touched += _of_an_update(operation)
    elif does.on == "signal":
        touched += [Touch(slot, "load") for slot in operation.locations]
    else:
        touched += [Touch(location, "load", region) for location, region in operation.watched]
    if sources := operation.sources:
        touched += [Touch(buffer, "load", region) for buffer, region in sources.parts]
        touched += [Touch(slot, "load") for slot in sources.slots]
    if operation.launch and not does.lands_later:  # an abort ends the other cores where they stand
        touched.append(Touch(operation.launch, "store" if operation.verb == "abort" else "load"))
    return touched


def _of_an_update(update: Operation) -> list[Touch]:
    has_happened = update.time >= 0
    if update.sources and not has_happened:
        fetch(update)
    if update.does.writes == "add" and not update.does.reads:
        # Adds of opposite sign are kept apart, because their order decides an overflow.
        return (
            [Touch(update.slot, "add" if update.value > 0 else "subtract")] if update.value else []
        )
    held = update.before if has_happened else update.slot.value
    return [Touch(update.slot, "load" if exact_result(update, held) is None else "store")]


def conflict(first: Operation, second: Operation) -> bool:
    if "timeout" in (first.verb, second.verb):  # it fires only when all else has happened
        return True
    theirs = touches(second)
    return any(
        one.place is other.place and _clash(one.use, other.use) and _meet(one.region, other.region)
        for one in touches(first)
        for other in theirs
    )


def _clash(first: Use, second: Use) -> bool:
    return first != second or first == "store"


def _meet(left: Region | None, right: Region | None) -> bool:
    if left is None or right is None:
        return True
    masks = zip(left.column_masks(), right.column_masks(), strict=True)
    if not all(a & b for a, b in masks):
        return False
    return not set(left.row_numbers().tolist()).isdisjoint(right.row_numbers().tolist())


class _Axis:
    """The steps that touch each position along one axis of a window."""

    def __init__(self, extent: int) -> None:
        self._extent = extent
        self._all: Steps = 0
        self._whole: Steps = 0  # those that touch every position
        self._at: defaultdict[int, Steps] = defaultdict(int)

    def add(self, positions: Collection[int], step: Steps) -> None:
        self._all |= step
        if len(positions) == self._extent:
            self._whole |= step
        else:
            for position in positions:
                self._at[position] |= step

    def touching(self, positions: Collection[int]) -> Steps:
        if len(positions) == self._extent:
            return self._all
        steps = self._whole
        for position in positions:
            steps |= self._at.get(position, 0)
        return steps


class Users:
    """The steps that have used one location, indexed so that finding a conflict scans none."""

    def __init__(self, place: Hashable) -> None:
        self._shape = place.shape if isinstance(place, Buffer) else ()
        # Apart for each use, since a copy may read one part of a window and write another.
        self._steps: defaultdict[Use, Steps] = defaultdict(int)
        self._axes: dict[Use, list[_Axis]] = {}

    def add(self, touch: Touch, step: Steps) -> None:
        self._steps[touch.use] |= step
        if self._shape:
            if touch.use not in self._axes:
                self._axes[touch.use] = [_Axis(extent) for extent in self._shape]
            for axis, positions in zip(self._axes[touch.use], self._positions(touch), strict=True):
                axis.add(positions, step)

    def in_conflict_with(self, touch: Touch) -> Steps:
        found, touched = 0, self._positions(touch)
        for use, steps in self._steps.items():
            if _clash(touch.use, use):
                for axis, positions in enumerate(touched):
                    steps &= self._axes[use][axis].touching(positions)
                found |= steps
        return found

    def _positions(self, touch: Touch) -> list[Collection[int]]:
        if not self._shape:
            return []
        if touch.region is None:
            return [range(extent) for extent in self._shape]
        return [
            range(part.start, part.stop, part.step)
            if isinstance(part, slice)
            else set(part.tolist())
            for part in touch.region.key
        ]
