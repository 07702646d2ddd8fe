"""What each operation does to memory."""

import numpy as np

from ranks._backend import Array
from ranks._comparisons import COMPARISONS
from ranks._sim.operation import Location, Operation


def fetch(operation: Operation) -> None:
    """Gives an operation its data or value, from its sources as they are now."""
    assert operation.sources
    operation.observed = operation.sources.slots
    result = operation.sources.evaluate()
    if operation.selection is not None:
        result = result.reshape(-1)[operation.selection]
    if operation.does.on == "signal":
        operation.value = int(result)
    else:
        operation.data = result


def compares_true(wait: Operation, values: Array, wanted: Array) -> bool:
    """Whether these values of a window would satisfy a wait that wants those."""
    with np.errstate(all="ignore"):  # NaN is a usual fill
        return bool(COMPARISONS[wait.cmp](values, wanted).all())


def apply(operation: Operation) -> Location | None:
    """Carries out an operation, and returns the location that it changed, if any."""
    on = operation.does.on
    if operation.conditions:
        _pass_wait(operation)
    elif on == "window":
        return _apply_to_window(operation)
    elif on == "signal":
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
    if wait.verb == "wait":  # its one condition holds, or it would not be passing
        wait.observed = (wait.slot,)
    else:
        met = [each.slot for each in wait.conditions if each.holds_for(each.slot.value)]
        wait.observed = tuple(dict.fromkeys(met))
    for slot in wait.observed:
        slot.seen_at = wait.time
        slot.updates_at_wait = slot.updates_at_look = slot.updates


def _apply_to_window(operation: Operation) -> Location | None:
    buffer, data, key = operation.buffer, operation.data, operation.region.key
    if data is None:  # its `via` has raised
        return None
    if not operation.does.writes:
        operation.region.copy_from(buffer.array, data)
        return None
    if operation.sources or buffer.is_flat or buffer.is_scratch:
        # A polling loop may store the same bytes in each turn, and that is no news.
        before = buffer.array[key]
        if buffer.is_flat:
            operation.overwritten = before
        if before.tobytes() == data.tobytes():
            return None
    buffer.array[key] = data
    buffer.value += 1
    return buffer


def _apply_to_slot(operation: Operation) -> Location | None:
    slot, does = operation.slot, operation.does
    operation.before = before = slot.value
    if does.observes:
        operation.observed = (slot,)
    if not does.writes and operation.rank == slot.rank:
        slot.updates_at_look = slot.updates
    result = exact_result(operation, before)
    if result is None:
        return None
    operation.changed = True
    slot.update(operation, result)
    return slot
