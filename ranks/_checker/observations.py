"""What each actor has last heard from the others. It decides no verdict, but explains races."""

from collections import defaultdict
from collections.abc import Iterator

from ranks._checker.event import Context, Event, Observation, Past
from ranks._sim.operation import Operation, Slot


class Observations:
    def __init__(self, size: int) -> None:
        self.contexts = {actor: Context(None, {}, 0) for actor in range(size)}
        self._updates: defaultdict[Slot, dict[int, Event]] = defaultdict(dict)
        self._rounds: defaultdict[tuple[Slot, int], int] = defaultdict(int)
        self._last_wait: dict[Slot, Observation] = {}

    def publish(self, event: Event) -> None:
        update = event.operation
        slot, sender = update.slot, update.actor
        updates = {} if update.does.writes == "store" else self._updates[slot]
        if sender not in updates or updates[sender].operation.key < update.key:
            updates = {**updates, sender: event}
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
        heard = Observation(observer, slot, updates, stale)
        if observer.conditions:
            self._last_wait[slot] = heard
        _, by_sender, syncs = self.contexts[observer.actor]
        newest = {
            sender: heard
            for sender, update in updates.items()
            if sender not in by_sender or _supersedes(update.operation, by_sender[sender])
        }
        self.contexts[observer.actor] = Context(heard, by_sender | newest, syncs)

    def sync(self, actor: int) -> None:
        self.contexts[actor] = self.contexts[actor]._replace(syncs=self.contexts[actor].syncs + 1)

    def relay(self, issued: Operation, actor: int, past: Past) -> Observation | None:
        """A third party's wait, through which `actor` knows of a signal that followed `issued`."""
        sender = issued.actor
        for other, context in self.contexts.items():
            if other not in (sender, actor) and (heard := context.by_sender.get(sender)):
                update = heard.updates[sender]
                if update.operation.key > issued.key and update.precedes(past):
                    return heard
        return None

    def remembered(self) -> Iterator[Event]:
        """The updates that `relay` may yet ask about."""
        for updates in self._updates.values():
            yield from updates.values()
        for context in self.contexts.values():
            yield from (heard.updates[sender] for sender, heard in context.by_sender.items())


def _supersedes(update: Operation, earlier: Observation) -> bool:
    """A wait had to see what it saw. A poll may have seen it by chance, so the latest counts."""
    heard = earlier.updates[update.actor].operation
    return not earlier.observer.conditions or heard.key <= update.key
