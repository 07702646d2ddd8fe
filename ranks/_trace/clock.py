"""The time on one rank's tracks."""

import math
from collections.abc import Callable

from ranks._trace.timeline import SHORTEST, Span


class Clock:
    """Runs ahead of the true time where it must, so that no span is empty.

    A rank's cores and pipes share it, so all that they do is drawn in the order that it happened.
    """

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._latest = -math.inf

    def time(self) -> float:
        self._latest = max(self._latest, self._now())
        return self._latest

    def tick(self, least: float = SHORTEST) -> float:
        """A time that is at least this much later than any before."""
        self._latest += least
        return self.time()

    def move_past(self, span: Span) -> None:
        """Whatever is noted from now on comes after the span's start."""
        self._latest = max(self._latest, span.start + SHORTEST)
