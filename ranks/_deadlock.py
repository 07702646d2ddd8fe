"""Says why ranks are stuck. All backends fill in the same records, so their reports read alike.

A report states what is known. It blames a rank or an update, and gives a fix, only on evidence.
"""

from collections.abc import Iterable, Sequence, Set
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ranks._comparisons import COMPARISONS
from ranks._site import Site
from ranks._wording import listed, numbered, thread_name

MOST_RANKS = 8  # that a report describes one by one


class SlotChange(NamedTuple):
    """One update of a slot. It `stores` if its result does not depend on what the slot held."""

    rank: int
    verb: str
    stores: bool
    site: Site
    before: int
    after: int


class SlotHistory(NamedTuple):
    """What is remembered of a slot.

    Attributes:
        changes: Its latest updates, in order.
        unseen: The last of those, which came after its rank last looked.
        senders: The ranks that have ever updated a slot of this signal on this rank.
        complete: Whether no update that still counts has been forgotten.
        in_order: Whether the updates are known to have landed in this order.
    """

    changes: Sequence[SlotChange]
    unseen: Sequence[SlotChange]
    senders: Set[int]
    complete: bool = True
    in_order: bool = True


class Awaited(NamedTuple):
    """A slot that does not hold what a rank needs. A poll has no `cmp`: only its loop knows."""

    signal: str
    owner: int
    slot: int
    held: int
    history: SlotHistory
    cmp: str | None = None
    wanted: int = 0

    def holds_for(self, value: int) -> bool:
        return self.cmp is not None and bool(COMPARISONS[self.cmp](value, self.wanted))

    @property
    def lost_at(self) -> int | None:
        """Which of the unseen updates kept the wait from passing."""
        if not self.history.in_order:
            return None
        for earlier, change in reversed(list(enumerate(self.history.unseen))):
            low, high = sorted((change.before, change.after))
            jumped = self.cmp == "==" and change.verb != "write" and low < self.wanted < high
            erased = change.before - change.after if change.verb == "write" else 0
            undone = self.holds_for(change.before) or self.holds_for(self.held + erased)
            if jumped or (earlier > 0 and undone):
                return earlier
        return None


class Stuck(NamedTuple):
    """Where one rank is stuck, or one of its cores. A rank in `launch` has no record of its own.

    Attributes:
        verb: "wait", "wait_any", "poll", "idle", "sync", "allocate", "team", "sync_cores" or
            "attach".
        window: The name of the window that it polls or waits on, if it does.
        core: Its index in a launch of `cores` cores.
        team: The members of a collective call, or None if that is the whole job's.
        elements: What a wait on a window wants, as in "row 0 != 0".
    """

    rank: int
    verb: str
    site: Site
    awaited: Sequence[Awaited] = ()
    window: str | None = None
    core: int | None = None
    team: tuple[int, ...] | None = None
    cores: int = 0
    elements: str | None = None

    @property
    def who(self) -> str:
        return thread_name(self.rank, self.core)

    @property
    def most_telling(self) -> Awaited:
        return next((each for each in self.awaited if each.lost_at is not None), self.awaited[0])

    @property
    def knows_why(self) -> bool:
        return any(each.lost_at is not None for each in self.awaited)


def wanted_elements(rows: Iterable[int], cmp: str, values: NDArray[Any]) -> str:
    """For `Stuck.elements`."""
    first = values.flat[:1]
    alike = values.tobytes() == first.tobytes() * values.size
    return f"{numbered('row', rows)} {cmp} {first[0] if alike else 'the values given'}"


def in_telling_order(stuck: Sequence[Stuck]) -> list[Stuck]:
    return sorted(
        stuck, key=lambda s: (not s.knows_why, not (s.awaited or s.window), s.rank, s.core or 0)
    )


