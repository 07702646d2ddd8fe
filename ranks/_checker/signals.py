"""For one slot: the accesses that a later one could lose, or be lost to."""

from ranks._checker.order import Past, precedes
from ranks._sim.state import Operation


def _role(operation: Operation) -> str:
    if operation.verb in ("set", "write"):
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
        self._adds_and_loads: dict[object, Operation] = {}
        self._stores: dict[object, Operation] = {}

    def access(self, operation: Operation, past: Past) -> list[Operation]:
        """Records an access, and returns the earlier ones that it races with."""
        role = _role(operation)
        is_store = role in ("set", "write")
        earlier = self.remembered() if is_store else self._stores.values()
        rivals = [old for old in earlier if _clash(old, operation) and not precedes(old, past)]
        if role == "write":  # it clashes with everything, so it stands in for everything
            self._adds_and_loads.clear()
            self._stores.clear()
        # Nobody observes an add of 0, so its landing is known only through its own queue.
        route = operation.rank, operation.queue if operation.lands_later else None, role
        latest = self._stores if is_store else self._adds_and_loads
        if role != "load" or route not in latest or latest[route].key < operation.key:
            latest[route] = operation
        return rivals

    def remembered(self) -> list[Operation]:
        return [*self._stores.values(), *self._adds_and_loads.values()]
