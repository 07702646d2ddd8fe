"""`idle`: a wait for a change in whatever the running thread has seen."""

from ranks._process.counters import AtomicCounters
from ranks._process.link import Link
from ranks._process.polled import PolledMemory
from ranks._process.sightings import Sighting
from ranks._process.stuck import Unmet, Wait


def idle(link: Link) -> None:
    if not (sightings := link.sightings.take()):
        link.poll()
        return
    watched = [(s.source.loader(s.peer, s.positions), s.held.tobytes()) for s in sightings]
    link.wait(
        lambda: any(load().tobytes() != bits for load, bits in watched),
        lambda: _describe(sightings),
    )


def _describe(sightings: list[Sighting]) -> Wait:
    slots: list[Unmet] = []
    window = None
    for source, peer, positions, held in sightings:
        if isinstance(source, AtomicCounters):
            slots += source.unchanged(peer, positions, held)
        elif isinstance(source, PolledMemory):
            window = window or source.name
    return Wait("idle", tuple(slots), window=window)
