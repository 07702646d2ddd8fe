"""What signals and barriers are made of."""

from collections.abc import Callable
from typing import Protocol

from ranks._backend import Array, Slots


class Atomics(Protocol):
    """Integers on every member of a team. No method lets another core run.

    Peers are the job's rank numbers, and values have the integers' dtype.
    """

    def send(self, peer: int, op: str, slots: Slots, values: Array) -> None:
        """Issues an "add" or a "set" of values that must not change."""

    def store(self, slots: Slots, values: Array) -> None:
        """Sets this rank's own slots, at once."""

    def fetch_add(self, peer: int, slots: Slots, values: Array) -> Array:
        """A repeated slot is served in order, here and in `compare_swap`."""

    def compare_swap(self, peer: int, slots: Slots, wanted: Array, values: Array) -> Array: ...

    def loader(self, peer: int, slots: Slots) -> Callable[[], Array]:
        """A function that loads slots atomically. Its next call may overwrite what it gave."""
