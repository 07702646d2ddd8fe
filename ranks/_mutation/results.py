"""What a program returns with all its points of order, to which each mutant is compared."""

import hashlib
import pickle
import reprlib
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ranks._wording import counted

_Ranks = tuple[int, ...]


class Results:
    """A result may depend on the schedule, so a mutant's is news only if no run had given it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._runs: Counter[tuple[Hashable, ...]] = Counter()
        self._example: list[str] = []
        self._known: dict[_Ranks, Counter[tuple[Hashable, ...]]] = {}

    def add(self, results: Sequence[Any]) -> None:
        self._runs[_fingerprints(results)] += 1
        self._example = self._example or [_shown(result) for result in results]

    def settle(self, once: Sequence[Any], again: Sequence[Any], *, complete: bool) -> None:
        """Decides what can be compared, given the results of two runs of one schedule.

        Those differ if they hold a time. A sample is taken to have met all that a rank can return
        only if it has met each of its results twice.
        """
        pairs = zip(_fingerprints(once), _fingerprints(again), strict=True)
        steady = tuple(rank for rank, (first, second) in enumerate(pairs) if first == second)
        for ranks in [*((rank,) for rank in steady), steady]:
            seen: Counter[tuple[Hashable, ...]] = Counter()
            for run, count in self._runs.items():
                seen[tuple(run[rank] for rank in ranks)] += count
            if complete or min(seen.values(), default=0) > 1:
                self._known[ranks] = seen

    @property
    def not_compared(self) -> _Ranks:
        return tuple(rank for rank in range(self._size) if (rank,) not in self._known)

    def news_in(self, results: Sequence[Any]) -> str | None:
        run = _fingerprints(results)
        for ranks, seen in self._known.items():
            if tuple(run[rank] for rank in ranks) in seen:
                continue
            never = f"as in none of {counted(seen.total(), 'schedule')} with it"
            if len(ranks) > 1:
                return f"the ranks return {_shown(list(results))}, {never}"
            [rank] = ranks
            usual = f"not {self._example[rank]}" if len(seen) == 1 else never
            return f"rank {rank} returns {_shown(results[rank])}, {usual}"
        return None


def _shown(result: Any) -> str:
    return " ".join(reprlib.repr(result).split())


def _fingerprints(results: Sequence[Any]) -> tuple[Hashable, ...]:
    return tuple(map(_fingerprint_or_unique, results))


def _fingerprint_or_unique(result: Any) -> Hashable:
    try:
        return _fingerprint(result)
    except Exception:  # it holds itself, or cannot be pickled
        return object()


def _fingerprint(value: Any) -> bytes:
    """Equal for equal bits, in whatever order a dict or a set was filled."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        parts = [repr((value.dtype, value.shape)).encode(), value.tobytes()]
    elif isinstance(value, dict):
        parts = sorted(map(_fingerprint, value.items()))
    elif isinstance(value, set | frozenset):
        parts = sorted(map(_fingerprint, value))
    elif isinstance(value, list | tuple):
        parts = [*map(_fingerprint, value)]
    elif hasattr(value, "__dataclass_fields__"):
        parts = [_fingerprint(getattr(value, name)) for name in value.__dataclass_fields__]
    else:
        parts = [pickle.dumps(value)]
    return hashlib.sha256(b"".join([type(value).__name__.encode(), *parts])).digest()
