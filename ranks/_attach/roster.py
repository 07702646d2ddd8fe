"""Who is in a job, what each rank is doing, and whether the job can go on.

The roster counts every update that could end a wait. A waiting rank records the count at which its
condition was false. If all living ranks have recorded the current count, nothing can change.
"""

import contextlib
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ranks._attach.files import Files, Lock
from ranks._findings import SetupError

_COLUMNS = 2  # the first row is the job's, and each rank has one after it
_UPDATES, _HAS_VERDICT = 0, 1
_STATE, _RESTED_AT = 0, 1
_NEVER = -1


class State(IntEnum):
    ABSENT = 0
    BUSY = 1
    WAITING = 2
    LEFT = 3
    RAISED = 4  # it has left, with an exception
    DEAD = 5


_LIVING = (State.BUSY, State.WAITING)


class Verdict(NamedTuple):
    """The job cannot go on.

    Attributes:
        states: What each rank was doing then.
        reason: Why, unless it is a deadlock.
    """

    states: list[int]
    reason: str | None


class Roster:
    """Making one joins the job. That, and every call that changes it, needs the job's lock."""

    def __init__(self, files: Files, rank: int, size: int) -> None:
        self._files = files
        self._rank = rank
        if files.lock.is_removed:
            raise self._used_before()
        path = files.path("roster")
        rows = path.stat().st_size // (8 * _COLUMNS) if path.exists() else 0
        table = files.mapped("roster", (rows or 1 + size, _COLUMNS), np.int64)
        self._job = table[0]
        self._states, self._rested_at = table[1:, _STATE], table[1:, _RESTED_AT]
        self._own_lock: Lock | None = None
        self._require_a_place(size)
        self._own_lock = Lock(files.path(f"alive.{rank}"))
        self._own_lock.take_if_free()
        self.resume()

    @property
    def updates(self) -> int:
        return int(self._job[_UPDATES])

    @property
    def has_verdict(self) -> bool:
        return bool(self._job[_HAS_VERDICT])

    def count_update(self) -> None:
        self._job[_UPDATES] += 1

    def rest(self, updates: int | None) -> None:
        """This rank waits, in vain as of that count. None says that it will move by itself."""
        self._states[self._rank] = State.WAITING
        self._rested_at[self._rank] = _NEVER if updates is None else updates

    def resume(self) -> None:
        self._states[self._rank] = State.BUSY

    def find_the_dead(self) -> None:
        for rank in self.ranks_that_are(*_LIVING):
            if not self._is_alive(rank):
                self._states[rank] = State.DEAD

    def ranks_that_are(self, *states: State) -> list[int]:
        return [rank for rank, state in enumerate(self._states.tolist()) if state in states]

    def is_deadlocked(self) -> bool:
        if self.ranks_that_are(State.ABSENT, State.BUSY):
            return False
        return bool((self._rested_at[self._states == State.WAITING] == self.updates).all())

    def give_up(self, reason: str | None) -> None:
        """The first verdict stands."""
        if not self.has_verdict:
            self._files.write_note("verdict", Verdict(self._states.tolist(), reason))
            self._job[_HAS_VERDICT] = 1

    def verdict(self) -> Verdict:
        if (note := self._files.read_note("verdict")) is None:
            raise self._removed()
        return Verdict(*note)

    def leave(self, state: State) -> None:
        """The last living rank removes the job's files."""
        self._states[self._rank] = state
        with contextlib.suppress(SetupError):  # they are gone already
            self.find_the_dead()
        if not self.ranks_that_are(*_LIVING):
            self._files.remove()

    def close(self) -> None:
        assert self._own_lock
        self._own_lock.close()

    def _is_alive(self, rank: int) -> bool:
        if rank == self._rank and self._own_lock:
            return True
        try:
            with contextlib.closing(Lock(self._files.path(f"alive.{rank}"))) as lock:
                return not lock.take_if_free()
        except FileNotFoundError:
            raise self._removed() from None

    def _require_a_place(self, size: int) -> None:
        self.find_the_dead()
        living, absent = self.ranks_that_are(*_LIVING), self.ranks_that_are(State.ABSENT)
        rank, where = self._rank, f"the job in {self._files.folder}"
        if not living and len(absent) < len(self._states):
            raise self._used_before()
        if size != len(self._states):
            problem = (
                f"rank {rank} attaches with size {size}, but {where} has size {len(self._states)}: "
                "pass the same size on every rank, and give each job a new folder"
            )
        elif rank in living:
            problem = (
                f"two processes attach to {where} as rank {rank}: "
                "give each rank its own id, and each job a new folder"
            )
        elif rank not in absent:
            raise self._used_before()
        else:
            return
        if absent:  # the others would wait for this process in vain
            self.give_up(problem)
        raise SetupError(problem)

    def _used_before(self) -> SetupError:
        return SetupError(
            f"the folder {self._files.folder} was used before, by ranks that have left or were "
            "killed: give each job a new folder"
        )

    def _removed(self) -> SetupError:
        return SetupError(
            f"the job's files in {self._files.folder} were removed while it ran: "
            "keep the folder until every rank has left"
        )
