"""Works out which edge of happens-before a racing pair lacks, from what each rank had heard.

A race says only that two accesses are unordered. To advise, we guess which order was meant. If the
later access came after the earlier one was *issued*, then the program has a path between them that
does not wait for the landing, and a fence or a quiet mends it. Otherwise there is no path at all,
and the last wait before the read shows what the program took for one.
"""

from typing import Literal, NamedTuple, get_args

from ranks._checker.event import Access, Event, Handover, Observation
from ranks._checker.pasts import Past
from ranks._sim.operation import Buffer, Operation, Slot

# Of two races on the same lines, the one whose edge is later here is reported. A fence, a quiet or
# a barrier cures the first few. That cannot cure the lines if any schedule shows one of the rest.
Edge = Literal[
    "in flight",  # an uninitialised read, of a put that has not landed
    "shared line",  # two slots of one line
    "same rank",  # a rank overtakes its own operation
    "sync",  # only a sync lies between the two
    "signal overtakes",  # a signal that followed the first was heard, but may land before it
    "two cores",  # nothing orders two cores of one rank
    "none",  # neither rank has heard from the other
    "early acknowledgement",  # the writer heard only what the reader sent before its read
    "no acknowledgement",  # the reader heard only what the writer sent before rewriting the rows
    "early signal",  # likewise, but the rows were never sent before
    "incomplete wait",  # the reader waited, but heard nothing from the writer
    "stale signal",  # the reader's wait was released by a signal that had released it before
    "unfinished load",  # a copy from a signal heard of the first, but the second does not follow it
    "other unit",  # a poll saw one unit of a put, and the second touches another
]


class Cause(NamedTuple):
    """`first` was evidently meant to precede `second`. `heard` is the wait that fell short.

    Attributes:
        did_harm: Whether this very run shows the damage, and not only that it is possible.
        accesses: What `first` and `second` do to the window, in a race.
        flag: A flag between the two that falls short.
    """

    edge: Edge
    first: Operation
    second: Operation
    heard: Observation | None = None
    did_harm: bool = False
    accesses: tuple[Access, Access] | None = None
    flag: Handover | None = None
    update: Operation | None = None  # the one in `heard` that was meant to follow `first`

    @property
    def depth_of_cause(self) -> int:
        """Of two causes on the same lines, the one for which this is higher is reported."""
        return 2 * get_args(Edge).index(self.edge) + self.did_harm


def cause_of_race(
    buffer: Buffer, earlier: Access, later: Access, past: Past, relay: Observation | None
) -> Cause:
    """`earlier` was checked first in this run, which need not be the order that was meant.

    `past` is what precedes `later`. `relay` is a third party's wait, through which `later` knows
    that `earlier` was issued.
    """
    one, other = earlier.event.operation, later.event.operation
    if one.rank == other.rank and one.called > other.called and other.does.lands_later:
        earlier, later, past, relay = later, earlier, 0, None  # its check was postponed
    cause = (
        _other_unit(earlier, later)
        or _overtaken(buffer, earlier, later, past, relay)
        or _never_ordered(earlier, later)
    )
    first, second = (earlier, later) if cause.first is earlier.event.operation else (later, earlier)
    if one.rank == other.rank and cause.edge in ("none", "incomplete wait"):
        cause = cause._replace(edge="two cores", heard=None)
    did_harm = not second.writes and cause.first.time < 0
    return cause._replace(did_harm=did_harm, accesses=(first, second))


def cause_of_signal_race(slot: Slot, earlier: Event, later: Event) -> Cause:
    older, newer = sorted((earlier, later), key=lambda event: event.operation.called)
    first, second = older.operation, newer.operation
    edge: Edge = "sync" if older.syncs < newer.syncs and first.does.lands_later else "none"
    if first.actor == second.actor:
        # A clear that follows a wait was meant to be ordered by it, and not by a quiet.
        waited_between = second.verb == "write" and slot.seen_at > first.called
        edge = "none" if waited_between else "same rank"
    return Cause(edge, first, second, did_harm=first.changed and second.changed)


