"""Works out which edge of happens-before a racing pair lacks."""

from typing import Literal, NamedTuple, get_args

from ranks._checker.hearsay import Heard
from ranks._sim.state import Operation

# From the least telling to the most. Of two races on the same lines, the later kind is reported.
Edge = Literal[
    "none",
    "in flight",
    "no acknowledgement",
    "incomplete wait",
    "same rank",
    "sync",
    "signal overtakes",
    "stale signal",
]


class Cause(NamedTuple):
    """`first` was evidently meant to precede `second`. `heard` is the wait that fell short."""

    edge: Edge
    first: Operation
    second: Operation
    heard: Heard | None = None
    backwards: bool = False  # whether the two took effect in the wrong order in this very run

    @property
    def insight(self) -> int:
        return 2 * get_args(Edge).index(self.edge) + self.backwards


def cause_of_race(earlier: Operation, later: Operation) -> Cause:
    """`earlier` was called first in this run, which need not be what the program meant."""
    cause = _missing_edge(earlier, later)
    return cause._replace(backwards=cause.second.verb == "load" and cause.first.time < 0)


def _missing_edge(earlier: Operation, later: Operation) -> Cause:
    if earlier.rank == later.rank:
        heard = later.context.by_sender.get(earlier.rank)
        if later.verb == "load" and heard and heard.updates[earlier.rank].key > earlier.key:
            return Cause("signal overtakes", earlier, later, heard)
        latest = later.context.latest
        if later.verb == "load" and latest and latest.observer.called > earlier.called:
            return Cause("incomplete wait", earlier, later, latest)  # others' signals ended it
        return Cause("same rank", earlier, later)
    heard = later.context.by_sender.get(earlier.rank)
    if heard and heard.updates[earlier.rank].key > earlier.key:
        return Cause("signal overtakes", earlier, later, heard)
    if earlier.syncs < later.syncs:
        return Cause("sync", earlier, later)
    if "load" not in (earlier.verb, later.verb):
        return Cause("none", earlier, later)

    read, write = (earlier, later) if earlier.verb == "load" else (later, earlier)
    heard, latest = read.context.by_sender.get(write.rank), read.context.latest
    if heard and write.rank in heard.stale:
        return Cause("stale signal", write, read, heard)
    if heard:
        return Cause("no acknowledgement", read, write, heard)
    if latest and latest.observer.conditions:
        return Cause("stale signal" if latest.stale else "incomplete wait", write, read, latest)
    return Cause("none", write, read)


def cause_of_signal_race(earlier: Operation, later: Operation) -> Cause:
    first, second = sorted((earlier, later), key=lambda operation: operation.called)
    if first.rank == second.rank:
        waited_between = second.verb == "write" and second.slot.seen_at > first.called
        return Cause("none" if waited_between else "same rank", first, second)
    return Cause("sync" if first.syncs < second.syncs else "none", first, second)
