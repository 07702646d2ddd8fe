"""The checker's own notes on an operation."""

from typing import NamedTuple

from ranks._checker.pasts import Past
from ranks._region import Region
from ranks._sim.operation import Location, Operation


class Event:
    """An access, an update, or a point in an actor's program.

    Attributes:
        syncs: How many syncs of ranks its actor had passed at the call.
        bit: Its number in a `Past`.
        overwrites: Whether it writes where a put has written before.
        known, ahead: While it is in flight, what its actor knew at the issue, and what it lands
            behind. They are apart so that all that an actor issues in a row shares the first.
    """

    __slots__ = ("__weakref__", "ahead", "bit", "known", "operation", "overwrites", "syncs")

    def __init__(self, operation: Operation, syncs: int, bit: int) -> None:
        self.operation = operation
        self.syncs = syncs
        self.bit = bit
        self.overwrites = False
        self.known = 0
        self.ahead: Past = 0

    def precedes(self, past: Past) -> bool:
        return bool(past >> self.bit & 1)


class Observation(NamedTuple):
    """A wait or a poll, and the updates that it observed: the last issued by each actor."""

    observer: Operation
    location: Location
    updates: dict[int, Event]
    stale: dict[int, int]  # the round of each update that had already released the same wait


class Handover(NamedTuple):
    """A flag's set, and the wait for it. For `order` they are one operation."""

    set: Operation
    wait: Operation


class Context(NamedTuple):
    """What an actor has heard and done so far. It decides no verdict, but explains races.

    Attributes:
        latest: Its last observation.
        by_sender: Its last observation of each actor.
        flags: Its last few waits for flags, oldest first.
    """

    latest: Observation | None
    by_sender: dict[int, Observation]
    syncs: int = 0
    core_syncs: int = 0
    flags: tuple[Handover, ...] = ()


class Access:
    """An event's read or write of part of one window. A copy has several.

    Attributes:
        columns: A bit mask for each axis, or None for whole rows.
    """

    __slots__ = ("columns", "context", "event", "region", "writes")

    def __init__(
        self,
        event: Event,
        context: Context,
        region: Region,
        writes: bool,
        columns: tuple[int, ...] | None,
    ) -> None:
        self.event = event
        self.context = context
        self.region = region
        self.writes = writes
        self.columns = columns

    def without_columns(self) -> "Access":
        return Access(self.event, self.context, self.region, self.writes, None)
