"""Happens-before, exactly.

Landings are unordered even within one rank, so a vector clock cannot hold them. Instead each
event gets a bit, and what is known to have come before a point is a set of bits: joining is `|`.
Bits that nothing will ask about again are reclaimed, so the sets stay small in any length of run.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import chain
from operator import or_
from weakref import ref

from ranks._checker.event import Event
from ranks._checker.last_stores import LastStores
from ranks._checker.pasts import Listed, Past, listed_if_few
from ranks._sim.operation import Batch, Buffer, Operation, Slot

_FIRST_BITS = 128
_FEWEST_BITS = 4096  # before any is reclaimed
_MOST_BITS_OF_INTS = 8192  # beyond this, new sets list their events
_MOST_OBSERVED = 16


class Order:
    def __init__(self) -> None:
        self._known: defaultdict[int, Past] = defaultdict(int)  # by actor
        self._batches: list[ref[Batch]] = []  # the `summary` of each is its past
        self.in_flight: dict[Operation, Event] = {}
        # What copies from signals have observed, and those copies. It is added to a past that holds
        # one of them when that is used, so that no landing need look at all that is in flight.
        self._observed: dict[int, int] = {}
        self._published: dict[Slot, Past] = {}
        self._last_stores: dict[Buffer, LastStores] = {}
        self._after_sync: dict[Operation, Past] = {}
        self._bits = min(_FIRST_BITS, _FEWEST_BITS)
        self.free_bits = list(reversed(range(self._bits)))

    def issue(self, event: Event) -> Past:
        """Returns what will precede the landing. Only what a copy observes can add to that."""
        operation = event.operation
        known = self._known[operation.actor]
        if not isinstance(known, int):
            known = self._known[operation.actor] = int(known)
        event.known = known
        batch, past = operation.batch, self._only(event)
        if ahead := self._behind(operation) if operation.behind else 0:
            event.ahead = ahead
            past |= ahead
        if batch.summary is None:
            batch.summary = past
            self._batches.append(ref(batch))
        else:
            batch.summary |= past
        self.in_flight[operation] = event
        return known | ahead if ahead else known

    def land(self, event: Event) -> Past:
        del self.in_flight[event.operation]
        known, ahead = event.known, event.ahead
        event.known = event.ahead = 0
        if not ahead:
            return known
        return known | (self._with_observed(ahead) if self._observed else ahead)

    def observe_at_landing(self, copy: Event) -> None:
        """What a copy from a signal observes comes before it, and before all that is behind it."""
        published = (self._published.get(slot, 0) for slot in copy.operation.observed)
        if learnt := int(reduce(or_, published)):
            if len(self._observed) >= _MOST_OBSERVED:
                self._settle_observed()
            self._observed[learnt] = self._observed.get(learnt, 0) | 1 << copy.bit
            copy.ahead |= learnt

    def join(self, batch: Batch, parts: Sequence[Batch]) -> None:
        batch.summary = reduce(or_, (part.summary for part in parts))
        self._batches.append(ref(batch))

    def hand_over(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        self._known |= dict.fromkeys(targets, reduce(or_, (self._known[each] for each in sources)))

    def knows(self, actor: int, event: Event) -> bool:
        return event.precedes(self._known[actor])

    def counts_known(self, events: Sequence[Event]) -> set[int]:
        """How many of the events are in each past that an actor has, or may yet come to have."""
        mask = sum(1 << event.bit for event in events)
        pasts = chain(
            self._known.values(),
            (batch.summary for batch in self._live_batches()),
            self._observed,
            self._published.values(),
            self._after_sync.values(),
            *((event.known, event.ahead) for event in self.in_flight.values()),
            *(stores.pasts() for stores in self._last_stores.values()),
        )
        return {(int(past) & mask).bit_count() for past in pasts}

    def act(self, event: Event) -> Past:
        """Records an access that its actor makes at once, and returns all that precedes it."""
        actor = event.operation.actor
        past = self._known[actor]
        self._known[actor] = past | self._only(event)
        return past

    def observe(self, actor: int, slot: Slot) -> None:
        self._known[actor] |= self._published.get(slot, 0)

    def publish(self, update: Event, past: Past) -> None:
        """An observer of the slot sees its last `set` or `write`, and every update since."""
        slot, writes = update.operation.slot, update.operation.does.writes
        earlier = 0 if writes == "store" else self._published.get(slot, 0)
        self._published[slot] = earlier | past | self._only(update)

    def publish_store(self, store: Event, past: Past) -> None:
        """A poll observes the last store to each element that it loads."""
        buffer = store.operation.buffer
        if buffer not in self._last_stores:
            self._last_stores[buffer] = LastStores(buffer)
        self._last_stores[buffer].record(store, past | self._only(store))

    def observe_stores(self, poll: Operation) -> list[Event]:
        stores = self._last_stores.get(poll.buffer)
        observed = stores.of(poll.region) if stores else []
        for _, past in observed:
            self._known[poll.actor] |= past
        return [store for store, _ in observed]

    def quiet(self, operation: Operation) -> None:
        self._known[operation.actor] |= self._behind(operation)

    def gather(self, syncs: list[Operation]) -> None:
        known = reduce(or_, (self._known[sync.actor] for sync in syncs))
        self._after_sync |= dict.fromkeys(syncs, known)

    def leave_sync(self, operation: Operation) -> None:
        self._known[operation.actor] = self._after_sync.pop(operation)

    def add_bits(self) -> bool:
        """Doubles the bits of a short run, which is quicker than reclaiming them, or says no."""
        if self._bits >= _FEWEST_BITS:
            return False
        self.free_bits = list(reversed(range(self._bits, 2 * self._bits)))
        self._bits *= 2
        return True

    def keep_only(self, remembered: Iterable[Event], effort: int) -> None:
        """Reclaims every other bit, and makes enough free to repay the `effort` of looking."""
        self._settle_observed()
        live = {event.bit for event in chain(remembered, self.in_flight.values())}
        self._bits = max(self._bits, 2 * len(live), effort)
        self.free_bits = [bit for bit in reversed(range(self._bits)) if bit not in live]
        mask = int("".join("01"[bit in live] for bit in reversed(range(self._bits))), 2)
        masked: dict[int, tuple[int, int]] = {}

        def trim_int(past: int) -> int:  # by identity, so that what was shared stays shared
            if id(past) not in masked:
                masked[id(past)] = past, past & mask
            return masked[id(past)][1]

        def trim(past: Past) -> Past:
            if isinstance(past, int):
                return trim_int(past)
            return past.within(trim_int(past.shared), live)

        self._rewrite_batches(trim)
        if self._bits > _MOST_BITS_OF_INTS:
            self._rewrite_batches(listed_if_few)
        for event in self.in_flight.values():
            event.known, event.ahead = trim_int(event.known), trim(event.ahead)
        self._known.update({actor: trim(past) for actor, past in self._known.items()})
        self._published = {slot: trim(past) for slot, past in self._published.items()}
        for stores in self._last_stores.values():
            stores.rewrite(trim)
        self._after_sync = {sync: trim(past) for sync, past in self._after_sync.items()}

    def _with_observed(self, past: Past) -> Past:
        for learnt, copies in self._observed.items():
            if int(past) & copies:
                past |= learnt
        return past

    def _settle_observed(self) -> None:
        if self._observed:
            self._rewrite_batches(self._with_observed)
            for event in self.in_flight.values():
                event.ahead = self._with_observed(event.ahead)
            self._observed.clear()

    def _rewrite_batches(self, rewritten: Callable[[Past], Past]) -> None:
        for batch in self._live_batches():
            batch.summary = rewritten(batch.summary)

    def _live_batches(self) -> list[Batch]:
        batches = [batch for each in self._batches if (batch := each())]
        self._batches = list(map(ref, batches))
        return batches

    def _behind(self, operation: Operation) -> Past:
        past: Past = 0
        for batch in operation.behind:
            past |= batch.summary
        return self._with_observed(past) if self._observed else past

    def _only(self, event: Event) -> Past:
        return 1 << event.bit if self._bits <= _MOST_BITS_OF_INTS else Listed(0, (event.bit,))