def _other_unit(earlier: Access, later: Access) -> Cause | None:
    for store, access in ((earlier, later), (later, earlier)):
        unit = store.event.operation
        heard = access.context.by_sender.get(unit.actor)
        if heard and store.writes and isinstance(heard.location, Buffer):
            seen = heard.updates[unit.actor].operation
            if seen.call_id == unit.call_id != 0 and seen is not unit:
                return Cause("other unit", unit, access.event.operation, heard, update=seen)
    return None


def _overtaken(
    buffer: Buffer, earlier: Access, later: Access, past: Past, relay: Observation | None
) -> Cause | None:
    """If `later` comes after `earlier` was issued, so that only its landing is out of order."""
    first, second = earlier.event.operation, later.event.operation
    heard, update = (None, None) if buffer.is_scratch else _signal_after(first, later)
    # An actor that signals itself, and waits before it reads, meant that signal to order the two.
    if first.actor == second.actor and not (heard and not later.writes):
        return Cause("same rank", first, second, flag=_flag_between(first, later))
    if heard and update:
        is_unfinished = heard.observer.does.lands_later and past and not update.precedes(past)
        edge: Edge = "unfinished load" if is_unfinished else "signal overtakes"
        return Cause(edge, first, second, heard, update=update.operation)
    if relay:
        signal = relay.updates[first.actor].operation
        return Cause("signal overtakes", first, second, relay, update=signal)
    if not first.does.lands_later:
        return None
    if first.rank == second.rank:
        after_a_sync = earlier.context.core_syncs < later.context.core_syncs
        return Cause("same rank", first, second) if after_a_sync else None
    return Cause("sync", first, second) if earlier.event.syncs < later.event.syncs else None


def _signal_after(first: Operation, later: Access) -> tuple[Observation | None, Event | None]:
    """An update that `later` had heard of, and that the actor of `first` sent after it.

    Failing that, it is one from another core of that rank, which may have been meant to speak for
    all of them.
    """
    by_sender = later.context.by_sender
    for sender in sorted(by_sender, key=lambda sender: sender != first.actor):
        heard = by_sender[sender]
        update = heard.updates[sender].operation
        speaks_for_it = sender == first.actor or update.rank == first.rank != heard.observer.rank
        if speaks_for_it and update.called > first.called:
            return heard, heard.updates[sender]
    return None, None


def _flag_between(first: Operation, later: Access) -> Handover | None:
    """The last flag between two operations of a core that begins or ends on the right pipe."""
    second = later.event.operation
    target = second.queue if second.does.lands_later else None
    between = [
        (each, flag)
        for each in later.context.flags
        if each.wait.called > first.called and (flag := each.wait.flag) and flag.src is not flag.dst
    ]
    from_its_pipe = [each for each, flag in between if flag.src is first.queue]
    to_its_pipe = [each for each, flag in between if flag.dst is target]
    return next(reversed(from_its_pipe or to_its_pipe), None)


def _never_ordered(earlier: Access, later: Access) -> Cause:
    if earlier.writes and later.writes:
        return Cause("none", earlier.event.operation, later.event.operation)
    reader, writer = (later, earlier) if earlier.writes else (earlier, later)
    read, write = reader.event.operation, writer.event.operation
    # The reader has heard from the writer, but of something before this write.
    if heard := reader.context.by_sender.get(write.actor):
        if write.actor in heard.stale:
            return Cause("stale signal", write, read, heard)
        if writer.event.overwrites:
            return Cause("no acknowledgement", read, write, heard)
        return Cause("early signal", write, read, heard)
    # It has waited, but others released it.
    if (latest := reader.context.latest) and latest.observer.does.blocks_until:
        return Cause("stale signal" if latest.stale else "incomplete wait", write, read, latest)
    # It has not waited, so perhaps the write was meant to wait for the read.
    if heard := writer.context.by_sender.get(read.actor):
        return Cause("early acknowledgement", read, write, heard)
    return Cause("none", write, read)
