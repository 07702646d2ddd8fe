"""One thread of control in a simulated run."""

from collections.abc import Callable, Hashable
from typing import Any

import greenlet

from ranks._backend import Loan
from ranks._sim.operation import Operation
from ranks._sim.polling import Poller
from ranks._sim.queues import Lanes
from ranks._sim.sightings import Sightings
from ranks._site import Site
from ranks._threads import Queue, Thread

# Beyond this an actor stalls until its operations have landed, as a device's queue fills up.
_MOST_OPERATIONS = 20_000


class Traffic:
    """What a rank has in flight, from all of its cores."""

    def __init__(self) -> None:
        self.operations = 0
        self.bytes = 0
        self.most_operations = _MOST_OPERATIONS


class Actor:
    """Runs a rank's program or a kernel. Program order is an actor's, and memory is a rank's.

    Attributes:
        number: Names it in the keys of operations. A rank's program has the rank's number.
            A core has a higher one, which the cores of that index in later launches take over.
    """

    def __init__(
        self,
        number: int,
        rank: int,
        poller: Poller,
        thread: Thread,
        resumed: Callable[["Actor"], None],
    ) -> None:
        self.number = number
        self.rank = rank
        self.poller = poller
        self.thread = thread
        self.resumed = resumed
        self.launch: Hashable = None
        self.greenlet: greenlet.greenlet
        self.queues: dict[Queue, Lanes] = {}
        self.sightings = Sightings()
        self.operations = 0
        self.traffic = Traffic()  # a core shares its program's
        self.pending: dict[Operation, None] = {}  # what it is blocked on
        self.alarm: Operation | None = None  # the timeout of that, if it has one
        self.loans: dict[Loan, None] = {}
        self.last_site = Site("", 0)
        self.polls_alone = 0.0  # made in a row while nothing else could move
        self.futile_loads = 0.0  # those of them since the last that changed a counter
        self.finished = False
        self.result: Any = None
        self.error: BaseException | None = None
        self.seconds = 0.0
        self.resumed_at = 0.0

    def note_sightings(self, load: Operation) -> None:
        """Remembers what an atomic load has just seen, for the next `idle`."""
        sightings = self.sightings
        if load.does.lands_later:
            if load in sightings.copies:  # or else an `idle` has come between its issue and now
                for slot in load.observed:
                    sightings.saw_slot(slot, slot.value)
        elif load.does.on == "window":
            sightings.saw_elements(load.buffer, load.region)
        elif load.conditions:
            for condition in load.conditions:
                sightings.saw_slot(condition.slot, condition.slot.value)
        else:
            sightings.saw_slot(load.slot, load.before)

    def end_loans(self) -> None:
        for loan in list(self.loans):
            loan.break_off()
