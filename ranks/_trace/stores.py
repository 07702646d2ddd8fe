"""Which stores a poll of a window, or a wait on it, has observed."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from ranks._backend import Slots
from ranks._trace.timeline import Span

_NEVER = -1


class Stores:
    """The last store to each element of one rank's copy of a window with `atomic_bytes`."""

    def __init__(self, elements: int) -> None:
        self._calls: list[Span] = []  # one for each unit that has landed, and each write
        self._last = np.full(elements, _NEVER)
        self._known: defaultdict[Hashable, set[int]] = defaultdict(set)

    def record(self, call: Span, elements: Slots) -> None:
        self._last[elements] = len(self._calls)
        self._calls.append(call)

    def observe(self, thread: Hashable, elements: Slots, *, only_news: bool) -> list[Span]:
        stores = set(self._last[elements].tolist()) - {_NEVER}
        known = self._known[thread]
        shown = stores - known if only_news else stores
        known |= stores
        return [self._calls[store] for store in sorted(shown)]
