"""Collecting garbage as often as usual takes a quarter of a run's time, and finds none."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000

# The threshold is the whole process's, so of runs in several threads the last one restores it.
_lock = threading.Lock()
_thresholds_found: list[int] = []  # one for each run under way; the first is the user's


@contextmanager
def seldom_collecting() -> Iterator[None]:
    with _lock:
        _thresholds_found.append(threshold := gc.get_threshold()[0])
        gc.set_threshold(threshold and max(threshold, _ALLOCATIONS_BETWEEN_COLLECTIONS))
    try:
        yield
    finally:
        with _lock:
            gc.set_threshold(_thresholds_found.pop())
