"""Which updates of a slot released a wait on it, or were news to a copy from it."""

from collections.abc import Callable, Hashable

from ranks._trace.timeline import Span


class History:
    """The updates of one slot, in the order that they landed."""

    def __init__(self, initial: int) -> None:
        self.values = [initial]  # values[n] is what the slot held after n updates
        self.spans: list[Span] = []
        self.credited = 0  # how many of them earlier waits have used
        self._verbs: list[str] = []
        self._known: dict[Hashable, int] = {}  # how many of them each copying thread has seen

    def record(self, span: Span, verb: str, after: int) -> None:
        self.values.append(after)
        self.spans.append(span)
        self._verbs.append(verb)

    def release(self, holds: Callable[[int], bool], landed: int) -> list[Span]:
        """The updates that made a condition true, for a wait that ended after `landed` of them.

        Those that it did not need are left for the next wait. If it needed no new one, the
        answer is the stale update that let it through.
        """
        end = landed
        while end > self.credited and holds(self.values[end - 1]):
            end -= 1
        updates = self._making(self.credited, end)
        self.credited = end
        return updates

    def known_to(self, thread: Hashable) -> int:
        return self._known.get(thread, 0)

    def news(self, thread: Hashable, landed: int) -> list[Span]:
        """The updates that a thread sees for the first time, by a copy after `landed` of them."""
        known, self._known[thread] = self.known_to(thread), landed
        return self._making(known, landed) if landed > known else []

    def _making(self, first: int, end: int) -> list[Span]:
        """The updates that make up the value after `end` of them, back to `first` at most."""
        start = max(end - 1, 0)
        while start > first and self._verbs[start] not in ("set", "write"):
            start -= 1
        return [self.spans[n] for n in range(start, end) if self._verbs[n] != "write"]
