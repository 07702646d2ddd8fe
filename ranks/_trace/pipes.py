"""What becomes of one core's calls on its pipes.

A call returns at once, and its pipe gets to it later. An operation is in flight until it lands. A
flag is set once all before it on its pipe is done, and a wait passes once its flag is set.
"""

from collections import defaultdict, deque

from ranks._threads import Flag, Pipe
from ranks._trace.clock import Clock
from ranks._trace.timeline import Category, Span

_MARK_LENGTH = 0.25  # long enough to click on, and shorter than a step or a call


class Pipes:
    """Each part that it gives a call has no `end` until the pipe has done it."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._backlogs: dict[str | None, deque[Span]] = defaultdict(deque)
        self._sets: dict[Flag, Span] = {}  # that no wait has been called for
        self._waits: dict[Span, Span | None] = {}  # for each set that its pipe has yet to reach

    def issue(self, call: Span, pipe: Pipe) -> None:
        self._queue(call, "flight", pipe)

    def land(self, call: Span) -> None:
        flight = call.parts[0]
        flight.end = self._clock.tick()
        self._advance(flight.pipe)

    def note_news(self, call: Span, name: str) -> Span:
        """Marks the moment at which a copy in flight sees new updates of a signal."""
        mark = self._part(call, "mark", f"saw {name}", call.parts[0].pipe)
        self._stamp(mark)
        return mark

    def set_flag(self, call: Span, flag: Flag) -> None:
        if flag.src is None:
            self._sets[flag] = call
            return
        mark = self._sets[flag] = self._queue(call, "mark", flag.src)
        self._waits[mark] = None
        self._advance(mark.pipe)

    def wait_flag(self, call: Span, flag: Flag) -> None:
        """A wait of the core itself is noted once it has passed."""
        wait = self._queue(call, "mark", flag.dst) if flag.dst else call
        its_set = self._sets.pop(flag, None)
        if its_set is not wait:
            wait.released_by = its_set
        if wait is call:
            return
        if its_set in self._waits:
            self._waits[its_set] = wait
        else:
            self._stamp(wait)
            self._advance(wait.pipe)

    def _advance(self, pipe: str | None) -> None:
        """Sets the flags that nothing holds back any more, here and on the pipes that they free."""
        freed = [pipe]
        while freed:
            backlog = self._backlogs[freed.pop()]
            while backlog and (backlog[0].end is not None or backlog[0] in self._waits):
                if (first := backlog.popleft()).end is None:
                    self._stamp(first)
                    if wait := self._waits.pop(first):
                        self._stamp(wait)
                        freed.append(wait.pipe)

    def _queue(self, call: Span, category: Category, pipe: Pipe) -> Span:
        part = self._part(call, category, call.name, pipe.name)
        self._backlogs[pipe.name].append(part)
        return part

    def _part(self, call: Span, category: Category, name: str, pipe: str | None) -> Span:
        part = Span(call.rank, category, name, call.details, call.start, core=call.core, pipe=pipe)
        call.parts += (part,)
        return part

    def _stamp(self, mark: Span) -> None:
        mark.start = self._clock.tick()
        mark.end = self._clock.tick(_MARK_LENGTH)
