"""Puts violations into words: what happened, the missing edge, and the likely fix."""

import numpy as np

from ranks._checker import names
from ranks._checker.causes import Cause
from ranks._checker.event import Observation
from ranks._checker.names import by
from ranks._checker.overtaking import source_rank, why_it_overtakes
from ranks._checker.violation import Violation
from ranks._region import Region
from ranks._sim.effects import exact_result
from ranks._sim.operation import Buffer, Operation, Slot
from ranks._wording import numbered


def message(violation: Violation) -> str:
    describe = {
        "race": _race,
        "signal-race": _signal_race,
        "uninitialized": _uninitialized,
        "overflow": _overflow,
        "flag": _flag,
    }[violation.kind]
    return "\n  ".join(describe(violation))


def _race(violation: Violation) -> list[str]:
    cause, buffer = violation.cause, violation.location
    assert cause and cause.accesses and isinstance(buffer, Buffer)
    left, right = (access.region for access in cause.accesses)
    rows = buffer.name_rows(buffer.rows_of(np.intersect1d(left.row_numbers(), right.row_numbers())))
    return [
        f"{by(cause.first)} and {by(cause.second)} touch {rows}{_columns(buffer, left, right)} "
        f"of {buffer} on rank {buffer.rank}, in no fixed order",
        *_harm_of_a_copy(cause, f"{rows} of {buffer.name!r}"),
        *_is_no_poll(cause, buffer),
        *_missing_edge(cause),
    ]


def _is_no_poll(cause: Cause, buffer: Buffer) -> list[str]:
    """A port of a polling loop may look at a flag in the data with a plain load."""
    assert cause.accesses
    reads = [access.event.operation for access in cause.accesses if not access.writes]
    if cause.edge != "none" or not buffer.request.unit_bytes or not reads:
        return []
    return [
        f"the window has atomic_bytes, but this {reads[0].call} is no atomic load: only poll() "
        "and wait() are"
    ]


def _harm_of_a_copy(cause: Cause, rows: str) -> list[str]:
    """A copy both reads and writes, so the headline alone does not say which part races."""
    first, second = cause.first, cause.second
    assert cause.accesses
    if not first.sources or cause.edge != "same rank" or second.verb == "free":
        return []
    one, other = f"the {names.call(first)}", f"the {names.call(second)}"
    if names.call(first) == names.call(second):
        one, other = f"the first {first.call}", "the second"
    if not cause.accesses[0].writes:
        return [f"{other} overwrites {rows} while {one} may still be reading it"]
    if (source := source_rank(first)) is not None and not cause.accesses[1].writes:
        return [f"the copy from rank {source} may not have arrived"]
    return [f"{other} may come before {one} has written {rows}"]


def _signal_race(violation: Violation) -> list[str]:
    cause, slot = violation.cause, violation.location
    assert cause and isinstance(slot, Slot)
    if cause.edge == "shared line":
        return _shared_line(cause.first, cause.second)
    pair = cause.first, cause.second
    meets_a_load = not all(each.changed and each.slot is slot for each in pair)
    harm = "a plain store meets a load" if meets_a_load else "an update can be lost"
    headline = (
        f"{by(cause.first)} and {by(cause.second)} reach {slot} on rank {slot.rank} "
        f"in no fixed order, so {harm}"
    )
    if cause.edge != "none":
        return [headline, *_missing_edge(cause)]
    if meets_a_load:
        other, sync = (
            ("core", "core.sync()") if pair[0].rank == pair[1].rank else ("rank", "barrier")
        )
        return [
            headline,
            f"a write is not atomic, so another {other} may not look at the slot while it is made",
            "fix: store with set(), which is atomic, and follow each set with rank.quiet(); "
            f"or put a {sync} between the two",
        ]
    if any(operation.verb == "write" for operation in pair):
        return [
            headline,
            "a write is a plain store: it erases whatever lands before it, unseen",
            "fix: clear a slot only after waiting for all of its updates, and send no more until "
            "the clear is known (a barrier after it, or a signal); or count up and never clear",
        ]
    return [
        headline,
        "a set erases whatever lands before it",
        "fix: give each writer a slot of its own, use add for both, or put a barrier between them",
    ]


def _shared_line(first: Operation, second: Operation) -> list[str]:
    slot, line = first.slot, first.slot.request.unit_bytes
    assert line
    slots = numbered("slot", (slot.index, second.slot.index))
    stores = [each.verb for each in (first, second) if each.does.writes == "store"]
    harm = f"the {stores[0]} can undo the other update"
    if len(stores) == 2:
        harm = f"either {stores[0] if stores[0] == stores[1] else 'store'} can undo the other"
    return [
        f"{by(first)} and {by(second)} reach {slot} and {second.slot} on rank {slot.rank} in no "
        "fixed order, so an update can be lost",
        f"{slots} lie in one {line}-byte line, so {harm}",
        f"fix: space the slots out, {line // slot.dtype.itemsize} apart, or use add for both",
    ]


