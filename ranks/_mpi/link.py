"""One rank's traffic in flight, its waiting, and the agreement of all ranks to stop.

A waiting rank joins one non-blocking reduction after another, each time saying whether it has
entered a new wait since the last. If none has, then every rank flushed before the last round
and found its condition false after it: nothing is in flight, and nothing can change. A rank
whose wait has a deadline joins none, because it will move by itself.
"""

import contextlib
import math
import os
import time
from collections.abc import Callable

import numpy as np
from mpi4py import MPI

from ranks._process.link import Link, Stopped
from ranks._process.stuck import Wait

_YIELD_SECONDS = 1e-3  # a wait yields for this long, then sleeps
_LONGEST_SLEEP_SECONDS = 1e-3
_GRACE_SECONDS = 0.1  # after another rank's error, time to reach one's own
_MOST_BYTES_IN_FLIGHT = 1 << 26
_BYTES_PER_OPERATION = 1 << 16  # charged on top, which bounds their number too


class MpiLink(Link):
    def __init__(self, comm: MPI.Intracomm, on_stuck: Callable[[Wait], None]) -> None:
        super().__init__(comm.rank, on_stuck)
        self.comm = comm
        # Ranks join a round at different points among their other collectives, and MPI
        # requires one order on each communicator.
        self._rounds_comm = comm.Dup()
        self.windows: list[MPI.Win] = []  # all of them, in order of creation
        self._data_windows: list[MPI.Win] = []
        self.touched: list[MPI.Win] = []  # data windows read or written since the last release
        self.lent: list[MPI.Win] = []  # those of which the program may be reading a view
        self._unflushed: list[MPI.Win] = []
        self._buffers: list[object] = []
        self._bytes_in_flight = 0
        self._round: MPI.Request | None = None
        self._moved = np.zeros(1, np.intc)
        self._anyone_moved = np.zeros(1, np.intc)
        self._alarms: list[MPI.Request] = []
        self._alarmed_at: float | None = None

    def open(self, window: MPI.Win, *, data: bool) -> MPI.Win:
        window.Lock_all(MPI.MODE_NOCHECK)
        self.windows.append(window)
        if data:
            self._data_windows.append(window)
        return window

    def issued(self, window: MPI.Win, buffer: object, nbytes: int) -> None:
        """Keeps an operation's buffer alive until it has landed."""
        self._buffers.append(buffer)
        if window not in self._unflushed:
            self._unflushed.append(window)
        self._bytes_in_flight += nbytes + _BYTES_PER_OPERATION
        if self._bytes_in_flight > _MOST_BYTES_IN_FLIGHT:
            self.complete()

    def release(self) -> None:
        """Orders this rank's plain loads and stores before whatever it does next.

        Loads too: a signal may tell a peer to overwrite what was read, and ARM lets it overtake.
        """
        self.require_running()
        while self.touched:
            self.touched.pop().Sync()
        for window in self.lent:
            window.Sync()

    def acquire(self) -> None:
        for window in self._data_windows:
            window.Sync()

    def complete(self) -> None:
        self.release()
        self._flush()

    def heed_alarm(self) -> None:
        """Also keeps MPI progressing."""
        if self.comm.Iprobe() and self._grace_is_over():
            self._stop("was stopped by another rank's error")

    def block(self, ready: Callable[[], bool], deadline: float, *, may_leave: bool = True) -> bool:
        start = time.perf_counter()
        moved = True
        while True:
            waited = time.perf_counter() - start
            _pause(waited)
            if self.comm.Iprobe() and self._grace_is_over() and may_leave:
                self._stop("cannot go on")
            # The order matters: the round's end, then the condition, then the next round.
            if self._round is not None and self._round.Test():
                self._round = None
                if not self._anyone_moved[0]:
                    self._at_rest = True
                    self._stop("cannot go on")
            if ready():
                return True
            if start + waited >= deadline:
                return False
            if self._round is None and waited >= _YIELD_SECONDS and deadline == math.inf:
                self._moved[0], moved = moved, False
                self._round = self._rounds_comm.Iallreduce(self._moved, self._anyone_moved, MPI.MAX)

    def spin(self, ready: Callable[[], bool]) -> None:
        """Waits for what is sure to come soon. Nothing stops it, and no other core runs."""
        start = time.perf_counter()
        while not ready():
            self.comm.Iprobe()  # whoever is to end this wait may need this rank's progress
            _pause(time.perf_counter() - start)

    def raise_alarm(self) -> None:
        """Tells the others of an error here, since a rank that polls never comes to rest."""
        self._alarms = [self.comm.Isend(b"", peer) for peer in range(self.comm.size)]

    def close(self) -> None:
        """Serves the others until all have ended or are stuck, then frees the windows."""
        self.stopped = Stopped("the run has ended")
        self._flush()
        if not self._at_rest:
            with contextlib.suppress(Stopped):
                self.block(lambda: False, math.inf, may_leave=False)
        # By name: receiving from any source hung MPICH when alarms came from two machines.
        for peer, alarmed in enumerate(self.comm.allgather(bool(self._alarms))):
            if alarmed:
                self.comm.Recv(bytearray(), peer)
        MPI.Request.Waitall(self._alarms)
        # Members create a window together, so all ranks' orders fit one order, and so does this.
        for window in reversed(self.windows):
            window.Unlock_all()
            window.Free()
        self._rounds_comm.Free()

    def _flush(self) -> None:
        if self._unflushed:
            while self._unflushed:
                self._unflushed.pop().Flush_all()
            self._buffers.clear()
            self._bytes_in_flight = 0

    def _grace_is_over(self) -> bool:
        """Called only once an alarm has come. The first call starts the clock."""
        if self._alarmed_at is None:
            self._alarmed_at = time.perf_counter()
        return time.perf_counter() - self._alarmed_at > _GRACE_SECONDS


def _pause(waited: float) -> None:
    if waited < _YIELD_SECONDS:
        os.sched_yield()
    else:
        time.sleep(min(waited / 16, _LONGEST_SLEEP_SECONDS))
