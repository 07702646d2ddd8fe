"""What each operation does to memory."""

from ranks._sim.state import Change, Operation, Place


def apply(operation: Operation) -> Place | None:
    """Carries out an operation, and returns the place that it changed, if any."""
    verb = operation.verb
    if verb in ("put", "store"):
        operation.copy.array[operation.region.key] = operation.data
        operation.copy.value += 1
        return operation.copy
    if verb == "load":
        assert operation.data is not None
        operation.region.copy_from(operation.copy.array, operation.data)
    elif operation.conditions:
        operation.before = operation.conditions[0].slot.value
        operation.observed = tuple(
            dict.fromkeys(c.slot for c in operation.conditions if c.holds_for(c.slot.value))
        )
        for slot in operation.observed:
            slot.seen_at = operation.time
    elif operation.peer >= 0:
        return _apply_to_slot(operation)
    return None


def exact_result(operation: Operation, before: int) -> int | None:
    """What an operation leaves in a slot that held `before`, unwrapped. None if it only loads."""
    match operation.verb:
        case "add" | "fetch_add" if operation.value:
            return before + operation.value
        case "set" | "write":
            return operation.value
        case "compare_swap" if before == operation.expected:
            return operation.value
    return None


def _apply_to_slot(operation: Operation) -> Place | None:
    slot = operation.slot
    operation.before = slot.value
    if operation.verb in ("read", "fetch_add", "compare_swap"):
        operation.observed = (slot,)
    if operation.verb == "read":
        slot.polled_at = operation.time
    result = exact_result(operation, slot.value)
    if result is None:
        return None
    operation.changed = True
    slot.value = slot.wrapped(result)
    slot.senders.add(operation.rank)
    slot.changes.append(Change(operation, operation.before, slot.value))
    return slot
