"""A fair lock on each member's copy of a window: whoever drew the next ticket has the turn."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from ranks._backend import Array
from ranks._mpi.atomics import MpiAtomics
from ranks._mpi.group import Group
from ranks._mpi.link import MpiLink

_DRAWN, _SERVED = 0, 1


class TicketLock:
    """Creation is collective, and a barrier must follow it.

    A holder never waits for a program, gives way or stops, so every ticket is served soon.
    """

    def __init__(self, link: MpiLink, group: Group) -> None:
        self._link = link
        self._atomics = MpiAtomics.zeros(link, group, 2)
        self._drawn = self._atomics.loader(link.rank, np.array([_DRAWN]))
        self._served = self._atomics.loader(link.rank, np.array([_SERVED]))

    @contextlib.contextmanager
    def held(self, peer: int) -> Iterator[None]:
        """What the block stores must have landed by its end."""
        served = self._atomics.loader(peer, np.array([_SERVED]))
        ticket = self._atomics.fetch_add_one(peer, _DRAWN, 1)
        self._link.spin(lambda: bool(served()[0] == ticket))
        try:
            self._link.acquire()
            yield
        finally:
            self._link.acquire()
            self._atomics.fetch_add_one(peer, _SERVED, 1)

    def read(self, load: Callable[[], Array]) -> Array:
        """Loads from this rank's own copy while nobody stores to it.

        It draws a ticket only if it meets a writer, so a poller seldom holds one up.
        """
        served = self._served()[0]
        self._link.acquire()
        seen = load()
        self._link.acquire()
        if self._drawn()[0] == served:  # no ticket was open, and none has been drawn since
            return seen
        with self.held(self._link.rank):
            return load()
