"""The simulator's nouns: operations, and the memory that they act on."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ranks._backend import Allocation, Array
from ranks._comparisons import COMPARISONS
from ranks._region import Region
from ranks._sim.verbs import MEANINGS, Verb
from ranks._site import Site

# Names an operation across runs of one program: the number of its actor, and its number there.
Key = tuple[int, int]

_REMEMBERED_CHANGES = 64


class Buffer:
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


Location = Buffer | Slot


class Condition(NamedTuple):
    slot: Slot
    cmp: str
    wanted: int

    def holds_for(self, value: int) -> bool:
        return bool(COMPARISONS[self.cmp](value, self.wanted))


class Batch:
    """Operations in flight that others wait for together, such as those before a fence.

    A batch does not list its operations, so that a long run keeps none that has landed. Each
    operation names its batch instead, and a listener sums up a batch in its own terms.
    """

    __slots__ = ("__weakref__", "obstacles", "waiters")

    def __init__(self) -> None:
        self.obstacles = 0  # its operations that have not landed
        self.waiters: list[Operation] = []


class Operation:
    """One indivisible step. A call on several slots makes one for each.

    Class attributes are the defaults of fields that only some verbs have.
    """

    peer: int = -1
    time: int = -1  # the step at which it happened or landed; -1 until then

    queue: int | None = 0  # None: a `quiet` on every queue
    batch: Batch  # the one that it belongs to, until it lands
    behind: Sequence[Batch] = ()  # what must land before it
    obstacles: int = 0  # how many of those have not

    buffer: Buffer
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

    # A repeated poll is parked until one of these no longer has the value beside it.
    awaited_news: tuple[tuple[Location, int], ...] = ()

    def __init__(self, verb: Verb, key: Key, rank: int, site: Site, time: int) -> None:
        self.verb = verb
        self.does = MEANINGS[verb]
        self.key = key
        self.actor = key[0]
        self.rank = rank
        self.site = site
        self.called = time
        self.call: str = verb  # the user's name for it

    @property
    def alters_its_slot(self) -> bool:
        """Whether an operation that has just happened left another value than it found."""
        return self.changed and self.slot.value != self.before

    @property
    def locations(self) -> tuple[Location, ...]:
        if self.conditions:
            return tuple(condition.slot for condition in self.conditions)
        if self.does.on == "window":
            return (self.buffer,)
        return (self.slot,) if self.does.on == "signal" else ()
