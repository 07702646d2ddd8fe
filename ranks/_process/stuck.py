"""Tells `_deadlock` where a job's ranks are stuck, from what each of them remembers."""

import math
from collections import defaultdict
from typing import NamedTuple

from ranks import _deadlock as deadlock
from ranks._deadlock import SlotChange, SlotHistory
from ranks._process.journal import Address, Entry, Recollection
from ranks._site import Site


class Unmet(NamedTuple):
    address: Address
    cmp: str | None  # None for a slot that an idle thread watches
    wanted: int
    held: int
    initial: int


class Wait(NamedTuple):
    """What a thread waits for. The fields are as in `_deadlock.Stuck`."""

    verb: str
    unmet: tuple[Unmet, ...] = ()
    window: str | None = None
    elements: str | None = None
    team: tuple[int, ...] | None = None


class Waiter(NamedTuple):
    """A thread that is stuck. `cores` is the size of its launch."""

    rank: int
    core: int | None
    cores: int
    site: Site
    wait: Wait


def describe_deadlock(
    waiters: list[Waiter],
    recollections: list[Recollection],
    elsewhere: dict[int, str] | None = None,
) -> str:
    """`recollections` has each rank's. `elsewhere` is as in `_deadlock.describe`."""
    entries: defaultdict[Address, list[Entry]] = defaultdict(list)
    for entry in sorted(entry for recollection in recollections for entry in recollection.entries):
        entries[entry.address].append(entry)

    def awaited(unmet: Unmet) -> deadlock.Awaited:
        signal, owner, slot = unmet.address
        horizon = max(each.horizons.get(signal, -math.inf) for each in recollections)
        senders = {r for r, each in enumerate(recollections) if (signal, owner) in each.sent_to}
        history = _history(unmet, entries[unmet.address], horizon, senders)
        return deadlock.Awaited(
            signal.name, owner, slot, unmet.held, history, unmet.cmp, unmet.wanted
        )

    stuck = [
        deadlock.Stuck(
            rank,
            wait.verb,
            site,
            [awaited(unmet) for unmet in wait.unmet],
            window=wait.window,
            core=core,
            team=wait.team,
            cores=cores,
            elements=wait.elements,
        )
        for rank, core, cores, site, wait in waiters
    ]
    return deadlock.describe(stuck, len(recollections), elsewhere)


def _history(unmet: Unmet, entries: list[Entry], horizon: float, senders: set[int]) -> SlotHistory:
    """Updates are in the order of issue. If they add up, they probably landed in that order."""
    entries = [entry for entry in entries if entry.time >= horizon]
    value, complete = unmet.initial, horizon == -math.inf
    if not complete:
        resets = [n for n, entry in enumerate(entries) if entry.stores]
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
        before, value = value, entry.value if entry.stores else value + entry.value
        changes.append(SlotChange(entry.rank, entry.verb, entry.stores, entry.site, before, value))
    return SlotHistory(changes, changes[seen:], senders, complete, in_order=value == unmet.held)
