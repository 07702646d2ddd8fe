"""For one slot, or one line of them: the accesses that a later one could lose, or be lost to."""

from typing import Literal

from ranks._checker.event import Event
from ranks._checker.pasts import Past
from ranks._sim.operation import Operation

Role = Literal["load", "add", "set", "write"]


def role_of(operation: Operation) -> Role:
    """What an operation has done to its own slot."""
    if operation.does.writes == "store":
        return "set" if operation.does.lands_later else "write"
    return "add" if operation.changed else "load"


def _clash(first: Operation, first_role: Role, second: Operation, second_role: Role) -> bool:
    roles = {first_role, second_role}
    if roles == {"set"}:
        return first.slot.wrapped(first.value) != first.slot.wrapped(second.value)
    return "write" in roles or roles == {"set", "add"}


class SlotShadow:
    """Keeps the latest access of each role by each route: who knows it, knows those before it."""

    __slots__ = ("_adds_and_loads", "_stores")

    def __init__(self) -> None:
        self._adds_and_loads: dict[tuple[Role, int, object], Event] = {}
        self._stores: dict[tuple[Role, int, object], Event] = {}

    def access(self, event: Event, role: Role, past: Past) -> list[Event]:
        """Records an access, and returns the earlier ones that it races with."""
        operation, is_store = event.operation, role in ("set", "write")
        rivals = []
        if is_store or self._stores:
            for earlier in (self._stores, self._adds_and_loads) if is_store else (self._stores,):
                for (its_role, _, _), old in earlier.items():
                    if not old.precedes(past) and _clash(old.operation, its_role, operation, role):
                        rivals.append(old)
        if role == "write":  # it clashes with everything, so it stands in for everything
            self._adds_and_loads.clear()
            self._stores.clear()
        # Nobody observes a load, so its landing is known only through its own queue.
        route = role, operation.actor, operation.queue if operation.does.lands_later else None
        latest = self._stores if is_store else self._adds_and_loads
        if role != "load" or route not in latest or latest[route].operation.key < operation.key:
            latest[route] = event
        return rivals

    def remembered(self) -> list[Event]:
        return [*self._stores.values(), *self._adds_and_loads.values()]


class LineShadow:
    """The updates of one line. A store rewrites all of it, and so can undo those of other slots."""

    def __init__(self) -> None:
        self._adds: list[Event] = []
        self._stores: list[Event] = []

    def update(self, event: Event, past: Past) -> list[Event]:
        """Records an update, and returns the earlier ones of other slots that it races with."""
        new, is_store = event.operation, event.operation.does.writes == "store"
        rivals = [
            old
            for old in (self.remembered() if is_store else self._stores)
            if old.operation.slot is not new.slot
            and old.operation.call_id != new.call_id
            and not old.precedes(past)
        ]
        if is_store:  # whatever would race with those that it follows will race with it
            for events in (self._adds, self._stores):
                events[:] = [
                    e for e in events if not (e.operation.slot is new.slot and e.precedes(past))
                ]
        elif self._adds:  # likewise, but an add must not scan all the others
            last = self._adds[-1]
            if last.operation.slot is new.slot and last.precedes(past):
                self._adds.pop()
        (self._stores if is_store else self._adds).append(event)
        return rivals

    def remembered(self) -> list[Event]:
        return [*self._stores, *self._adds]
