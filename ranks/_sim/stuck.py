"""Says why a run could not finish."""

from ranks._sim.machine import MOST_FUTILE_LOADS, Machine, Thread
from ranks._sim.state import Change, Condition, Operation, Slot
from ranks._wording import numbered, unmet_wait

_MOST_RANKS = 8


def describe_deadlock(machine: Machine) -> str:
    """Each stuck rank, beginning with those whose waits say the most."""
    stuck = _stuck(machine)
    lines = [line for thread in stuck[:_MOST_RANKS] for line in _describe(machine, thread)]
    if rest := stuck[_MOST_RANKS:]:
        lines.append(f"also stuck: {numbered('rank', (thread.rank for thread in rest))}")
    if finished := [thread.rank for thread in machine.threads if thread.finished]:
        lines.append(f"{numbered('rank', finished)} finished")
    return "\n  ".join(lines)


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
        what = "sync or barrier" if operation.verb == "sync" else "a window or signal allocation"
        absent = [
            other.rank
            for other in machine.threads
            if other.finished or _blocker(other).verb != operation.verb
        ]
        return [f"rank {rank} waits in {what} for {numbered('rank', absent)} ({operation.site})"]
    if thread.futile_loads >= MOST_FUTILE_LOADS:
        place = operation.places[0]
        if not isinstance(place, Slot):
            return [f"rank {rank} polls window {place.name!r}, which is still ({operation.site})"]
        return [
            f"rank {rank} polls {place} on rank {place.rank}, but it stays {place.value} "
            f"({operation.site})",
            f"  {_last_writers(machine, place)}",
        ]
    conditions = [condition for wait in thread.pending for condition in wait.conditions]
    slot, cmp, wanted = condition = next(filter(_lost_by, conditions), conditions[0])
    lines = [
        f"{unmet_wait(rank, slot.name, slot.index, cmp, wanted, slot.value)} ({operation.site})"
    ]
    if others := {other.slot.index for other in conditions} - {slot.index}:
        joint = "or any of" if operation.verb == "wait_any" else "and likewise for"
        lines.append(f"  {joint} {numbered('slot', others)}")
    return [*lines, f"  {_last_writers(machine, slot)}", *_what_became_of(condition)]


def _last_writers(machine: Machine, slot: Slot) -> str:
    adders: set[int] = set()
    parts = []
    for change in reversed(slot.changes):
        operation = change.operation
        if operation.verb in ("set", "write"):
            how = "set" if operation.verb == "set" else "written"
            parts.append(f"{how} to {change.after} by rank {operation.rank} ({operation.site})")
            break
        adders.add(operation.rank)
    if adders:
        last = slot.changes[-1].operation
        parts.append(f"added to by {numbered('rank', adders)}")
        parts[-1] += f", last by rank {last.rank}" * (len(adders) > 1) + f" ({last.site})"
    text = ", then ".join(parts) or "nobody has written it"
    writers = {change.operation.rank for change in _since_last_seen(slot)}
    silent = [t.rank for t in machine.threads if t.finished and t.rank not in writers]
    complete = len(slot.changes) != slot.changes.maxlen or bool(len(parts) > bool(adders))
    if silent and complete:
        text += f"; {numbered('rank', silent)} finished without signalling"
    return text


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


def _what_became_of(condition: Condition) -> list[str]:
    change = _lost_by(condition)
    if not change:
        return []
    operation, wanted = change.operation, condition.wanted
    how = (
        f"rank {operation.rank}'s {operation.verb} ({operation.site}) "
        f"took it from {change.before} to {change.after}"
    )
    if change.after > change.before and operation.verb != "write":
        return [
            f"  it passed {wanted}: {how} before the wait saw {wanted}",
            f"  fix: wait for >= {wanted}, or keep the sender from running ahead",
        ]
    return [
        f"  an update was erased: {how}",
        "  fix: clear a counter only when no update can be on its way, as before a barrier",
    ]