def _uninitialized(violation: Violation) -> list[str]:
    (read,), buffer = violation.operations, violation.location
    assert isinstance(buffer, Buffer)
    headline = (
        f"{by(read)} takes elements that nothing has written, in "
        f"{buffer.name_rows(violation.rows)} of {buffer} on rank {buffer.rank}"
    )
    if violation.cause:
        return [headline, f"{by(violation.cause.first)} is still in flight: mend that race first"]
    if buffer.is_scratch:
        return [headline, "fix: let a write or a copy to it land first, or allocate with fill="]
    return [headline, "fix: read only what was sent, after waiting for it; or allocate with fill="]


def _flag(violation: Violation) -> list[str]:
    *earlier, last = violation.operations
    who, flag = names.actor(last), last.flag
    if earlier:
        return [
            f"{who} calls set_flag({flag}) again ({last.site}) before it has waited for the last "
            f"set ({earlier[0].site})",
            "a flag is one bit, so one of the two sets is lost",
            f"fix: call wait_flag({flag}) between them, or give each its own id",
        ]
    if last.verb == "set_flag":
        return [
            f"{who} returns without a wait for its set_flag({flag}) ({last.site})",
            "the flag stays set, and would release a wait in the next kernel too soon",
            f"fix: call wait_flag({flag}) before the kernel returns, or leave out the last set",
        ]
    return [
        f"{who} calls wait_flag({flag}) ({last.site}), but that flag is not set",
        "the wait orders nothing here, and on a device it would never end",
        f"fix: call set_flag({flag}) before it, with the same pipes and id",
    ]


def _overflow(violation: Violation) -> list[str]:
    (update,) = violation.operations
    slot, exact = update.slot, exact_result(update, update.before)
    assert exact is not None
    limits = np.iinfo(slot.dtype)
    return [
        f"{by(update)} takes {slot} on rank {slot.rank} from {update.before} to {exact}, "
        f"which wraps to {slot.wrapped(exact)}",
        f"{slot.dtype} holds {limits.min} to {limits.max}",
        *_overflow_fix(update, exact),
    ]


def _overflow_fix(update: Operation, exact: int) -> list[str]:
    slot, fixes = update.slot, []
    if exact < 0 and slot.dtype.kind == "u":
        fixes.append("use a signed dtype, or subtract only what has been added")
    elif -(2**63) <= exact < 2**63:
        fixes.append("use a wider dtype, such as int64")
    if update.does.writes == "add" and slot.wrapped(update.value) == update.value:
        fixes.append("clear the counter each round")
    return [f"fix: {', or '.join(fixes)}"] if fixes else []


def _missing_edge(cause: Cause) -> list[str]:
    first, second = cause.first, cause.second
    if cause.edge == "same rank":
        return why_it_overtakes(first, second, cause.flag)
    if cause.edge == "sync" and names.pipe_of(first):
        return [
            "only a sync or another core's barrier lies between them, and neither drains this "
            f"core's pipes: the {first.call} may still be in flight",
            f"fix: call {names.quiet(first)} after the {first.call}; if another core calls the "
            "sync or barrier, call core.sync() before it too",
        ]
    if cause.edge == "sync":
        return [
            f"only a sync lies between them, and a sync completes nothing: the {first.call} "
            "may still be in flight",
            f"fix: use barrier() instead, or call {names.quiet(first)} before the sync",
        ]
    if cause.edge == "two cores":
        cores = numbered("core", (first.core or 0, second.core or 0))
        drain = (
            f"{names.quiet(first)} after the {first.call}, and then "
            if first.does.lands_later
            else ""
        )
        return [
            f"{cores} of rank {first.rank} are in no fixed order",
            f"fix: call {drain}core.sync() between them; or give each core its own rows",
        ]
    if cause.heard:
        return _what_the_wait_lacks(cause, cause.heard)
    return [
        "no signal or barrier orders the two, in either direction",
        f"fix: follow {by(first)} with {_announcement(first, second)}, and have "
        f"{names.actor(second)} wait for that; or use separate rows",
    ]


