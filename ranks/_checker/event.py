"""The checker's own notes on an operation."""

from typing import NamedTuple

from ranks._sim.operation import Operation, Slot

Past = int  # a set of events, as a bit for each


class Observation(NamedTuple):
    """A wait or a poll, and the updates that it observed: the last issued by each actor."""

    observer: Operation
    slot: Slot
    updates: "dict[int, Event]"
    stale: dict[int, int]  # the round of each update that had already released the same wait


class Context(NamedTuple):
    """What an actor has heard so far: last of all, last from each sender, and how many syncs."""

    latest: Observation | None
    by_sender: dict[int, Observation]
    syncs: int


class Event:
    """An access or an update.

    Attributes:
        context: What its actor had heard when it made the call.
        bit: Its number in a `Past`.
        overwrites: Whether it writes where a put has written before.
    """

    __slots__ = ("bit", "context", "operation", "overwrites")

    def __init__(self, operation: Operation, context: Context) -> None:
        self.operation = operation
        self.context = context
        self.bit = -1
        self.overwrites = False

    def precedes(self, past: Past) -> bool:
        return bool(past >> self.bit & 1)
