"""The simulator's nouns: operations, and the memory that they act on."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ranks._backend import Allocation, Array, Slots, Team
from ranks._comparisons import COMPARISONS
from ranks._deadlock import SlotChange
from ranks._region import Region
from ranks._sim.verbs import MEANINGS, Verb
from ranks._site import Site
from ranks._threads import Flag, Queue
from ranks._wording import numbered

# Names an operation across runs of one program: the number of its actor, and its number there.
Key = tuple[int, int]

REMEMBERED_CHANGES = 64
_CHANGES_KEPT_WHOLE = 3  # for a deadlock's steps. An operation is ten times the size of a record.

# A rank sends the same update to many peers, round after round, and their slots share one record.
_change = lru_cache(maxsize=4096)(SlotChange)


class Buffer:
    """One rank's copy of a window, or a core's scratch.

    A unit of `atomic_bytes` may end within a row, so such a window is kept flat, and its regions
    list elements where those of other windows list rows.
    """

    def __init__(self, request: Allocation, rank: int, array: Array) -> None:
        self.request = request
        self.name = request.name
        self.rank = rank
        self.is_flat = bool(request.unit_bytes)
        self.is_scratch = request.kind == "scratch"
        self.array = array.reshape(-1) if self.is_flat else array
        self.shape = self.array.shape
        self.value = 0  # the number of writes so far, by which a poller notices news
        self.watchers: dict[Operation, None] = {}

    def __str__(self) -> str:
        return f"{self.request.kind} {self.name!r}"

    def name_rows(self, rows: Iterable[int]) -> str:
        """'rows 0-3', or 'elements 0-3' of scratch that is one row of data."""
        return numbered("element" if self.is_scratch and len(self.shape) == 1 else "row", rows)

    def rows_of(self, positions: Slots) -> list[int]:
        """The user's rows, for the row numbers of a region."""
        per_row = math.prod(self.request.shape[1:]) if self.is_flat else 1
        return list((positions // per_row).tolist())


class Slot:
    """One counter on one rank."""

    # fmt: off
    __slots__ = (
        "_earlier", "_lowest", "_values", "dtype", "has_wrapped", "index", "last_updates", "line",
        "name", "rank", "request", "seen_at", "senders", "updates", "updates_at_look",
        "updates_at_wait", "value", "watchers",
    )
    # fmt: on

    def __init__(self, request: Allocation, rank: int, index: int, value: int) -> None:
        self.request = request
        self.name = request.name
        self.dtype: np.dtype[Any] = request.dtype
        self._values = 1 << 8 * self.dtype.itemsize
        self._lowest = -self._values // 2 if self.dtype.kind == "i" else 0
        self.rank = rank
        self.index = index
        self.value = value
        self.has_wrapped = False  # in its last update
        self.last_updates: list[Operation] = []
        self._earlier: list[SlotChange] = []  # an empty deque would take 600 bytes
        self.updates = 0  # how many it has had
        self.updates_at_wait = 0  # when a wait on it last returned
        self.updates_at_look = 0  # at that wait, or at a later read by its own rank
        self.senders = 0  # a bit for each rank that has ever updated it
        self.seen_at = 0  # when a wait on it last returned
        self.line: Hashable = None  # what it shares with the other slots of its line, if it has one
        self.watchers: dict[Operation, None] = {}

    def __str__(self) -> str:
        return f"{self.name}[{self.index}]"

    def wrapped(self, value: int) -> int:
        return (value - self._lowest) % self._values + self._lowest

    def update(self, operation: "Operation", exact: int) -> None:
        """Takes on an operation's result, and remembers it to explain a deadlock."""
        self.has_wrapped = not 0 <= exact - self._lowest < self._values
        self.value = self.wrapped(exact) if self.has_wrapped else exact
        self.updates += 1
        self.senders |= 1 << operation.rank
        last = self.last_updates
        last.append(operation)
        if len(last) > _CHANGES_KEPT_WHOLE:
            self._earlier.append(_record_of(last.pop(0), last[0].before))
            if self.updates > REMEMBERED_CHANGES:
                del self._earlier[0]

    def changes(self) -> list[SlotChange]:
        """Its latest updates, in order."""
        afters = [*(each.before for each in self.last_updates[1:]), self.value]
        return [*self._earlier, *map(_record_of, self.last_updates, afters)]


def _record_of(update: "Operation", after: int) -> SlotChange:
    stores = update.does.writes == "store"
    return _change(update.rank, update.verb, stores, update.site, update.before, after)


Location = Buffer | Slot


class Condition(NamedTuple):
    slot: Slot
    cmp: str
    wanted: int

    def holds_for(self, value: int) -> bool:
        return bool(COMPARISONS[self.cmp](value, self.wanted))


class Sources(NamedTuple):
    """What an operation reads when it lands. `evaluate` gives its data, from memory as it is."""

    parts: tuple[tuple[Buffer, Region], ...]
    slots: tuple[Slot, ...]
    evaluate: Callable[[], Array]

    @property
    def are_private(self) -> bool:
        return not self.slots and all(buffer.is_scratch for buffer, _ in self.parts)

    def remote_rank(self, own: int) -> int | None:
        ranks = [buffer.rank for buffer, _ in self.parts] + [slot.rank for slot in self.slots]
        return next((rank for rank in ranks if rank != own), None)


class Batch:
    """Operations in flight that others wait for together, such as those before a fence.

    A batch does not list its operations, so that a long run keeps none that has landed. Each
    operation names its batch instead, and a listener sums up a batch in its own terms.
    """

    __slots__ = ("__weakref__", "obstacles", "summary", "waiters")

    def __init__(self) -> None:
        self.obstacles = 0  # its operations, or the batches that it joins, yet to land
        self.waiters: list[Operation | Batch] | None = None
        self.summary: Any = None  # the `Ordering`'s, for which a weak dictionary is too slow


class Operation:
    """One indivisible step. A call on several slots makes one for each.

    Most fields matter only to some verbs. One class with slots keeps the simulator's loop quick.
    """

    # fmt: off
    __slots__ = (
        "actor", "awaited_news", "batch", "before", "behind", "buffer", "call", "call_id", "called",
        "changed", "cmp", "conditions", "core", "data", "does", "expected", "flag", "is_private",
        "is_ready", "key", "launch", "observed", "obstacles", "overwritten", "peer", "queue",
        "rank", "region", "repeats_for_ever", "selection", "site", "slot", "slots_in_call",
        "sources", "team", "time", "value", "verb", "wanted", "watched",
    )
    # fmt: on

    def __init__(self, verb: Verb, key: Key, rank: int, site: Site, time: int) -> None:
        self.verb = verb
        self.does = MEANINGS[verb]
        self.call: str = verb  # the user's name for it
        self.call_id = 0  # the same for those of one call, where their order does not matter
        self.site = site
        self.called = time
        self.time = -1  # the step at which it happened or landed; -1 until then

        # Who makes it, and with whom.
        self.key = key
        self.actor = key[0]
        self.rank = rank
        self.core: int | None = None  # its actor's index in a launch
        self.launch: Hashable = None
        self.peer = -1
        self.team: Team | None = None  # of a collective call; None for `core.sync`

        # Its place in the order of landings.
        self.queue: Queue | None = 0  # None: a `quiet` on every queue
        self.flag: Flag | None = None
        self.batch: Batch  # the one that it belongs to, until it lands
        self.behind: Sequence[Batch] = ()  # what must land before it
        self.obstacles = 0  # how many of those have not

        # On a window.
        self.buffer: Buffer
        self.region: Region
        self.data: Array | None = None  # what a put or store carries, or what a load fills
        self.sources: Sources | None = None
        self.selection: Slots | int | None  # its part of what `sources` gives, flattened
        self.overwritten: Array | None = None  # what a store to a flat window found there
        self.is_private = False  # whether it touches only scratch
        self.cmp: str  # of a wait, which compares with `wanted`
        self.wanted: Array

        # On a signal.
        self.slot: Slot
        self.value = 0
        self.expected: int
        self.slots_in_call = 1
        self.before = 0  # what the slot held
        self.changed = False  # whether it counts as an update, and not as an atomic load
        self.conditions: tuple[Condition, ...] = ()
        self.observed: tuple[Slot, ...] = ()

        # A wait on a window, or an `idle`, is blocked until `is_ready`, which looks at `watched`.
        self.is_ready: Callable[[], bool] | None = None
        self.watched: tuple[tuple[Location, Region | None], ...] = ()
        # A repeated poll is parked until one of these no longer has the value beside it.
        self.awaited_news: tuple[tuple[Location, int], ...] = ()
        self.repeats_for_ever = False  # whether that is proved, unless news comes

    @property
    def alters_its_slot(self) -> bool:
        """Whether an operation that has just happened left another value than it found."""
        return self.changed and self.slot.value != self.before

    @property
    def is_between_polls(self) -> bool:
        """Whether this step is no sign that a polling loop has got any further.

        Whatever a quiet completes has counted already, and an `idle` is news only if it blocked.
        """
        return self.is_private or self.verb == "quiet" or (self.call == "idle" and not self.watched)

    @property
    def locations(self) -> tuple[Location, ...]:
        """What it polls, or else what it acts on."""
        if self.conditions:
            return tuple([condition.slot for condition in self.conditions])
        if self.sources and self.does.reads:
            return self.sources.slots
        if self.does.on == "window":
            return (self.buffer,)
        if self.does.on == "signal":
            return (self.slot,)
        return tuple(location for location, _ in self.watched)