def describe(stuck: Sequence[Stuck], size: int, elsewhere: dict[int, str] | None = None) -> str:
    """Each stuck rank, beginning with those whose waits say the most.

    The rest have finished, except those for which `elsewhere` has a line.
    """
    stuck, elsewhere = in_telling_order(stuck), elsewhere or {}
    finished = set(range(size)) - {each.rank for each in stuck} - set(elsewhere)
    lines: list[str] = []
    fixes: dict[str, None] = {}
    for each in stuck[:MOST_RANKS]:
        if each.verb == "sync_cores":
            lines.append(_in_a_sync_of_cores(each, stuck))
            if len([other for other in stuck if other.rank == each.rank]) < each.cores:
                fixes["every core must call each core.sync(), even with nothing to do"] = None
        elif each.window is not None and not each.awaited:
            lines.append(f"{each.who} {_on_a_window(each)} ({each.site})")
        elif not each.awaited:
            absent = _absent_from(each, stuck, size)
            lines.append(_in_a_collective(each, absent))
            if absent & finished:
                fixes["every rank must join each collective, even with nothing to send"] = None
        else:
            silent = _silent_ranks(each, stuck, finished)
            lines += _on_a_slot(each, silent, {other.rank for other in stuck})
            if silent:
                fixes["a rank with nothing to send must still signal"] = None
    if rest := stuck[MOST_RANKS:]:
        lines.append(f"also stuck: {numbered('rank', (each.rank for each in rest))}")
    lines += dict.fromkeys(elsewhere.values())
    if finished:
        lines.append(f"{numbered('rank', finished)} finished")
    if fixes and not stuck[0].knows_why:
        lines.append(f"fix: {'; and '.join(fixes)}")
    return "\n  ".join(lines)


def _absent_from(waiter: Stuck, stuck: Sequence[Stuck], size: int) -> set[int]:
    members = set(waiter.team or range(size))
    in_the_same_call = (waiter.verb, waiter.team and members)
    return members - {s.rank for s in stuck if (s.verb, s.team and set(s.team)) == in_the_same_call}


def _in_a_collective(waiter: Stuck, absent: Set[int]) -> str:
    what = {
        "sync": "sync or barrier",
        "allocate": "a window or signal allocation",
        "team": "the making",
        "attach": "attach()",
    }[waiter.verb]
    if waiter.team:
        what += f" of the team of {numbered('rank', waiter.team)}{',' if absent else ''}"
    whom = (
        f" for {numbered('rank', absent)}"
        if absent
        else ", whose others wait in another team of those ranks"
    )
    return f"{waiter.who} waits in {what}{whom} ({waiter.site})"


def _in_a_sync_of_cores(waiter: Stuck, stuck: Sequence[Stuck]) -> str:
    own = [each for each in stuck if each.rank == waiter.rank]
    absent = set(range(waiter.cores)) - {each.core for each in own if each.verb == waiter.verb}
    returned = absent - {each.core for each in own}
    remark = f"; {numbered('core', returned)} returned" if returned else ""
    return (
        f"{waiter.who} waits in core.sync() for {numbered('core', absent)} ({waiter.site}){remark}"
    )


def _on_a_window(waiter: Stuck) -> str:
    window = f"window {waiter.window!r}"
    if waiter.elements:
        return f"waits for {waiter.elements} in {window}, which stays as it is"
    return f"{_polls(waiter)} {window}, which stays as it is"


def _polls(waiter: Stuck) -> str:
    return "is idle after polling" if waiter.verb == "idle" else "polls"


def _on_a_slot(waiter: Stuck, silent: Set[int], stuck: Set[int]) -> list[str]:
    awaited = waiter.most_telling
    history, slot = awaited.history, f"{awaited.signal}[{awaited.slot}]"
    if awaited.cmp:
        what = f"waits for {slot} {awaited.cmp} {awaited.wanted}, but it is {awaited.held}"
    else:
        what = f"{_polls(waiter)} {slot} on rank {awaited.owner}, but it stays {awaited.held}"
    details = []
    alike = [e for e in waiter.awaited if (e.signal, e.owner) == (awaited.signal, awaited.owner)]
    if others := {each.slot for each in alike} - {awaited.slot}:
        joint = "or any of" if waiter.verb == "wait_any" else "and likewise for"
        details.append(f"{joint} {numbered('slot', others)}")
    if elsewhere := [each for each in waiter.awaited if each not in alike]:
        slots = [f"{each.signal}[{each.slot}] on rank {each.owner}" for each in elsewhere]
        more = [f"{len(slots) - 3} more"] if len(slots) > 3 else []
        details.append(f"it has also polled {listed([*slots[:3], *more])}")
    if history.changes or history.complete:
        writers = {change.rank for change in history.changes} - {waiter.rank}
        remark = ""
        if silent:
            remark = f"; {numbered('rank', silent)} finished without signalling"
        elif writers and writers <= stuck:
            remark = (
                f"; {numbered('rank', writers)} {'is' if len(writers) == 1 else 'are'} stuck too"
            )
        elif not history.changes and (senders := history.senders - {waiter.rank}):
            remark = f"; {numbered('rank', senders)} signalled only other slots"
        details.append(_last_writers(history.changes) + remark)
    if not history.complete:
        details.append("older updates are not remembered")
    if (position := awaited.lost_at) is not None:
        details += _lost_value(awaited, position)
    return [f"{waiter.who} {what} ({waiter.site})", *(f"  {each}" for each in details)]


