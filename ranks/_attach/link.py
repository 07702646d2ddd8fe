"""A rank's waiting, during which it watches the roster for a reason to give up."""

import math
import time
from collections.abc import Callable

from ranks._attach.files import Lock
from ranks._attach.roster import Roster, State
from ranks._process.link import Link
from ranks._process.stuck import Wait
from ranks._site import caller
from ranks._wording import numbered

# A wait sleeps from the start, since a yield would give a working rank a whole time slice.
_SLEEP_SHARE = 1 / 8  # of the time that it has lasted
_LONGEST_SLEEP_SECONDS = 0.02
_SECONDS_BETWEEN_LOOKS = 0.1  # at the roster
_GRACE_SECONDS = 1.0  # for a loop that polls in vain after another rank has failed


class FileLink(Link):
    """Every store lands within its call, and the job's lock orders it before later updates."""

    def __init__(
        self,
        rank: int,
        lock: Lock,
        roster: Roster,
        timeout: float,
        on_stuck: Callable[[Wait], None],
    ) -> None:
        super().__init__(rank, on_stuck)
        self.lock = lock
        self.roster = roster
        self._timeout = timeout
        self._updates = roster.updates
        self._looked_at = self._quiet_since = time.perf_counter()

    def acquire(self) -> None:
        pass

    def complete(self) -> None:
        self.require_running()
        if self.roster.has_verdict:
            self._at_rest = self.roster.verdict().states[self.rank] == State.WAITING
            self._stop("cannot go on")

    def heed_alarm(self) -> None:
        """A rank that polls never comes to rest, and may be polling for one that has failed."""
        now = time.perf_counter()
        if (pause := now - self._looked_at) < _SECONDS_BETWEEN_LOOKS:
            return
        if pause > _GRACE_SECONDS:  # it was computing, not polling
            self._quiet_since = now
        with self.lock:
            if self._look(now) > _GRACE_SECONDS and (
                failed := self.roster.ranks_that_are(State.RAISED, State.DEAD)
            ):
                self.roster.give_up(
                    f"rank {self.rank} polls in vain ({caller('')}), "
                    f"and {numbered('rank', failed)} failed"
                )
        self.complete()

    def block(self, ready: Callable[[], bool], deadline: float, *, may_leave: bool = True) -> bool:
        start = self._looked_at = self._quiet_since = time.perf_counter()
        tried_at, is_resting = None, False
        try:
            while True:
                # The order matters: the count, then the condition, then the record of both.
                if (updates := self.roster.updates) != tried_at and ready():
                    return True
                tried_at, now = updates, time.perf_counter()
                if now >= deadline:
                    return False
                if now - self._looked_at >= _SECONDS_BETWEEN_LOOKS:
                    is_resting = True
                    self._rest(tried_at if deadline == math.inf else None, now)
                self.complete()
                time.sleep(
                    min((now - start) * _SLEEP_SHARE, _LONGEST_SLEEP_SECONDS, deadline - now)
                )
        finally:
            self._quiet_since = time.perf_counter()
            if is_resting:
                with self.lock:
                    self.roster.resume()
                self.complete()  # a verdict that counts this rank as stuck must hear from it

    def _rest(self, updates: int | None, now: float) -> None:
        with self.lock:
            self.roster.rest(updates)
            quiet_seconds = self._look(now)
            if self.roster.is_deadlocked():
                self.roster.give_up(None)
            elif quiet_seconds >= self._timeout:
                self.roster.give_up(self._timed_out())

    def _look(self, now: float) -> float:
        """Gives the seconds for which this rank has seen no update."""
        self._looked_at = now
        if self.roster.updates != self._updates:
            self._updates, self._quiet_since = self.roster.updates, now
        else:
            self.roster.find_the_dead()
        return now - self._quiet_since

    def _timed_out(self) -> str:
        parts = [f"no rank made an update for {self._timeout:g} s"]
        if absent := self.roster.ranks_that_are(State.ABSENT):
            parts.append(f"{numbered('rank', absent)} never attached")
        if busy := self.roster.ranks_that_are(State.BUSY):
            parts.append(f"{numbered('rank', busy)} {'were' if busy[1:] else 'was'} busy elsewhere")
        return f"{', and '.join(parts)}\n  fix: if the job is only slow, raise its timeout"
