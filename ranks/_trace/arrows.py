"""Which updates of a slot released a wait on it."""

from collections.abc import Callable

from ranks._trace.timeline import Span


class History:
    """The updates of one slot, in the order that they landed."""

    def __init__(self, initial: int) -> None:
        self.values = [initial]  # values[n] is what the slot held after n updates
        self.spans: list[Span] = []
        self.credited = 0  # how many of them earlier waits have used
        self._verbs: list[str] = []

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
        start = max(end - 1, 0)
        while start > self.credited and self._verbs[start] not in ("set", "write"):
            start -= 1
        self.credited = end
        return [self.spans[n] for n in range(start, end) if self._verbs[n] != "write"]
