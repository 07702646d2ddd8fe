"""What one thread has loaded atomically since its last `idle`.

Every program pays for this, so a load is only filed, and nothing is decoded until it must be.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ranks._backend import Array, Slots
from ranks._threads import Flag, Queue

# A program that never idles files loads for ever, so they are merged whenever they take this much.
_MOST_FILED_BYTES = 1 << 15
_BYTES_TO_FILE_A_LOAD = 128  # beside its positions and values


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
        self._filed: dict[tuple[Watchable, int, bytes], bytes] = {}
        self._filed_bytes = 0
        self._merged: dict[tuple[Watchable, int], Sighting] = {}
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
        where, bits = positions.tobytes(), held.tobytes()
        if (earlier := self._filed.get((source, peer, where))) is not None:
            self._saw_a_change = earlier != bits
            return
        if self._filed_bytes > _MOST_FILED_BYTES:
            self._merge_filed()
        self._filed[source, peer, where] = bits
        self._filed_bytes += len(where) + len(bits) + _BYTES_TO_FILE_A_LOAD

    def take(self) -> list[Sighting]:
        """What to watch for a change, which is nothing if there may be news. It starts anew."""
        self._merge_filed()
        sightings = [] if self._saw_a_change or self._incomplete else list(self._merged.values())
        self._saw_a_change, self._merged, self._incomplete = False, {}, set()
        return sightings

    def _merge_filed(self) -> None:
        by_copy: defaultdict[tuple[Watchable, int], list[tuple[bytes, bytes]]] = defaultdict(list)
        for (source, peer, where), bits in self._filed.items():
            by_copy[source, peer].append((where, bits))
        self._filed, self._filed_bytes = {}, 0
        for (source, peer), loads in by_copy.items():
            positions = np.frombuffer(b"".join(where for where, _ in loads), np.intp)
            bits = b"".join(bits for _, bits in loads)
            held = np.frombuffer(bits, f"V{len(bits) // len(positions)}")
            self._merge(source, peer, positions, held)

    def _merge(self, source: Watchable, peer: int, positions: Slots, held: Array) -> None:
        """Keeps one value for each position. Two are a change, whatever it holds now."""
        known = self._merged.get((source, peer))
        if known is None:
            known = Sighting(source, peer, positions[:1], held[:1])
        places = known.positions.searchsorted(positions)
        if not np.array_equal(known.positions.take(places, mode="clip"), positions):
            distinct, firsts = np.unique(np.append(known.positions, positions), return_index=True)
            known = Sighting(source, peer, distinct, np.append(known.held, held)[firsts])
            places = distinct.searchsorted(positions)
        self._merged[source, peer] = known
        self._saw_a_change |= known.held[places].tobytes() != held.tobytes()
