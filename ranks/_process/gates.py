"""Barriers made of atomics. Unlike `Ibarrier`'s messages, their updates can be flushed."""

from collections.abc import Callable, Sequence

import numpy as np

from ranks._backend import Team
from ranks._misuse import syncs_overlap
from ranks._process.atomics import Atomics
from ranks._process.link import Link
from ranks._process.stuck import Wait
from ranks._threads import Thread


class Gate:
    """For members who know each other: one counter on each."""

    def __init__(self, link: Link, atomics: Atomics, slot: int, members: Sequence[int]) -> None:
        self._link = link
        self._atomics = atomics
        self._members = members
        self._slot, self._one = np.array([slot], np.intp), np.ones(1, np.int64)
        self._load = atomics.loader(link.rank, self._slot)
        self._expected = 0
        self._is_through = True

    def go_through(self, describe: Callable[[], Wait], *, may_leave: bool = True) -> None:
        """Blocks until all members have arrived."""
        if not self._is_through:
            # An abandoned core has arrived, and a second arrival would count for another member.
            self._link.wait(self._all_arrived, describe)
        self._link.require_running()
        self._is_through = False
        self._expected += len(self._members)
        for peer in self._members:
            self._atomics.send(peer, "add", self._slot, self._one)
        self._is_through = self._link.wait(self._all_arrived, describe, may_leave=may_leave)

    def _all_arrived(self) -> bool:
        return bool(self._load()[0] >= self._expected)


class SyncGate(Gate):
    """A team's `sync`, which only one of a rank's threads may be in at a time."""

    _inside: Thread | None = None

    def sync(self, team: Team, thread: Thread) -> None:
        if self._inside:
            raise syncs_overlap(self._link.rank, self._inside.core, thread.core)
        self._inside = thread
        try:
            self.go_through(lambda: waiting_in("sync", team))
        finally:
            self._inside = None


def waiting_in(verb: str, team: Team) -> Wait:
    return Wait(verb, team=team.members if team.number else None)
