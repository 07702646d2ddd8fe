"""Says why a job could not finish, in the simulator's words, from what each rank remembers."""

import math
from collections import defaultdict
from typing import NamedTuple

from ranks import _wording as wording
from ranks._backend import COMPARISONS
from ranks._mpi.journal import Address, Entry, Testimony
from ranks._site import Site
from ranks._wording import SlotChange


class Unmet(NamedTuple):
    address: Address
    cmp: str
    wanted: int
    held: int
    initial: int


class Wait(NamedTuple):
    """Where a rank is stuck."""

    verb: str  # "wait", "wait_any", "sync" or "allocate"
    site: Site
    unmet: tuple[Unmet, ...] = ()


class _Past(NamedTuple):
    """A slot's updates, in the order that they were issued."""

    changes: list[SlotChange]
    unseen: list[SlotChange]  # since a wait on it last returned
    complete: bool  # no rank has forgotten an update that still counts
    adds_up: bool  # they lead to the value held, so they probably landed in this order


def describe_deadlock(waits: list[Wait | None], testimonies: list[Testimony]) -> str:
    """`waits` has each rank's, or None if it has finished."""
    entries: defaultdict[Address, list[Entry]] = defaultdict(list)
    for entry in sorted(entry for testimony in testimonies for entry in testimony.entries):
        entries[entry.address].append(entry)
    finished = [rank for rank, wait in enumerate(waits) if wait is None]
    stuck = []
    for rank, wait in enumerate(waits):
        if wait and wait.unmet:
            signal = wait.unmet[0].address.signal
            horizon = max(each.horizons.get(signal, -math.inf) for each in testimonies)
            pasts = {unmet: _past(unmet, entries[unmet.address], horizon) for unmet in wait.unmet}
            blamed, lines = _describe_wait(wait, pasts, finished)
            stuck.append((0 if blamed else 1, rank, lines))
        elif wait:
            absent = [r for r, other in enumerate(waits) if not other or other.verb != wait.verb]
            stuck.append((2, rank, [wording.unmet_gathering(rank, wait.verb, absent, wait.site)]))
    return wording.deadlock([(rank, lines) for _, rank, lines in sorted(stuck)], finished)


def _describe_wait(
    wait: Wait, pasts: dict[Unmet, _Past], finished: list[int]
) -> tuple[bool, list[str]]:
    """Whether an update is to blame, and the lines."""
    unmet = next((each for each in wait.unmet if _lost_by(each, pasts[each])), wait.unmet[0])
    (signal, rank, slot), past = unmet.address, pasts[unmet]
    headline = wording.unmet_wait(rank, signal, slot, unmet.cmp, unmet.wanted, unmet.held)
    lines = [f"{headline} ({wait.site})"]
    if others := {other.address.slot for other in wait.unmet} - {slot}:
        lines.append(wording.other_slots(wait.verb, others))
    writers = {change.rank for change in past.unseen}
    silent = [other for other in finished if other not in writers and past.complete]
    if past.changes or past.complete:
        lines.append(f"  {wording.last_writers(past.changes, silent)}")
    if not past.complete:
        lines.append("  older updates are not remembered: the sim backend can say more")
    if change := _lost_by(unmet, past):
        lines += wording.lost_value(change, unmet.wanted)
    return change is not None, lines


def _past(unmet: Unmet, entries: list[Entry], horizon: float) -> _Past:
    entries = [entry for entry in entries if entry.time >= horizon]
    value, complete = unmet.initial, horizon == -math.inf
    if not complete:
        resets = [n for n, entry in enumerate(entries) if entry.verb in ("set", "write")]
        if resets:
            entries, value, complete = entries[resets[0] :], entries[resets[0]].value, True
        else:
            value = unmet.held - sum(entry.value for entry in entries)
    changes: list[SlotChange] = []
    seen = 0
    for entry in entries:
        if entry.verb == "wait":
            seen = len(changes)
            continue
        before, value = value, entry.value + (0 if entry.verb in ("set", "write") else value)
        changes.append(SlotChange(entry.rank, entry.verb, entry.site, before, value))
    return _Past(changes, changes[seen:], complete, value == unmet.held)


def _lost_by(unmet: Unmet, past: _Past) -> SlotChange | None:
    """The update that took away a value for which the rank now waits."""
    if not past.adds_up:
        return None
    for earlier, change in reversed(list(enumerate(past.unseen))):
        jumped = unmet.cmp == "==" and change.before < unmet.wanted < change.after
        undone = change.verb == "write" or COMPARISONS[unmet.cmp](change.before, unmet.wanted)
        if jumped or (earlier > 0 and undone):
            return change
    return None