def _what_the_wait_lacks(cause: Cause, heard: Observation) -> list[str]:
    first, second, released = cause.first, cause.second, _released(heard)
    if cause.edge == "other unit":
        assert cause.update
        return [
            f"the {heard.observer.call} ({heard.observer.site}) saw {names.unit(cause.update)} "
            f"arrive, which says nothing of {names.unit(first)}: units land in any order",
            "fix: put a flag in each unit and wait for them all, or send a signal after the data",
        ]
    if cause.edge == "unfinished load":
        return [
            f"{by(heard.observer)} observes {heard.location} when it lands, but the "
            f"{names.call(second)} does not come after that landing",
            why_it_overtakes(heard.observer, second)[-1],
        ]
    if cause.edge == "signal overtakes":
        assert cause.update
        listener = heard.observer.rank
        relayed = f", and rank {second.rank} heard of it from there"
        return [
            f"{released} {by(cause.update)}{'' if listener == second.rank else relayed}",
            *why_it_overtakes(first, cause.update),
        ]
    if cause.edge == "stale signal":
        sender = first.actor if first.actor in heard.stale else min(heard.stale)
        return [
            f"{released} a stale signal: {by(heard.updates[sender].operation)}. That was "
            f"its signal for round {heard.stale[sender]}; it had already released the previous "
            "round's wait, and the slot was not reset",
            "fix: count rounds (wait for >= the round's number) or clear the slot, "
            "and acknowledge each read before the rows are sent again",
        ]
    if cause.edge == "incomplete wait":
        if spokesman := _update_by_a_sibling(first, heard):
            drain = f"{names.quiet(first)} and then " if first.does.lands_later else ""
            return [
                f"{released} {by(spokesman)}, but nothing puts core {first.core}'s {first.call} "
                f"before that {spokesman.call}",
                f"fix: call {drain}core.sync() between the {first.call} and the {spokesman.call}; "
                f"or wait for every sender, {names.actor(first)} included",
            ]
        senders = "the slot's first value" if isinstance(heard.location, Slot) else "its fill"
        if updates := [event.operation for event in heard.updates.values()]:
            senders = f"{numbered('rank', (each.rank for each in updates))} ({updates[-1].site})"
        return [
            f"{released} {senders}, with no signal that follows this {first.call}",
            f"fix: wait for every sender, {names.actor(first)} included, before reading its rows; "
            "if a sender that is a round ahead can fill the count, give each round its own slot",
        ]
    if cause.edge == "early signal":
        return [
            f"{released} {by(heard.updates[first.actor].operation)}, which was sent before this "
            f"{first.call} and so says nothing of it",
            f"fix: follow the {first.call} with {_announcement(first, second)}, and wait for that "
            f"signal before the {second.call}",
        ]
    if cause.edge == "early acknowledgement":
        return [
            f"{released} {by(heard.updates[first.actor].operation)}, which was sent before this "
            f"{first.call} was over",
            f"fix: acknowledge after the {first.call}, and wait for that acknowledgement before "
            f"the {second.call}",
        ]
    earlier = heard.updates[second.actor].operation
    return [
        f"{released} an earlier signal, {by(earlier)}, which was sent "
        f"before this {second.call}; and nothing tells {names.actor(second)} that the read is over",
        f"fix: if the {second.call} reuses the rows, wait for an acknowledgement of the read or "
        f"use separate regions; if the read is for it, follow the {second.call} with "
        f"{_announcement(second, first)}, and wait for that",
    ]


def _update_by_a_sibling(access: Operation, heard: Observation) -> Operation | None:
    """One from another core of the same launch, which may have been meant to speak for all."""
    updates = (event.operation for event in heard.updates.values())
    siblings = (each for each in updates if each.launch is access.launch and each.core is not None)
    return next((each for each in siblings if each.actor != access.actor), None)


def _announcement(access: Operation, other: Operation) -> str:
    """What tells the rank of `other` that `access` is complete. A fence serves only one peer."""
    if not access.does.lands_later:
        return "a signal"
    if access.peer != other.rank or source_rank(access) is not None:
        return f"{names.quiet(access)} and a signal"
    pipe = names.pipe_of(access)
    return f"{names.fence(access)} and a signal{f' on {pipe.name}' if pipe else ''}"


def _released(heard: Observation) -> str:
    observer, location = heard.observer, heard.location
    wanted = [f"for {c.slot} {c.cmp} {c.wanted}" for c in observer.conditions if c.slot is location]
    how = "was released by" if observer.does.blocks_until else "observed"
    return f"{by(observer, wanted[0] if wanted else f'of {location}')} {how}"


def _columns(buffer: Buffer, first: Region, second: Region) -> str:
    """The columns that two regions share, unless that is all of them."""
    shape = buffer.request.shape
    if len(shape) < 2:
        return ""
    if buffer.is_flat:
        shared = np.intersect1d(first.row_numbers(), second.row_numbers())
        columns = np.unique(np.unravel_index(shared, shape)[1]).tolist()
    else:
        both = first.column_masks()[0] & second.column_masks()[0]
        columns = [column for column, bit in enumerate(reversed(f"{both:b}")) if bit == "1"]
    return f", {numbered('column', columns)}," if len(columns) < shape[1] else ""
