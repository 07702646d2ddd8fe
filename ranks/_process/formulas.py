"""Reads the sources of a copy. It lands within its call here, which the model allows."""

from typing import Protocol, cast

import numpy as np

from ranks._backend import Area, Array, Cells, Formula
from ranks._process.link import Link
from ranks._process.sightings import Watchable
from ranks._region import Region
from ranks._threads import Queue


class _Readable(Protocol):
    def snapshot(self, peer: int, region: Region) -> Array:
        """A copy of the region, in the shape `region.block`. No other core runs meanwhile."""


def evaluate_for_copy(link: Link, formula: Formula, queue: Queue) -> Array:
    """A copy from a signal or from another rank may be the load of a polling loop."""
    if any(isinstance(each, Cells) or each.peer != link.rank for each in formula.sources):
        link.poll()
    return evaluate(link, formula, queue)


def evaluate(link: Link, formula: Formula, queue: Queue) -> Array:
    """No other core runs meanwhile, so none can abandon an operation that is half done."""
    link.require_running()
    if signals := [each for each in formula.sources if isinstance(each, Cells)]:
        link.sightings.copied(queue)
    counts = iter(_load_together(link, signals))
    return formula.evaluate(
        [_fetch(each) if isinstance(each, Area) else next(counts) for each in formula.sources]
    )


def _fetch(area: Area) -> Array:
    block = cast(_Readable, area.memory).snapshot(area.peer, area.region)
    return block.reshape(area.region.shape)


def _load_together(link: Link, sources: list[Cells]) -> list[Array]:
    """What all these slots held at one moment: the rest did not change while one was loaded."""
    if not sources:
        return []
    signals = [cast(Watchable, each.counters) for each in sources]
    loads = [s.loader(each.peer, each.slots) for s, each in zip(signals, sources, strict=True)]
    slowest = max(range(len(sources)), key=lambda i: sources[i].peer != link.rank)
    rest = [i for i in range(len(sources)) if i != slowest]
    while True:
        seen = {i: loads[i]().copy() for i in (*rest, slowest)}
        if all(np.array_equal(loads[i](), seen[i]) for i in rest):
            break
        link.heed_alarm()
    link.acquire()
    for i, each in enumerate(sources):
        link.sightings.note(signals[i], each.peer, each.slots, seen[i])
    return [seen[i].reshape(each.shape) for i, each in enumerate(sources)]
