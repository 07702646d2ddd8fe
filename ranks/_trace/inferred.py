"""Arrows for real processes, where nobody sees an update land.

Updates are taken to land in the order that they were issued. A wait saw the longest run of them
that began before it ended and that leaves the value it returned.
"""

from bisect import bisect_right
from collections.abc import Iterator

from ranks._comparisons import COMPARISONS
from ranks._trace.arrows import History
from ranks._trace.timeline import SHORTEST, Access, Arrow, Track

Histories = dict[tuple[str, int, int], History]  # by signal, rank and slot


def infer_arrows(tracks: list[Track]) -> list[Arrow]:
    accesses = sorted((a for track in tracks for a in track.accesses), key=lambda a: a.span.start)
    histories = _histories(tracks, [each for each in accesses if each.verb not in COMPARISONS])
    waits = (each for each in accesses if each.verb in COMPARISONS)
    return [arrow for wait in waits for arrow in _arrows_to(wait, histories)]


def _histories(tracks: list[Track], updates: list[Access]) -> Histories:
    signals = {name: counter for track in tracks for name, counter in track.signals.items()}
    histories: Histories = {}
    for span, signal, owner, verb, slots, values, _ in updates:
        counter = signals[signal]
        for slot, value in zip(slots, values, strict=True):
            if verb == "add" and not value:
                continue
            if (address := (signal, owner, slot)) not in histories:
                histories[address] = History(counter.initially(slot))
            history = histories[address]
            base = history.values[-1] if verb == "add" else 0
            history.record(span, verb, counter.wrapped(base + value))
    return histories


def _arrows_to(wait: Access, histories: Histories) -> Iterator[Arrow]:
    compare = COMPARISONS[wait.verb]
    for position, (slot, wanted) in enumerate(zip(wait.slots, wait.values, strict=True)):
        if not (history := histories.get((wait.signal, wait.owner, slot))):
            continue

        def holds(value: int, wanted: int = wanted) -> bool:
            return bool(compare(value, wanted))

        assert wait.span.end is not None
        begun = bisect_right(history.spans, wait.span.end - SHORTEST, key=lambda span: span.start)
        fitting = [n for n in range(history.credited, begun + 1) if holds(history.values[n])]
        exact = [n for n in fitting if wait.seen and history.values[n] == wait.seen[position]]
        if candidates := exact or fitting:
            for update in history.release(holds, candidates[-1]):
                yield Arrow(wait.signal, update, wait.span)
