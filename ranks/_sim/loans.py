"""A borrowed row is read for as long as its block lasts, however that ends."""

from ranks._backend import Array, Loan
from ranks._misuse import changed_on_loan
from ranks._region import Region
from ranks._sim.actor import Actor
from ranks._sim.machine import Machine
from ranks._sim.operation import Buffer, Operation


class SimLoan(Loan):
    """Open until it is cancelled or broken off, or until its rank's program ends.

    Breaking off is no step of the schedule. A race is a missing order, so the checker finds it
    wherever the read falls, and stored replay tokens keep their numbering.
    """

    def __init__(
        self, machine: Machine, actor: Actor, buffer: Buffer, region: Region, rows: Array
    ) -> None:
        self._machine, self._actor = machine, actor
        self._buffer, self._region = buffer, region
        self._site = actor.last_site
        self._bytes = rows.tobytes()
        actor.loans[self] = None

    def cancel(self) -> None:
        self._actor.loans.pop(self, None)

    def break_off(self) -> None:
        machine, actor = self._machine, self._actor
        if self not in actor.loans or not machine.is_running(actor):
            return
        self.cancel()
        key = actor.number, actor.operations
        read = Operation("load", key, actor.rank, self._site, machine.now)
        read.call, read.peer, read.core = "read", actor.rank, actor.thread.core
        read.buffer, read.region = self._buffer, self._region
        machine.still_reading(read)
        if self._buffer.array[self._region.key].tobytes() != self._bytes:
            error = changed_on_loan(self._buffer.name)
            machine.fail(actor.rank, RuntimeError(f"{error} ({self._site})"))
