"""For one slot: the accesses that a later one could lose, or be lost to."""

from ranks._checker.event import Event, Past
from ranks._sim.operation import Operation


def _role(operation: Operation) -> str:
    if operation.does.writes == "store":
        return operation.verb
    return "add" if operation.changed else "load"


def _clash(first: Operation, second: Operation) -> bool:
    roles = {_role(first), _role(second)}
    if roles == {"set"}:
        return first.slot.wrapped(first.value) != first.slot.wrapped(second.value)
    return "write" in roles or roles == {"set", "add"}


class SlotShadow:
    """Keeps the latest access of each role by each route: who knows it, knows those before it."""

    def __init__(self) -> None:
        self._adds_and_loads: dict[object, Event] = {}
        self._stores: dict[object, Event] = {}

    def access(self, event: Event, past: Past) -> list[Event]:
        """Records an access, and returns the earlier ones that it races with."""
        operation = event.operation
        role, is_store = _role(operation), operation.does.writes == "store"
        earlier = self.remembered() if is_store else self._stores.values()
        rivals = [e for e in earlier if _clash(e.operation, operation) and not e.precedes(past)]
        if role == "write":  # it clashes with everything, so it stands in for everything
            self._adds_and_loads.clear()
            self._stores.clear()
        # Nobody observes an add of 0, so its landing is known only through its own queue.
        route = operation.actor, operation.queue if operation.does.lands_later else None, role
        latest = self._stores if is_store else self._adds_and_loads
        if role != "load" or route not in latest or latest[route].operation.key < operation.key:
            latest[route] = event
        return rivals

    def remembered(self) -> list[Event]:
        return [*self._stores.values(), *self._adds_and_loads.values()]
