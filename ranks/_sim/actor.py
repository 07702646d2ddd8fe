"""One thread of control in a simulated run."""

from collections import defaultdict
from typing import Any

import greenlet

from ranks._backend import Loan
from ranks._sim.operation import Operation
from ranks._sim.polling import Poller
from ranks._sim.queues import Queue
from ranks._site import Site

# Beyond this an actor stalls until its operations have landed, as a device's queue fills up.
_MOST_OPERATIONS = 20_000
_MOST_BYTES = 1 << 30


class Actor:
    """Runs a rank's program. Program order is an actor's, while memory belongs to a rank.

    Attributes:
        number: Names it in the keys of operations. A rank's program has the rank's number.
    """

    def __init__(self, number: int, rank: int, poller: Poller) -> None:
        self.number = number
        self.rank = rank
        self.poller = poller
        self.greenlet: greenlet.greenlet
        self.queues: defaultdict[int, Queue] = defaultdict(Queue)
        self.operations = 0
        self.in_flight = 0
        self.bytes_in_flight = 0
        self.pending: dict[Operation, None] = {}  # what it is blocked on
        self.loans: dict[Loan, None] = {}
        self.last_site = Site("", 0)
        self.polls_alone = 0.0  # made in a row while nothing else could move
        self.futile_loads = 0.0  # those of them since the last that changed a counter
        self.finished = False
        self.result: Any = None
        self.error: BaseException | None = None
        self.seconds = 0.0
        self.resumed_at = 0.0

    @property
    def must_stall(self) -> bool:
        return self.in_flight > _MOST_OPERATIONS or self.bytes_in_flight > _MOST_BYTES

    def count_in_flight(self, operation: Operation, sign: int) -> None:
        self.in_flight += sign
        if operation.data is not None:
            self.bytes_in_flight += sign * operation.data.nbytes

    def stop_observing(self) -> None:
        if self.poller.observer:
            self.poller.observer.pause()
            self.poller.observer = None
