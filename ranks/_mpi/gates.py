"""Barriers made of atomics. Unlike `Ibarrier`'s messages, their updates can be flushed."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from ranks._mpi.atomics import Atomics
from ranks._mpi.link import Link
from ranks._mpi.stuck import Wait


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


class MeetingPoint:
    """For ranks who may each expect other company: a slot for each pair says which.

    Those who have met must enter a blocking collective together. So none can overwrite its slot
    before the others have seen it.
    """

    def __init__(self, link: Link, atomics: Atomics, first_slot: int) -> None:
        self._link = link
        self._atomics = atomics
        self._first_slot = first_slot
        self._meetings: dict[tuple[int, ...], int] = {}

    def meet(self, members: Sequence[int], describe: Callable[[], Wait]) -> None:
        """Blocks until all these ranks are here for the same ranks, in whatever order."""
        company = tuple(sorted(members))
        number = self._meetings[company] = self._meetings.get(company, 0) + 1
        digest = hashlib.blake2b(repr((company, number)).encode(), digest_size=8).digest()
        password = np.frombuffer(digest, np.int64)
        own_slot = np.array([self._first_slot + self._link.rank])
        for peer in company:
            self._atomics.send(peer, "set", own_slot, password)
        load = self._atomics.loader(self._link.rank, self._first_slot + np.array(company))
        self._link.wait(lambda: bool((load() == password).all()), describe, may_leave=False)
