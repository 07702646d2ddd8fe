"""What each operation does to memory."""

from ranks._sim.operation import Change, Location, Operation


def apply(operation: Operation) -> Location | None:
    """Carries out an operation, and returns the location that it changed, if any."""
    if operation.conditions:
        _pass_wait(operation)
    elif operation.does.on == "window":
        return _apply_to_window(operation)
    elif operation.does.on == "signal":
        return _apply_to_slot(operation)
    return None


def exact_result(operation: Operation, before: int) -> int | None:
    """What an operation leaves in a slot that held `before`, unwrapped. None if it only loads."""
    match operation.does.writes:
        case "add" if operation.value:
            return before + operation.value
        case "store":
            return operation.value
        case "swap" if before == operation.expected:
            return operation.value
    return None


def _pass_wait(wait: Operation) -> None:
    wait.before = wait.conditions[0].slot.value
    wait.observed = tuple(
        dict.fromkeys(c.slot for c in wait.conditions if c.holds_for(c.slot.value))
    )
    for slot in wait.observed:
        slot.seen_at = wait.time


def _apply_to_window(operation: Operation) -> Location | None:
    buffer = operation.buffer
    assert operation.data is not None
    if not operation.does.writes:
        operation.region.copy_from(buffer.array, operation.data)
        return None
    buffer.array[operation.region.key] = operation.data
    buffer.value += 1
    return buffer


def _apply_to_slot(operation: Operation) -> Location | None:
    slot = operation.slot
    operation.before = slot.value
    if operation.does.observes:
        operation.observed = (slot,)
    if not operation.does.writes:
        slot.polled_at = operation.time
    result = exact_result(operation, slot.value)
    if result is None:
        return None
    operation.changed = True
    slot.value = slot.wrapped(result)
    slot.senders.add(operation.rank)
    slot.changes.append(Change(operation, operation.before, slot.value))
    return slot
