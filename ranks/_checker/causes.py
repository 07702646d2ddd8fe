"""Works out which edge of happens-before a racing pair lacks, from what each rank had heard.

A race says only that two accesses are unordered. To advise, we guess which order was meant. If the
later access came after the earlier one was *issued*, then the program has a path between them that
does not wait for the landing, and a fence or a quiet mends it. Otherwise there is no path at all,
and the last wait before the read shows what the program took for one.
"""

from typing import Literal, NamedTuple, get_args

from ranks._checker.event import Event, Observation
from ranks._sim.operation import Operation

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
    heard: Observation | None = None
    did_harm: bool = False

    @property
    def depth_of_cause(self) -> int:
        """Of two causes on the same lines, the one for which this is higher is reported."""
        return 2 * get_args(Edge).index(self.edge) + self.did_harm


def cause_of_race(earlier: Event, later: Event, relay: Observation | None) -> Cause:
    """`earlier` was called first in this run, which need not be what the program meant.

    `relay` is a third rank's wait, through which `later` knows that `earlier` was issued.
    """
    cause = _overtaken(earlier, later, relay) or _never_ordered(earlier, later)
    return cause._replace(did_harm=not cause.second.does.writes and cause.first.time < 0)


def cause_of_signal_race(earlier: Event, later: Event) -> Cause:
    older, newer = sorted((earlier, later), key=lambda event: event.operation.called)
    first, second = older.operation, newer.operation
    edge: Edge = "sync" if older.context.syncs < newer.context.syncs else "none"
    if first.actor == second.actor:
        # A clear that follows a wait was meant to be ordered by it, and not by a quiet.
        waited_between = second.verb == "write" and second.slot.seen_at > first.called
        edge = "none" if waited_between else "same rank"
    return Cause(edge, first, second, did_harm=first.changed and second.changed)


def _overtaken(earlier: Event, later: Event, relay: Observation | None) -> Cause | None:
    """If `later` comes after `earlier` was issued, so that only its landing is out of order."""
    first, second = earlier.operation, later.operation
    heard = later.context.by_sender.get(first.actor)
    if heard and heard.updates[first.actor].operation.key <= first.key:
        heard = None  # that signal was sent first, and so says nothing of this access
    # A rank that signals itself, and waits before it reads, meant that signal to order the two.
    if first.actor == second.actor and not (heard and not second.does.writes):
        return Cause("same rank", first, second)
    if heard or relay:
        return Cause("signal overtakes", first, second, heard or relay)
    return Cause("sync", first, second) if earlier.context.syncs < later.context.syncs else None


def _never_ordered(earlier: Event, later: Event) -> Cause:
    if earlier.operation.does.writes and later.operation.does.writes:
        return Cause("none", earlier.operation, later.operation)
    reader, writer = (later, earlier) if earlier.operation.does.writes else (earlier, later)
    read, write = reader.operation, writer.operation
    # The reader has heard from the writer, but of something before this write.
    if heard := reader.context.by_sender.get(write.actor):
        if write.actor in heard.stale:
            return Cause("stale signal", write, read, heard)
        if writer.overwrites:
            return Cause("no acknowledgement", read, write, heard)
        return Cause("early signal", write, read, heard)
    # It has waited, but others released it.
    if (latest := reader.context.latest) and latest.observer.conditions:
        return Cause("stale signal" if latest.stale else "incomplete wait", write, read, latest)
    # It has not waited, so perhaps the write was meant to wait for the read.
    if heard := writer.context.by_sender.get(read.actor):
        return Cause("early acknowledgement", read, write, heard)
    return Cause("none", write, read)
