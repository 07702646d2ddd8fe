"""What one thread has loaded atomically since its last `idle`.

Every program pays for this, so a load is only filed, and nothing is decoded until it must be.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ranks._backend import Array, Slots
from ranks._threads import Flag, Queue

_LOADS_BETWEEN_MERGES = 1024


class Watchable(Protocol):
    """A signal, or a window that can be polled."""

    def loader(self, peer: int, positions: Slots) -> Callable[[], Array]:
        """A function that loads these slots or elements atomically, and lets no other core run."""


class Sighting(NamedTuple):
    """Ascending positions in one rank's copy, and the raw bytes that each held."""

    source: Watchable
    peer: int
    positions: Slots
    held: Array


class Sightings:
    def __init__(self) -> None:
        self._loads: dict[tuple[Watchable, int, bytes], bytes] = {}
        self._most_loads = _LOADS_BETWEEN_MERGES
        self._saw_a_change = False
        # For each copy from a signal that is not yet complete: the queues and flags behind it.
        self._incomplete: set[frozenset[Queue | Flag]] = set()

    def copied(self, queue: Queue) -> None:
        """Such a copy lands at once here, but the program cannot know what it saw until later."""
        self._incomplete.add(frozenset([queue]))

    def passed_on(self, source: Queue | Flag, target: Queue | Flag | None) -> None:
        """What `source` covers, `target` covers too. None is the thread itself."""
        if self._incomplete:
            behind = {each for each in self._incomplete if source in each}
            self._incomplete -= behind
            if target is not None:
                self._incomplete |= {each | {target} for each in behind}

    def completed_all(self) -> None:
        self._incomplete.clear()

    def note(self, source: Watchable, peer: int, positions: Slots, held: Array) -> None:
        if self._saw_a_change:
            return
        bits = held.tobytes()
        if self._loads.setdefault((source, peer, positions.tobytes()), bits) != bits:
            self._saw_a_change = True
        elif len(self._loads) > self._most_loads:
            self._loads = {
                (each.source, each.peer, each.positions.tobytes()): each.held.tobytes()
                for each in self._merged()
            }
            self._most_loads = len(self._loads) + _LOADS_BETWEEN_MERGES

    def take(self) -> list[Sighting]:
        """What to watch for a change, which is nothing if there may be news. It starts anew."""
        sightings = self._merged()
        may_be_news = self._saw_a_change or self._incomplete
        self._saw_a_change, self._loads, self._incomplete = False, {}, set()
        return [] if may_be_news else sightings

    def _merged(self) -> list[Sighting]:
        """One for each copy. Two values of one position are a change, whatever it holds now."""
        by_copy: defaultdict[tuple[Watchable, int], list[tuple[bytes, bytes]]] = defaultdict(list)
        for (source, peer, where), bits in self._loads.items():
            by_copy[source, peer].append((where, bits))
        merged = []
        for (source, peer), loads in by_copy.items():
            positions = np.frombuffer(b"".join(where for where, _ in loads), np.intp)
            bits = b"".join(bits for _, bits in loads)
            held = np.frombuffer(bits, f"V{len(bits) // len(positions)}")
            distinct, firsts, repeats = np.unique(positions, return_index=True, return_inverse=True)
            self._saw_a_change |= held[firsts][repeats].tobytes() != bits
            merged.append(Sighting(source, peer, distinct, held[firsts]))
        return merged
