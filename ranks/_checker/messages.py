"""Puts violations into words: what happened, the missing edge, and the likely fix."""

import numpy as np

from ranks._checker.causes import Cause
from ranks._checker.checker import Violation
from ranks._checker.event import Observation
from ranks._sim.effects import exact_result
from ranks._sim.operation import Operation, Slot
from ranks._wording import numbered


def message(violation: Violation) -> str:
    describe = {
        "race": _race,
        "signal-race": _signal_race,
        "uninitialized": _uninitialized,
        "overflow": _overflow,
    }[violation.kind]
    return "\n  ".join(describe(violation))


def _race(violation: Violation) -> list[str]:
    assert violation.cause
    first, second = violation.cause.first, violation.cause.second
    rows = np.intersect1d(first.region.row_numbers(), second.region.row_numbers()).tolist()
    return [
        f"{_by(first)} and {_by(second)} touch {numbered('row', rows)}{_columns(first, second)} "
        f"of window {first.buffer.name!r} on rank {first.peer}, in no fixed order",
        *_missing_edge(violation.cause),
    ]


def _signal_race(violation: Violation) -> list[str]:
    assert violation.cause
    cause, slot = violation.cause, violation.cause.first.slot
    pair = cause.first, cause.second
    meets_a_load = not all(operation.changed for operation in pair)
    harm = "a plain store meets a load" if meets_a_load else "an update can be lost"
    headline = (
        f"{_by(cause.first)} and {_by(cause.second)} reach {slot} on rank {slot.rank} "
        f"in no fixed order, so {harm}"
    )
    if cause.edge != "none":
        return [headline, *_missing_edge(cause)]
    if meets_a_load:
        return [
            headline,
            "a write is not atomic, so another rank may not look at the slot while it is made",
            "fix: store with set(), which is atomic, and follow each set with rank.quiet(); "
            "or put a barrier between the two",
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


def _uninitialized(violation: Violation) -> list[str]:
    (read,) = violation.operations
    headline = (
        f"{_by(read)} takes elements that nothing has written, in "
        f"{numbered('row', violation.rows)} of window {read.buffer.name!r} on rank {read.peer}"
    )
    if violation.cause:
        return [headline, f"{_by(violation.cause.first)} is still in flight: mend that race first"]
    return [headline, "fix: read only what was sent, after waiting for it; or allocate with fill="]


def _overflow(violation: Violation) -> list[str]:
    (update,) = violation.operations
    slot, exact = update.slot, exact_result(update, update.before)
    assert exact is not None
    limits = np.iinfo(slot.dtype)
    return [
        f"{_by(update)} takes {slot} on rank {slot.rank} from {update.before} to {exact}, "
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
        return _why_it_overtakes(first, second)
    if cause.edge == "sync":
        return [
            f"only a sync lies between them, and a sync completes nothing: the {first.call} "
            "may still be in flight",
            f"fix: use barrier() instead, or call {_quiet(first)} before the sync",
        ]
    if cause.heard:
        return _what_the_wait_lacks(cause, cause.heard)
    return [
        "no signal or barrier orders the two, in either direction",
        f"fix: follow {_by(first)} with {_announcement(first, second)}, and have rank "
        f"{second.rank} wait for that; or use separate rows",
    ]


def _what_the_wait_lacks(cause: Cause, heard: Observation) -> list[str]:
    first, second, released = cause.first, cause.second, _released(heard)
    if cause.edge == "signal overtakes":
        signal, listener = heard.updates[first.actor].operation, heard.observer.rank
        relayed = f", and rank {second.rank} heard of it from there"
        return [
            f"{released} {_by(signal)}{'' if listener == second.rank else relayed}",
            *_why_it_overtakes(first, signal),
        ]
    if cause.edge == "stale signal":
        sender = first.actor if first.actor in heard.stale else min(heard.stale)
        return [
            f"{released} a stale signal: {_by(heard.updates[sender].operation)}. That was "
            f"its signal for round {heard.stale[sender]}; it had already released the previous "
            "round's wait, and the slot was not reset",
            "fix: count rounds (wait for >= the round's number) or clear the slot, "
            "and acknowledge each read before the rows are sent again",
        ]
    if cause.edge == "incomplete wait":
        senders = "the slot's first value"
        if updates := [event.operation for event in heard.updates.values()]:
            senders = f"{numbered('rank', (each.rank for each in updates))} ({updates[-1].site})"
        return [
            f"{released} {senders}, with no signal that follows this {first.call}",
            f"fix: wait for every sender, rank {first.rank} included, before reading its rows; "
            "if a sender that is a round ahead can fill the count, give each round its own slot",
        ]
    if cause.edge == "early signal":
        return [
            f"{released} {_by(heard.updates[first.actor].operation)}, which was sent before this "
            f"{first.call} and so says nothing of it",
            f"fix: follow the {first.call} with {_announcement(first, second)}, and wait for that "
            f"signal before the {second.call}",
        ]
    if cause.edge == "early acknowledgement":
        return [
            f"{released} {_by(heard.updates[first.actor].operation)}, which was sent before this "
            f"{first.call} was over",
            f"fix: acknowledge after the {first.call}, and wait for that acknowledgement before "
            f"the {second.call}",
        ]
    earlier = heard.updates[second.actor].operation
    return [
        f"{released} an earlier signal, {_by(earlier)}, which was sent "
        f"before this {second.call}; and nothing tells rank {second.rank} that the read is over",
        f"fix: if the {second.call} reuses the rows, wait for an acknowledgement of the read or "
        f"use separate regions; if the read is for it, follow the {second.call} with "
        f"{_announcement(second, first)}, and wait for that",
    ]


def _announcement(access: Operation, other: Operation) -> str:
    """What tells the rank of `other` that `access` is complete. A fence serves only one peer."""
    if not access.does.lands_later:
        return "a signal"
    return f"{_fence(access) if access.peer == other.rank else _quiet(access)} and a signal"


def _why_it_overtakes(issued: Operation, later: Operation) -> list[str]:
    """Why `later`, by the same rank, can take effect before `issued` has landed."""
    this, that = f"this {issued.call}", f"that {later.call}"
    if not later.does.lands_later:
        why = f"{that} acts at once, and no fence orders it after {this}, which may be in flight"
    elif later.queue != issued.queue:
        why = (
            f"{this} is on queue {issued.queue} and {that} on queue {later.queue}, "
            "but a fence orders only its own queue"
        )
    elif later.peer != issued.peer:
        why = (
            f"{this} goes to rank {issued.peer} and {that} to rank {later.peer}, "
            "but a fence orders only what goes to the same peer"
        )
    else:
        queue = f" on queue {issued.queue}" if issued.queue else ""
        why = f"there is no fence{queue} between {this} and {that}, so either can land first"
        fix = f"fix: call {_fence(issued)} between them"
        if later.call == "put_signal" and later.verb != "put":
            why += ": a put_signal orders only its own data"
            if issued.call == "put_signal":
                fix += ", or use a counter for each"
        return [why, fix]
    return [why, f"fix: call {_quiet(issued)} between them"]


def _released(heard: Observation) -> str:
    observer, slot = heard.observer, heard.slot
    how = "was released by" if observer.conditions else "observed"
    return f"rank {observer.rank}'s {observer.call} {_on(observer, slot)} ({observer.site}) {how}"


def _on(observer: Operation, slot: Slot) -> str:
    wanted = [f"for {slot} {c.cmp} {c.wanted}" for c in observer.conditions if c.slot is slot]
    return wanted[0] if wanted else f"of {slot}"


def _by(operation: Operation) -> str:
    return f"rank {operation.rank}'s {operation.call} ({operation.site})"


def _fence(operation: Operation) -> str:
    return f"rank.fence({f'queue={operation.queue}' if operation.queue else ''})"


def _quiet(operation: Operation) -> str:
    return _fence(operation).replace("fence", "quiet")


def _columns(first: Operation, second: Operation) -> str:
    masks = zip(first.region.column_masks(), second.region.column_masks(), strict=True)
    for (left, right), extent in zip(masks, first.buffer.request.shape[1:2], strict=False):
        if (both := left & right).bit_count() < extent:
            columns = [column for column, bit in enumerate(reversed(f"{both:b}")) if bit == "1"]
            return f", {numbered('column', columns)},"
    return ""
