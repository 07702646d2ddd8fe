"""Says why a run could not finish."""

from ranks import _wording as wording
from ranks._sim.machine import MOST_FUTILE_LOADS, Machine, Thread
from ranks._sim.state import Change, Condition, Operation, Slot

_MOST_RANKS = 8


def describe_deadlock(machine: Machine) -> str:
    """Each stuck rank, beginning with those whose waits say the most."""
    return wording.deadlock(
        [(thread.rank, _describe(machine, thread)) for thread in _stuck(machine)],
        [thread.rank for thread in machine.threads if thread.finished],
    )


def describe_step_limit(machine: Machine) -> str:
    running = [thread for thread in machine.threads if not thread.finished and not thread.error]
    running.sort(key=lambda thread: -thread.operations)
    return "\n  ".join(
        [
            f"the program has not ended after {machine.max_steps:,} steps, the step limit",
            *(f"rank {thread.rank} is at {thread.last_site}" for thread in running[:_MOST_RANKS]),
            "fix: look for a loop that never ends; if the program is just long, raise max_steps",
        ]
    )


def insight(machine: Machine) -> int:
    """Higher if the report can name the update that is to blame."""
    return _was_satisfied(_stuck(machine)[0])


def cast(machine: Machine) -> list[Operation]:
    """The operations that tell how the first rank got stuck."""
    thread = _stuck(machine)[0]
    lost = (wait for wait in thread.pending if any(map(_lost_by, wait.conditions)))
    blocker = next(lost, _blocker(thread))
    slots = [place for place in blocker.places[:1] if isinstance(place, Slot)]
    return [blocker, *(change.operation for slot in slots for change in list(slot.changes)[-3:])]


def _stuck(machine: Machine) -> list[Thread]:
    stuck = [thread for thread in machine.threads if not thread.finished]
    return sorted(stuck, key=lambda t: (not _was_satisfied(t), not _blocker(t).places))


def _blocker(thread: Thread) -> Operation:
    return next(iter(thread.pending))


def _describe(machine: Machine, thread: Thread) -> list[str]:
    operation, rank = _blocker(thread), thread.rank
    if operation.verb in ("sync", "allocate"):
        absent = [
            other.rank
            for other in machine.threads
            if other.finished or _blocker(other).verb != operation.verb
        ]
        return [wording.unmet_gathering(rank, operation.verb, absent, operation.site)]
    if thread.futile_loads >= MOST_FUTILE_LOADS:
        place = operation.places[0]
        if not isinstance(place, Slot):
            return [
                f"rank {rank} polls window {place.name!r}, which stays as it is ({operation.site})"
            ]
        return [
            f"rank {rank} polls {place} on rank {place.rank}, but it stays {place.value} "
            f"({operation.site})",
            f"  {_last_writers(machine, place)}",
        ]
    conditions = [condition for wait in thread.pending for condition in wait.conditions]
    slot, cmp, wanted = condition = next(filter(_lost_by, conditions), conditions[0])
    unmet = wording.unmet_wait(rank, slot.name, slot.index, cmp, wanted, slot.value)
    lines = [f"{unmet} ({operation.site})"]
    if others := {other.slot.index for other in conditions} - {slot.index}:
        lines.append(wording.other_slots(operation.verb, others))
    lines.append(f"  {_last_writers(machine, slot)}")
    if lost := _lost_by(condition):
        lines += wording.lost_value(_told(lost), wanted)
    return lines


def _last_writers(machine: Machine, slot: Slot) -> str:
    unseen = _since_last_seen(slot)
    writers = {change.operation.rank for change in unseen}
    silent = [t.rank for t in machine.threads if t.finished and t.rank not in writers]
    some_forgotten = len(unseen) == slot.changes.maxlen
    return wording.last_writers(list(map(_told, slot.changes)), [] if some_forgotten else silent)


def _told(change: Change) -> wording.SlotChange:
    operation, before, after = change
    return wording.SlotChange(operation.rank, operation.verb, operation.site, before, after)


def _since_last_seen(slot: Slot) -> list[Change]:
    return [change for change in slot.changes if change.operation.time > slot.seen_at]


def _lost_by(condition: Condition) -> Change | None:
    """The update that took away a value for which the rank now waits."""
    unseen = _since_last_seen(condition.slot)
    for earlier, change in reversed(list(enumerate(unseen))):
        jumped = condition.cmp == "==" and change.before < condition.wanted < change.after
        wiped = change.operation.verb == "write" and earlier > 0
        if jumped or wiped or (earlier > 0 and condition.holds_for(change.before)):
            return change
    return None


def _was_satisfied(thread: Thread) -> bool:
    return any(_lost_by(condition) for wait in thread.pending for condition in wait.conditions)
