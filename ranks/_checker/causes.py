"""Works out which edge of happens-before a racing pair lacks, from what each rank had heard."""

from typing import Literal, NamedTuple, get_args

from ranks._checker.hearsay import Heard
from ranks._sim.state import Operation

# Of two races on the same lines, the one whose edge is later here is reported. A fence, a quiet or
# a barrier cures the first few. That cannot cure the lines if any schedule shows one of the rest.
Edge = Literal[
    "in flight",  # an uninitialised read, of a put that has not landed
    "same rank",  # a rank overtakes its own operation
    "sync",  # only a sync lies between the two
    "signal overtakes",  # a signal that followed the first was heard, but may land before it
    "none",  # neither rank has heard from the other
    "early acknowledgement",  # the writer heard only what the reader sent before its read
    "no acknowledgement",  # the reader heard only what the writer sent before rewriting the rows
    "early signal",  # likewise, but the rows were never sent before
    "incomplete wait",  # the reader waited, but heard nothing from the writer
    "stale signal",  # the reader's wait was released by a signal that had released it before
]


class Cause(NamedTuple):
    """`first` was evidently meant to precede `second`. `heard` is the wait that fell short.

    Attributes:
        did_harm: Whether this very run shows the damage, and not only that it is possible.
    """

    edge: Edge
    first: Operation
    second: Operation
    heard: Heard | None = None
    did_harm: bool = False

    @property
    def insight(self) -> int:
        return 2 * get_args(Edge).index(self.edge) + self.did_harm


def cause_of_race(earlier: Operation, later: Operation, relay: Heard | None) -> Cause:
    """`earlier` was called first in this run, which need not be what the program meant.

    `relay` is a third rank's wait, through which `later` knows that `earlier` was issued.
    """
    cause = _overtaken(earlier, later, relay) or _never_ordered(earlier, later)
    return cause._replace(did_harm=cause.second.verb == "load" and cause.first.time < 0)


def cause_of_signal_race(earlier: Operation, later: Operation) -> Cause:
    first, second = sorted((earlier, later), key=lambda operation: operation.called)
    edge: Edge = "sync" if first.syncs < second.syncs else "none"
    if first.rank == second.rank:
        # A clear that follows a wait was meant to be ordered by it, and not by a quiet.
        waited_between = second.verb == "write" and second.slot.seen_at > first.called
        edge = "none" if waited_between else "same rank"
    return Cause(edge, first, second, did_harm=first.changed and second.changed)


def _overtaken(earlier: Operation, later: Operation, relay: Heard | None) -> Cause | None:
    """If `later` comes after `earlier` was issued, so that only its landing is out of order."""
    heard = later.context.by_sender.get(earlier.rank)
    if heard and heard.updates[earlier.rank].key <= earlier.key:
        heard = None
    if earlier.rank == later.rank and not (heard and later.verb == "load"):
        return Cause("same rank", earlier, later)
    if heard or relay:
        return Cause("signal overtakes", earlier, later, heard or relay)
    return Cause("sync", earlier, later) if earlier.syncs < later.syncs else None


def _never_ordered(earlier: Operation, later: Operation) -> Cause:
    if "load" not in (earlier.verb, later.verb):
        return Cause("none", earlier, later)
    read, write = (earlier, later) if earlier.verb == "load" else (later, earlier)
    if heard := read.context.by_sender.get(write.rank):
        if write.rank in heard.stale:
            return Cause("stale signal", write, read, heard)
        if write.overwrites:
            return Cause("no acknowledgement", read, write, heard)
        return Cause("early signal", write, read, heard)
    if (latest := read.context.latest) and latest.observer.conditions:
        return Cause("stale signal" if latest.stale else "incomplete wait", write, read, latest)
    if heard := write.context.by_sender.get(read.rank):
        return Cause("early acknowledgement", read, write, heard)
    return Cause("none", write, read)
