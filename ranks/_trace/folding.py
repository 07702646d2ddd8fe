"""Folds the repeats of a polling loop as they are noted, so that a long spin takes no room."""

import math
from collections.abc import Hashable
from typing import Any

from ranks._trace.timeline import Span

_TIMES_OF_ITS_OWN = ("issued", "landed")


class Folder:
    """Shortens one thread's spans, at their end."""

    def __init__(self, spans: list[Span]) -> None:
        self.phase_ended = -math.inf  # a fold across this time would stick out of that phase
        self._spans = spans
        self._turn_starts: dict[Hashable, int] = {}  # where each poll was last made
        self._last_turn: list[Any] = []
        self._repeats: Span | None = None  # of that turn

    def fold_load(self) -> bool:
        """Makes the last call part of the one before if they are alike, and says if it did."""
        earlier, last = self._spans[-2:]
        times = earlier.details.get("times", 1)
        alike = earlier.details | {"times": times} == last.details | {"times": times}
        if not (alike and earlier.name == last.name and self._may_fold([earlier, last])):
            return False
        earlier.end, earlier.details["times"] = last.end, times + 1
        self._spans.pop()
        return True

    def fold_turn(self) -> None:
        """The last call was a poll. If it has been made before, a turn of a loop lies between.

        The first of several like turns stays as it is, and the others become one span.
        """
        poll = self._spans[-1]
        key = poll.name, *map(poll.details.get, ("source", "from", "slot", "peer"))
        if (start := self._turn_starts.get(key)) is not None:
            self._turn_starts.clear()
            turn = self._spans[start:-1]
            outline = [_outline(call) for call in turn] if self._may_fold(turn) else []
            if outline and outline == self._last_turn:
                self._spans[start:-1] = self._absorb(turn)
            else:
                self._last_turn, self._repeats = outline, None
        self._turn_starts[key] = len(self._spans) - 1

    def _may_fold(self, calls: list[Span]) -> bool:
        return calls[0].start >= self.phase_ended and all(
            call.foldable and all(part.end is not None for part in call.parts) for call in calls
        )

    def _absorb(self, turn: list[Span]) -> list[Span]:
        """Returns what is to stand in the turn's place."""
        first, added = turn[0], []
        if not (repeats := self._repeats):
            details = {"calls": ", ".join(call.name for call in turn), "times": 0}
            details |= {key: first.details[key] for key in ("source", "phase")}
            repeats = Span(first.rank, "op", "polling loop", details, first.start, core=first.core)
            self._repeats, added = repeats, [repeats]
        repeats.end = turn[-1].end
        repeats.details["times"] += 1
        for call in turn:
            for span in (call, *call.parts):
                span.folded_into, span.released_by = repeats, None
        return added


def _outline(call: Span) -> tuple[str, dict[str, Any]]:
    return call.name, {k: v for k, v in call.details.items() if k not in _TIMES_OF_ITS_OWN}
