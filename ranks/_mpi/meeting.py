"""Where the members of a new team find each other."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from ranks._process.atomics import Atomics
from ranks._process.link import Link
from ranks._process.stuck import Wait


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
        meeting_id = np.frombuffer(digest, np.int64)
        own_slot = np.array([self._first_slot + self._link.rank])
        for peer in company:
            self._atomics.send(peer, "set", own_slot, meeting_id)
        load = self._atomics.loader(self._link.rank, self._first_slot + np.array(company))
        self._link.wait(lambda: bool((load() == meeting_id).all()), describe, may_leave=False)
