"""What each actor has last heard from the others. It decides no verdict, but explains races."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ranks._checker.event import Context, Event, Handover, Observation
from ranks._checker.pasts import Past
from ranks._sim.operation import Operation, Slot

_REMEMBERED_FLAGS = 8


class Observations:
    def __init__(self, size: int) -> None:
        self.contexts = {actor: Context(None, {}) for actor in range(size)}
        self._updates: defaultdict[Slot, dict[int, Event]] = defaultdict(dict)
        self._rounds: dict[tuple[Slot, int], int] = {}
        self._last_wait: dict[Slot, Observation] = {}

    def publish(self, event: Event) -> None:
        update = event.operation
        slot, sender = update.slot, update.actor
        updates = None if update.does.writes == "store" else self._updates.get(slot)
        if not updates:
            self._updates[slot] = {sender: event}
        elif sender not in updates or updates[sender].operation.key < update.key:
            self._updates[slot] = updates = updates.copy()  # an observation may hold the old one
            updates[sender] = event
        self._rounds[slot, sender] = self._rounds.get((slot, sender), 0) + 1

    def observe(self, observer: Operation, slot: Slot) -> None:
        updates, stale = self._updates[slot], {}
        last = self._last_wait.get(slot)
        if last and observer.conditions == last.observer.conditions:
            for sender, update in updates.items():
                if last.updates.get(sender) is update:
                    stale[sender] = self._rounds[slot, sender]
        heard = Observation(observer, slot, updates, stale)
        if observer.conditions:
            self._last_wait[slot] = heard
        self._hear(heard)

    def observe_stores(self, poll: Operation, stores: list[Event]) -> None:
        in_order = sorted(stores, key=lambda store: store.operation.key)
        self._hear(Observation(poll, poll.buffer, {e.operation.actor: e for e in in_order}, {}))

    def wait_flag(self, actor: int, flag: Handover) -> None:
        context = self.contexts[actor]
        self.contexts[actor] = context._replace(flags=(*context.flags, flag)[-_REMEMBERED_FLAGS:])

    def sync(self, actor: int) -> None:
        self.contexts[actor] = self.contexts[actor]._replace(syncs=self.contexts[actor].syncs + 1)

    def hand_over(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        """Cores pool what they have heard at a launch, at `core.sync` and at their end."""
        contexts = [self.contexts[actor] for actor in sources]
        heard = [
            (sender, each) for context in contexts for sender, each in context.by_sender.items()
        ]
        latest = [context.latest for context in contexts if context.latest]
        pooled = Context(
            max(latest, key=lambda each: each.observer.time, default=None),
            dict(sorted(heard, key=lambda item: item[1].updates[item[0]].operation.key)),
            max(context.syncs for context in contexts),
            max(context.core_syncs for context in contexts) + 1,
        )
        self.contexts |= dict.fromkeys(targets, pooled)

    def _hear(self, heard: Observation) -> None:
        _, by_sender, syncs, core_syncs, flags = self.contexts[heard.observer.actor]
        by_sender = by_sender.copy()  # earlier accesses hold the old one
        for sender, update in heard.updates.items():
            earlier = by_sender.get(sender)
            # A wait had to see what it saw. A poll may have seen it by chance, so the last counts.
            if (
                not (earlier and earlier.observer.does.blocks_until)
                or earlier.updates[sender].operation.key <= update.operation.key
            ):
                by_sender[sender] = heard
        self.contexts[heard.observer.actor] = Context(heard, by_sender, syncs, core_syncs, flags)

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
