"""Arrows for real processes, where nobody sees an update land.

Updates are taken to land in the order that they were issued. A wait saw the longest run of them
that began before it ended and that leaves the value it returned. So did a copy from a signal.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator

from ranks._comparisons import COMPARISONS
from ranks._trace.arrows import History
from ranks._trace.timeline import SHORTEST, Access, Arrow, SignalKey, Track

Histories = dict[tuple[SignalKey, int, int], History]  # by signal, rank and slot


def infer_arrows(tracks: list[Track]) -> list[Arrow]:
    accesses = sorted((a for track in tracks for a in track.accesses), key=lambda a: a.span.start)
    if unknown := {each.verb for each in accesses} - _UPDATES.keys() - _OBSERVERS.keys():
        raise AssertionError(f"no arrows can be inferred for the verbs {sorted(unknown)}")
    histories = _histories(tracks, [each for each in accesses if each.verb in _UPDATES])
    observers = (each for each in accesses if each.verb in _OBSERVERS)
    return [arrow for each in observers for arrow in _OBSERVERS[each.verb](each, histories)]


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
            history.record(span, verb, counter.wrapped(_UPDATES[verb](history.values[-1], value)))
    return histories


def _arrows_to_wait(wait: Access, histories: Histories) -> Iterator[Arrow]:
    compare = COMPARISONS[wait.verb]
    for position, (slot, wanted) in enumerate(zip(wait.slots, wait.values, strict=True)):
        if not (history := histories.get((wait.signal, wait.owner, slot))):
            continue

        def holds(value: int, wanted: int = wanted) -> bool:
            return bool(compare(value, wanted))

        begun = _begun(history, wait)
        fitting = [n for n in range(history.credited, begun + 1) if holds(history.values[n])]
        exact = [n for n in fitting if wait.seen and history.values[n] == wait.seen[position]]
        if candidates := exact or fitting:
            for update in history.release(holds, candidates[-1]):
                yield Arrow(wait.signal.name, update, wait.span)


def _arrows_to_copy(copy: Access, histories: Histories) -> Iterator[Arrow]:
    thread = copy.span.rank, copy.span.core
    for slot, seen in zip(copy.slots, copy.values, strict=True):
        if history := histories.get((copy.signal, copy.owner, slot)):
            possible = range(history.known_to(thread), _begun(history, copy) + 1)
            if fitting := [n for n in possible if history.values[n] == seen]:
                for update in history.news(thread, fitting[-1]):
                    yield Arrow(copy.signal.name, update, copy.span)


def _begun(history: History, observer: Access) -> int:
    """How many of the updates began before the observer ended."""
    assert observer.span.end is not None
    return bisect_right(history.spans, observer.span.end - SHORTEST, key=lambda span: span.start)


# What each update leaves in a slot that held something, given its value.
_UPDATES: dict[str, Callable[[int, int], int]] = {
    "add": lambda held, value: held + value,
    "set": lambda _, value: value,
    "write": lambda _, value: value,
}
_OBSERVERS = {"copy": _arrows_to_copy, **dict.fromkeys(COMPARISONS, _arrows_to_wait)}
