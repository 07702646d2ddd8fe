"""Phrases that both backends use in findings, so that their reports read alike."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ranks._site import Site, user_traceback

_MOST_RUNS = 6
_MOST_RANKS = 8


def listed(items: Sequence[str]) -> str:
    """'a', 'a and b', 'a, b and c'"""
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """'rank 2', 'ranks 0, 2 and 3', 'rows 0-7 and 9'"""
    ordered = sorted(set(numbers))
    runs: list[list[int]] = []
    for number in ordered:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    parts: list[str] = []
    for run in runs[:_MOST_RUNS]:
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 3 else map(str, run)
    if len(runs) > _MOST_RUNS:
        parts.append(f"{sum(map(len, runs[_MOST_RUNS:]))} more")
    return f"{noun}{'s' * (len(ordered) > 1)} {listed(parts)}"


def unmet_wait(rank: int, signal: str, slot: int, cmp: str, wanted: int, held: int) -> str:
    return f"rank {rank} waits for {signal}[{slot}] {cmp} {wanted}, but it is {held}"


def raised(rank: int, error: BaseException) -> str:
    """A headline that names the rank and the exception, then the user's part of the traceback."""
    detail = f": {error}" if str(error) else ""
    frames = "".join(user_traceback(error).format())
    return f"rank {rank} raised {type(error).__name__}{detail}\n{frames}".rstrip()


class SlotChange(NamedTuple):
    """One update of a slot, as a deadlock report tells it."""

    rank: int
    verb: str
    site: Site
    before: int
    after: int


def deadlock(stuck: Sequence[tuple[int, list[str]]], finished: Sequence[int]) -> str:
    """Lays out the lines about each stuck rank, given with the most telling first."""
    lines = [line for _, own in stuck[:_MOST_RANKS] for line in own]
    if rest := stuck[_MOST_RANKS:]:
        lines.append(f"also stuck: {numbered('rank', (rank for rank, _ in rest))}")
    if finished:
        lines.append(f"{numbered('rank', finished)} finished")
    text = " ".join(lines)
    if "fix:" not in text and finished and ("without signalling" in text or "waits in" in text):
        lines.append("fix: a rank with nothing to send must still signal, and join each collective")
    return "\n  ".join(lines)


def unmet_gathering(rank: int, verb: str, absent: Iterable[int], site: Site) -> str:
    what = "sync or barrier" if verb == "sync" else "a window or signal allocation"
    return f"rank {rank} waits in {what} for {numbered('rank', absent)} ({site})"


def other_slots(verb: str, slots: Iterable[int]) -> str:
    joint = "or any of" if verb == "wait_any" else "and likewise for"
    return f"  {joint} {numbered('slot', slots)}"


def last_writers(changes: Sequence[SlotChange], silent: Sequence[int]) -> str:
    """Who has updated a slot since it was last set, and which finished ranks never did."""
    adders: set[int] = set()
    parts = []
    for change in reversed(changes):
        if change.verb in ("set", "write"):
            how = "set to" if change.verb == "set" else "overwritten with"
            parts.append(f"{how} {change.after} by rank {change.rank} ({change.site})")
            break
        adders.add(change.rank)
    if adders:
        last = f", last by rank {changes[-1].rank}" * (len(adders) > 1)
        parts.append(f"added to by {numbered('rank', adders)}{last} ({changes[-1].site})")
    text = ", then ".join(parts) or "nobody has written it"
    return f"{text}; {numbered('rank', silent)} finished without signalling" if silent else text


def lost_value(change: SlotChange, wanted: int) -> list[str]:
    """How an update took away the value that a rank waits for, and the fix."""
    how = (
        f"rank {change.rank}'s {change.verb} ({change.site}) "
        f"took it from {change.before} to {change.after}"
    )
    if change.after > change.before and change.verb != "write":
        return [
            f"  it passed {wanted}: {how} before the wait saw {wanted}",
            f"  fix: wait for >= {wanted}, or keep the sender from running ahead",
        ]
    return [
        f"  an update was erased: {how}",
        "  fix: clear a counter only when no update can be on its way, as before a barrier",
    ]