def _silent_ranks(waiter: Stuck, stuck: Sequence[Stuck], finished: Set[int]) -> Set[int]:
    """The finished ranks whose silence explains a wait. Others may only be bystanders."""
    awaited = waiter.most_telling
    history = awaited.history
    if not history.complete or waiter.knows_why:
        return set()
    if waiter.core is not None and not history.senders - {waiter.rank}:
        return set()  # the signal may be one that the rank's own cores send each other
    recent = {change.rank for change in history.unseen}
    silent = finished - recent
    earlier = {change.rank for change in history.changes if change.verb != "write"} - recent
    if earlier and earlier <= silent:  # all who signalled before, and have not again
        return earlier
    others = {each.rank for each in stuck} - {waiter.rank}
    if not others <= history.senders:  # one of those may be the sender, and not have got there
        return set()
    if not recent:
        if not others and finished.isdisjoint(history.senders):
            return silent  # nobody has tried, and nobody is left who could
        # A slot for each sender, where the rest have filled theirs.
        silent -= history.senders
        all_send = waiter.rank in history.senders or len(history.senders) > 1
        return silent if all_send and len(silent) <= len(waiter.awaited) else set()
    if len(others) == 1 and recent == others:  # two ranks that wait for each other
        return set()
    # The count is short by just what each of them would have added.
    step = history.unseen[-1].after - history.unseen[-1].before
    reached = [awaited.holds_for(awaited.held + step * n) for n in (len(silent) - 1, len(silent))]
    return silent if reached == [False, True] else set()


def _last_writers(changes: Sequence[SlotChange]) -> str:
    """Who has updated a slot since it was last set."""
    adders: set[int] = set()
    parts = []
    for change in reversed(changes):
        if change.stores:
            how = "set to" if change.verb == "set" else "overwritten with"
            parts.append(f"{how} {change.after} by rank {change.rank} ({change.site})")
            break
        adders.add(change.rank)
    if adders:
        last = f", last by rank {changes[-1].rank}" if len(adders) > 1 else ""
        how = "swapped" if changes[-1].verb == "compare_swap" else "added to"
        parts.append(f"{how} by {numbered('rank', adders)}{last} ({changes[-1].site})")
    return ", then ".join(parts) or "nobody has written it"


def _lost_value(awaited: Awaited, position: int) -> list[str]:
    """How an update took away the value that a rank waits for, and the fix."""
    unseen, wanted = awaited.history.unseen, awaited.wanted
    change = unseen[position]
    how = (
        f"rank {change.rank}'s {change.verb} ({change.site}) "
        f"took it from {change.before} to {change.after}"
    )
    rose = change.after > change.before
    previous = unseen[position - 1] if awaited.holds_for(change.before) else change
    went_on = (previous.after > previous.before) == rose
    if awaited.cmp == "==" and change.verb != "write" and went_on:
        lines = [f"it passed {wanted}: {how} before the wait saw {wanted}"]
        if (awaited.held > wanted) == rose:
            cmp = ">=" if rose else "<="
            lines.append(f"fix: wait for {cmp} {wanted}, or keep the sender from running ahead")
        return lines
    if change.stores:
        return [
            f"an update was erased: {how}",
            "fix: clear a counter only when no update can be on its way, as before a barrier",
        ]
    return [
        f"the wait could have passed, but {how} first",
        f"fix: have rank {change.rank} wait for an acknowledgement before that {change.verb}",
    ]
