"""What each rank has last heard from the others. It decides nothing, and explains much."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ranks._checker.order import Past, precedes
from ranks._sim.state import Operation, Slot


class Heard(NamedTuple):
    """A wait or a poll, and the updates that it observed: the last issued by each rank."""

    observer: Operation
    slot: Slot
    updates: dict[int, Operation]
    stale: dict[int, int]  # the round of each update that had already released the same wait


class Context(NamedTuple):
    """What a rank had heard when it made an access."""

    latest: Heard | None
    by_sender: dict[int, Heard]
    syncs: int


class Hearsay:
    def __init__(self, size: int) -> None:
        self.contexts = [Context(None, {}, 0) for _ in range(size)]
        self._updates: defaultdict[Slot, dict[int, Operation]] = defaultdict(dict)
        self._rounds: defaultdict[tuple[Slot, int], int] = defaultdict(int)
        self._last_wait: dict[Slot, Heard] = {}

    def publish(self, update: Operation) -> None:
        slot, sender = update.slot, update.rank
        updates = {} if update.verb in ("set", "write") else self._updates[slot]
        if sender not in updates or updates[sender].key < update.key:
            updates = {**updates, sender: update}
        self._updates[slot] = updates
        self._rounds[slot, sender] += 1

    def observe(self, observer: Operation, slot: Slot) -> None:
        updates, stale = self._updates[slot], {}
        last = self._last_wait.get(slot)
        if last and observer.conditions == last.observer.conditions:
            stale = {
                sender: self._rounds[slot, sender]
                for sender, update in updates.items()
                if last.updates.get(sender) is update
            }
        heard = Heard(observer, slot, updates, stale)
        if observer.conditions:
            self._last_wait[slot] = heard
        _, by_sender, syncs = self.contexts[observer.rank]
        newest = {
            sender: heard
            for sender, update in updates.items()
            if sender not in by_sender or _supersedes(update, by_sender[sender])
        }
        self.contexts[observer.rank] = Context(heard, by_sender | newest, syncs)

    def sync(self, rank: int) -> None:
        self.contexts[rank] = self.contexts[rank]._replace(syncs=self.contexts[rank].syncs + 1)

    def relay(self, issued: Operation, rank: int, past: Past) -> Heard | None:
        """A third rank's wait, through which `rank` knows of a signal that followed `issued`."""
        sender = issued.rank
        for other, context in enumerate(self.contexts):
            if other not in (sender, rank) and (heard := context.by_sender.get(sender)):
                update = heard.updates[sender]
                if update.key > issued.key and precedes(update, past):
                    return heard
        return None

    def remembered(self) -> Iterator[Operation]:
        """The updates that `relay` may yet ask about."""
        for updates in self._updates.values():
            yield from updates.values()
        for context in self.contexts:
            yield from (heard.updates[sender] for sender, heard in context.by_sender.items())


def _supersedes(update: Operation, earlier: Heard) -> bool:
    """A wait had to see what it saw. A poll may have seen it by chance, so the latest counts."""
    return not earlier.observer.conditions or earlier.updates[update.rank].key <= update.key
