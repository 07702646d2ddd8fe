"""A borrowed row is read for as long as its block lasts, however that ends."""

from ranks._backend import Array, Loan, changed_on_loan
from ranks._region import Region
from ranks._sim.machine import Machine, Thread
from ranks._sim.state import Copy, Operation


class SimLoan(Loan):
    """Open until it is cancelled or broken off, or until its rank's program ends.

    Breaking off is no step of the schedule. A race is a missing order, so the checker finds it
    wherever the read falls, and stored replay tokens keep their numbering.
    """

    def __init__(
        self, machine: Machine, thread: Thread, copy: Copy, region: Region, rows: Array
    ) -> None:
        self._machine, self._thread = machine, thread
        self._copy, self._region = copy, region
        self._site = thread.last_site
        self._bytes = rows.tobytes()
        thread.loans[self] = None

    def cancel(self) -> None:
        self._thread.loans.pop(self, None)

    def break_off(self) -> None:
        machine, thread = self._machine, self._thread
        if self not in thread.loans or not machine.is_running(thread):
            return
        self.cancel()
        read = Operation("load", (thread.rank, thread.operations), self._site, machine.now)
        read.call, read.peer, read.copy, read.region = "read", thread.rank, self._copy, self._region
        machine.still_reading(read)
        if self._copy.array[self._region.key].tobytes() != self._bytes:
            error = changed_on_loan(self._copy.name)
            machine.fail(thread, RuntimeError(f"{error} ({self._site})"))
