"""Signals: a program's calls on atomics, and what is remembered of them."""

from collections.abc import Callable

import numpy as np

from ranks._backend import Allocation, Array, Counters, Formula, Slots, Update, Values
from ranks._comparisons import COMPARISONS
from ranks._process import formulas
from ranks._process.atomics import Atomics
from ranks._process.journal import Address, Journal
from ranks._process.link import Link
from ranks._process.stuck import Unmet, Wait
from ranks._threads import Queue


class AtomicCounters(Counters):
    def __init__(self, link: Link, atomics: Atomics, request: Allocation, journal: Journal) -> None:
        self._link = link
        self._journal = journal
        self._rank = link.rank
        self._dtype = request.dtype
        self._initial = np.broadcast_to(0 if request.fill is None else request.fill, request.shape)
        self._atomics = atomics

    def update(self, peer: int, update: Update, queue: Queue) -> None:
        given = update.values
        if isinstance(given, Formula):
            given = formulas.evaluate(self._link, given, queue)
        values = self._wrapped(given)
        self._journal.note(update.op, peer, update.slots, values)
        self._atomics.send(peer, update.op, update.slots, values)

    def fetch_add(self, peer: int, slots: Slots, values: Values) -> Array:
        self._link.poll()
        values = self._wrapped(values)
        if np.count_nonzero(values):
            self._journal.note("fetch_add", peer, slots, values)
        return self._observed(peer, slots, self._atomics.fetch_add(peer, slots, values))

    def compare_swap(self, peer: int, slots: Slots, expected: Values, values: Values) -> Array:
        self._link.poll()
        wanted, values = self._wrapped(expected), self._wrapped(values)
        # No counter holds a value outside its dtype, so such a swap must change nothing.
        values = np.where(wanted == expected, values, wanted)
        old = self._atomics.compare_swap(peer, slots, wanted, values)
        if np.count_nonzero(swapped := (old == wanted) & (old != values)):
            steps = values[swapped].astype(object) - old[swapped].astype(object)
            self._journal.note("compare_swap", peer, slots[swapped], steps)
        return self._observed(peer, slots, old)

    def read(self, peer: int, slots: Slots) -> Array:
        self._link.poll()
        return self._observed(peer, slots, self._atomics.loader(peer, slots)())

    def write(self, slots: Slots, values: Values) -> None:
        values = self._wrapped(values)
        self._journal.note("write", self._rank, slots, values)
        self._atomics.store(slots, values)

    def wait(self, slots: Slots, cmp: str, values: Values, timeout: float | None) -> Array | None:
        load, compare = self._atomics.loader(self._rank, slots), COMPARISONS[cmp]
        seen = np.empty(len(slots), self._dtype)
        unmet = np.ones(len(slots), bool)

        def ready() -> bool:
            np.copyto(seen, load(), where=unmet)  # a slot keeps the value that satisfied it
            np.logical_not(compare(seen, values), out=unmet)
            return not np.count_nonzero(unmet)

        def describe() -> Wait:
            return self._describe("wait", slots[unmet], cmp, values[unmet], seen[unmet])

        if not (passed := self._link.wait(ready, describe, timeout)):
            if unmet.all():
                return None
            slots, seen = slots[~unmet], seen[~unmet]
        self._journal.note_wait(slots)
        self._link.sightings.note(self, self._rank, slots, seen)
        return seen if passed else None

    def wait_any(
        self, slots: Slots, cmp: str, values: Values, timeout: float | None
    ) -> Slots | None:
        load, compare = self._atomics.loader(self._rank, slots), COMPARISONS[cmp]
        seen = met = values

        def ready() -> bool:
            nonlocal seen, met
            seen = load()
            met = compare(seen, values)
            return bool(np.count_nonzero(met))

        def describe() -> Wait:
            return self._describe("wait_any", slots, cmp, values, seen)

        if not self._link.wait(ready, describe, timeout):
            return None
        observed = np.unique(slots[met])
        self._journal.note_wait(observed)
        self._link.sightings.note(self, self._rank, slots, seen)  # it has loaded the others too
        return observed

    def loader(self, peer: int, positions: Slots) -> Callable[[], Array]:
        return self._atomics.loader(peer, positions)

    def unchanged(self, peer: int, slots: Slots, held: Array) -> list[Unmet]:
        """Describes slots that an idle core watches in vain."""
        return self._unmet(peer, slots, None, np.zeros_like(slots), held.view(self._dtype))

    def _observed(self, peer: int, slots: Slots, held: Array) -> Array:
        self._link.acquire()
        self._link.sightings.note(self, peer, slots, held)
        return held

    def _wrapped(self, values: Values) -> Array:
        """A copy in the signal's dtype."""
        if values.dtype.hasobject:
            values = (values % (1 << 64)).astype(np.uint64)
        return values.astype(self._dtype, order="C")

    def _describe(self, verb: str, slots: Slots, cmp: str, wanted: Values, held: Array) -> Wait:
        return Wait(verb, tuple(self._unmet(self._rank, slots, cmp, wanted, held)))

    def _unmet(
        self, owner: int, slots: Slots, cmp: str | None, wanted: Values, held: Array
    ) -> list[Unmet]:
        rows = np.stack([slots, wanted, held, self._initial[slots]], axis=1, dtype=object).tolist()
        signal = self._journal.signal
        return [Unmet(Address(signal, owner, slot), cmp, *rest) for slot, *rest in rows]
