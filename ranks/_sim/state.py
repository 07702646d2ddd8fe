"""The simulator's nouns: operations, and the places that they act on."""

from collections import deque
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from ranks._backend import COMPARISONS, Allocation, Array
from ranks._region import Region
from ranks._site import Site

if TYPE_CHECKING:
    from ranks._checker.hearsay import Context

# fmt: off
Verb = Literal[
    "put", "add", "set",                                        # issued now, land later
    "load", "store",                                            # on a window, at once
    "fetch_add", "compare_swap", "read", "write", "wait", "wait_any",
    "fence", "quiet", "sync", "allocate",
    "stall",                                                    # too much in flight
]
# fmt: on

# Names an operation across runs of one program: its rank, and its number on that rank.
Key = tuple[int, int]

_REMEMBERED_CHANGES = 64


class Copy:
    """One rank's copy of a window."""

    def __init__(self, request: Allocation, rank: int, array: Array) -> None:
        self.request = request
        self.name = request.name
        self.rank = rank
        self.array = array
        self.value = 0  # the number of writes so far, by which a poller notices news
        self.watchers: dict[Operation, None] = {}


class Change(NamedTuple):
    operation: "Operation"
    before: int
    after: int


class Slot:
    """One counter on one rank."""

    def __init__(self, request: Allocation, rank: int, index: int, value: int) -> None:
        self.name = request.name
        self.dtype: np.dtype[Any] = request.dtype
        self._values = 1 << 8 * self.dtype.itemsize
        self._lowest = -self._values // 2 if self.dtype.kind == "i" else 0
        self.rank = rank
        self.index = index
        self.value = value
        self.changes: deque[Change] = deque(maxlen=_REMEMBERED_CHANGES)
        self.senders: set[int] = set()
        self.seen_at = 0  # when a wait on it last returned
        self.polled_at = 0  # when its own rank last read it
        self.watchers: dict[Operation, None] = {}

    def __str__(self) -> str:
        return f"{self.name}[{self.index}]"

    def wrapped(self, value: int) -> int:
        return (value - self._lowest) % self._values + self._lowest


Place = Copy | Slot


class Condition(NamedTuple):
    slot: Slot
    cmp: str
    wanted: int

    def holds_for(self, value: int) -> bool:
        return bool(COMPARISONS[self.cmp](value, self.wanted))


class Operation:
    """One indivisible step. A call on several slots makes one for each.

    Class attributes are the defaults of fields that only some verbs have.
    """

    peer: int = -1
    queue: int | None = 0  # None: a `quiet` on every queue
    time: int = -1  # the step at which it happened or landed; -1 until then

    copy: Copy
    region: Region
    data: Array | None = None  # what a put or store carries, or what a load fills

    slot: Slot
    value: int = 0
    expected: int = 0
    slots_in_call: int = 1
    before: int = 0  # what the slot held
    changed: bool = False  # whether it counts as an update, and not as an atomic load
    conditions: tuple[Condition, ...] = ()
    observed: tuple[Slot, ...] = ()

    carrier: "Operation | None" = None  # the put that a `put_signal`'s signal lands after
    # A repeated poll, held back until one of these places no longer has the value beside it.
    awaited_news: tuple[tuple[Place, int], ...] = ()

    # The checker's notes.
    event: int = -1
    syncs: int = 0
    overwrites: bool = False  # whether it writes where a put has written before
    context: "Context"

    def __init__(self, verb: Verb, key: Key, site: Site, time: int) -> None:
        self.verb = verb
        self.key = key
        self.rank = key[0]
        self.site = site
        self.called = time
        self.call: str = verb  # the user's name for it
        self.lands_later = verb in ("put", "add", "set")

    @property
    def alters_its_slot(self) -> bool:
        """Whether an operation that has just happened left another value than it found."""
        return self.changed and self.slot.value != self.before

    @property
    def places(self) -> tuple[Place, ...]:
        if self.verb in ("put", "load", "store"):
            return (self.copy,)
        if self.conditions:
            return tuple(condition.slot for condition in self.conditions)
        return (self.slot,) if self.peer >= 0 else ()


class Listener:
    """Receives the one stream of events that a run consists of."""

    def issued(self, operation: Operation) -> None:
        """A put, add or set has left its rank."""

    def blocked(self, operations: list[Operation]) -> None:
        """A rank has stopped until these operations have happened."""

    def happened(self, operation: Operation) -> None:
        """An operation has landed or has been carried out."""

    def still_reading(self, load: Operation) -> None:
        """A `borrow` has lasted until here, and ends without a step of its own."""

    def gathered(self, operations: list[Operation]) -> None:
        """Every rank has reached a `sync` or an allocation. Each then happens on its own."""

    def prolonged(self) -> None:
        """Every poller has had its thousand polls, but the run goes on, as some were updates."""
