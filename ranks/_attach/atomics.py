"""Integers on every member of a team: one mapped array, touched only under the job's lock."""

from collections.abc import Callable, Sequence

import numpy as np

from ranks._attach.link import FileLink
from ranks._backend import Array, Slots


class LockedAtomics:
    def __init__(self, link: FileLink, members: Sequence[int], copies: Array) -> None:
        """`copies` has a row for each of the members, in their order."""
        self._link = link
        self._copies = dict(zip(members, copies, strict=True))

    def send(self, peer: int, op: str, slots: Slots, values: Array) -> None:
        self._link.complete()
        with self._link.lock:
            self._link.roster.count_update()  # first, so that a kill cannot hide the change
            if op == "set":
                self._copies[peer][slots] = values
            else:
                np.add.at(self._copies[peer], slots, values)

    def store(self, slots: Slots, values: Array) -> None:
        self.send(self._link.rank, "set", slots, values)

    def fetch_add(self, peer: int, slots: Slots, values: Array) -> Array:
        return self._in_turn(peer, slots, lambda i, held: held + values[i])

    def compare_swap(self, peer: int, slots: Slots, wanted: Array, values: Array) -> Array:
        return self._in_turn(
            peer, slots, lambda i, held: np.where(held == wanted[i], values[i], held)
        )

    def loader(self, peer: int, slots: Slots) -> Callable[[], Array]:
        copy, lock = self._copies[peer], self._link.lock

        def load() -> Array:
            with lock:
                held: Array = copy[slots]
            return held

        return load

    def _in_turn(self, peer: int, slots: Slots, change: Callable[[int, Array], Array]) -> Array:
        """Changes one slot after another, and gives what each held. A mere load is no update."""
        copy = self._copies[peer]
        old = np.empty(len(slots), copy.dtype)
        with self._link.lock:
            for i, slot in enumerate(slots.tolist()):
                old[i] = copy[slot]
                (new,) = change(i, old[i : i + 1])  # as arrays, which wrap without a warning
                if new != old[i]:
                    self._link.roster.count_update()
                    copy[slot] = new
        return old
