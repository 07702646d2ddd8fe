"""What a rank remembers of its signal calls, in case a deadlock needs explaining."""

import time
from collections import deque
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from ranks._backend import Array, Slots, Team
from ranks._sim.verbs import MEANINGS, Verb
from ranks._site import Site, caller

_REMEMBERED_CALLS = 512
_NO_SITE = Site("", 0)


class SignalName(NamedTuple):
    """Each team has its own names."""

    team: Team
    name: str


class Address(NamedTuple):
    signal: SignalName
    rank: int
    slot: int


class Entry(NamedTuple):
    """An update of one slot, or the end of a wait on it."""

    time: float
    address: Address
    rank: int
    verb: Verb
    value: int  # what was stored, or else by how much the slot changed
    site: Site

    @property
    def stores(self) -> bool:
        return MEANINGS[self.verb].writes == "store"


class Recollection(NamedTuple):
    """One rank's entries. It remembers every call on a signal since `horizons[signal]`.

    Attributes:
        sent_to: The (signal, peer) of each update that it remembers.
    """

    entries: list[Entry]
    horizons: dict[SignalName, float]
    sent_to: set[tuple[SignalName, int]]


class Journal:
    """The latest calls on one signal, kept raw: nothing is decoded unless ranks get stuck."""

    def __init__(self, signal: SignalName, rank: int, phase: Callable[[], str]) -> None:
        self.signal = signal
        self._rank = rank
        self._phase = phase
        self._calls: deque[tuple[float, Verb, int, bytes, Array | None, Site]] = deque(
            maxlen=_REMEMBERED_CALLS
        )

    def note(self, verb: Verb, peer: int, slots: Slots, values: Array) -> None:
        """`values` is kept, so it must not be the caller's own array."""
        site = caller(self._phase(), ours=3)  # this, a backend's method, and the public one
        self._calls.append((time.perf_counter(), verb, peer, slots.tobytes(), values, site))

    def note_wait(self, slots: Slots) -> None:
        """A wait has returned, so the updates so far have been seen."""
        self._calls.append(
            (time.perf_counter(), "wait", self._rank, slots.tobytes(), None, _NO_SITE)
        )

    def export(self) -> list[Any]:
        """The calls as plain data, for `restored` in another process."""
        return [
            (when, verb, peer, slots.hex(), None if values is None else values.tolist(), site[:3])
            for when, verb, peer, slots, values, site in self._calls
        ]

    @classmethod
    def restored(cls, signal: SignalName, rank: int, calls: list[Any]) -> "Journal":
        journal = cls(signal, rank, lambda: "")
        for when, verb, peer, slots, values, site in calls:
            exact = None if values is None else np.array(values, object)
            journal._calls.append((when, verb, peer, bytes.fromhex(slots), exact, Site(*site)))
        return journal

    def recall(self, addresses: Collection[Address], offset: float, into: Recollection) -> None:
        """Adds the entries about some slots, with `offset` added to their times."""
        if len(self._calls) == _REMEMBERED_CALLS:
            into.horizons[self.signal] = self._calls[0][0] + offset
        for when, verb, peer, slots, values, site in self._calls:
            if values is not None:
                into.sent_to.add((self.signal, peer))
            for position, slot in enumerate(np.frombuffer(slots, np.intp).tolist()):
                value = 0 if values is None else int(values[position])
                address = Address(self.signal, peer, slot)
                is_a_load = MEANINGS[verb].writes == "add" and not value
                if address in addresses and not is_a_load:
                    into.entries.append(
                        Entry(when + offset, address, self._rank, verb, value, site)
                    )
