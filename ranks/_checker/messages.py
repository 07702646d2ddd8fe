"""Puts violations into words: what happened, the missing edge, and the likely fix."""

import numpy as np

from ranks._checker.causes import Cause
from ranks._checker.checker import Violation
from ranks._checker.hearsay import Heard
from ranks._sim.effects import exact_result
from ranks._sim.state import Operation, Slot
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
        f"of window {first.copy.name!r} on rank {first.peer}, in no fixed order",
        *_missing_edge(violation.cause),
    ]


def _signal_race(violation: Violation) -> list[str]:
    assert violation.cause
    cause, slot = violation.cause, violation.cause.first.slot
    headline = (
        f"{_by(cause.first)} and {_by(cause.second)} reach {slot} on rank {slot.rank} "
        "in no fixed order, so an update can be lost"
    )
    if cause.edge != "none":
        return [headline, *_missing_edge(cause)]
    if "write" in (cause.first.verb, cause.second.verb):
        return [
            headline,
            "a write is a plain store: it erases whatever lands before it, unseen",
            "fix: clear a slot only after waiting for all of its updates, and send no more until "
            "the clear is known (a barrier after it, or a signal); or count up and never clear",
        ]
    return [
        headline,
        "a set erases whatever lands before it",
        "fix: give each writer a slot of its own, use add for both, or order them by a signal",
    ]


def _uninitialized(violation: Violation) -> list[str]:
    (read,) = violation.operations
    headline = (
        f"{_by(read)} takes elements that nothing has written, in "
        f"{numbered('row', violation.rows)} of window {read.copy.name!r} on rank {read.peer}"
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
        "fix: use a wider dtype, or clear the counter each round",
    ]


def _missing_edge(cause: Cause) -> list[str]:
    first, second, heard = cause.first, cause.second, cause.heard
    if cause.edge == "same rank":
        return _why_it_overtakes(first, second)
    if cause.edge == "sync":
        return [
            f"only a sync lies between them, and a sync completes nothing: the {first.call} "
            "may still be in flight",
            f"fix: use barrier() instead, or call {_quiet(first)} before the sync",
        ]
    if not heard:
        return [
            "no signal or barrier orders the two, in either direction",
            "fix: follow one with a fence and a signal that the other rank waits for; "
            "or use separate rows",
        ]
    if cause.edge == "signal overtakes":
        signal = heard.updates[first.rank]
        return [f"{_released(heard)} {_by(signal)}", *_why_it_overtakes(first, signal)]
    if cause.edge == "stale signal":
        sender = first.rank if first.rank in heard.stale else min(heard.stale)
        return [
            f"{_released(heard)} a stale signal: {_by(heard.updates[sender])}. That was "
            f"its signal for round {heard.stale[sender]}; it had already released the previous "
            "round's wait, and the slot was not reset",
            "fix: count rounds (wait for >= the round's number) or clear the slot, "
            "and acknowledge each read before the rows are sent again",
        ]
    if cause.edge == "incomplete wait":
        senders = "no update"
        if updates := list(heard.updates.values()):
            senders = f"{numbered('rank', heard.updates)} ({updates[-1].site})"
        return [
            f"{_released(heard)} {senders}, and by nothing that follows this {first.call}",
            f"fix: wait for every sender, rank {first.rank} included, before reading its rows; "
            "if a sender that is a round ahead can fill the count, give each round its own slot",
        ]
    return [
        f"{_released(heard)} an earlier signal, {_by(heard.updates[second.rank])}, which was sent "
        f"before this {second.call}; and nothing tells rank {second.rank} that the read is over",
        f"fix: if the {second.call} reuses the rows, wait for an acknowledgement of the read or "
        f"use separate regions; if the read is for it, signal after the {second.call} and a fence",
    ]


def _why_it_overtakes(issued: Operation, later: Operation) -> list[str]:
    """Why `later`, by the same rank, can take effect before `issued` has landed."""
    this, that = f"this {issued.call}", f"that {later.call}"
    if not later.lands_later:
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
            return [
                f"{why}: a put_signal orders only its own data",
                f"{fix}, or a counter for each",
            ]
        return [why, fix]
    return [why, f"fix: call {_quiet(issued)} between them"]


def _released(heard: Heard) -> str:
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
    for (left, right), extent in zip(masks, first.copy.request.shape[1:2], strict=False):
        if (both := left & right).bit_count() < extent:
            columns = [column for column, bit in enumerate(reversed(f"{both:b}")) if bit == "1"]
            return f", {numbered('column', columns)},"
    return ""
