"""A run as spans of time on tracks, whatever the backend."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Category = Literal["phase", "wait", "op"]

# No span is shorter, and no arrow. Perfetto would nest a span of no length in the one that follows
# it, and then bind that one's arrows to it.
SHORTEST = 0.01


@dataclass(eq=False, slots=True)
class Span:
    """A phase or a call, in microseconds or in the simulator's steps."""

    rank: int
    category: Category
    name: str
    details: dict[str, Any]
    start: float
    end: float | None = None
    cut_short: bool = False  # the run ended first


class Access(NamedTuple):
    """One call's dealings with some slots of a signal on one rank."""

    span: Span
    signal: str
    owner: int
    verb: str  # "add", "set", "write", or the comparison of a wait
    slots: list[int]
    values: list[int]
    seen: list[int] | None = None  # what satisfied a wait, where it says


class Counter(NamedTuple):
    """A signal's starting values, and the range in which it wraps."""

    initial: list[int]  # one for all slots, or one for each
    lowest: int
    highest: int

    def initially(self, slot: int) -> int:
        return self.initial[slot % len(self.initial)]

    def wrapped(self, value: int) -> int:
        return (value - self.lowest) % (self.highest - self.lowest + 1) + self.lowest


@dataclass
class Track:
    """All that one rank recorded. Spans are in the order that they began."""

    rank: int
    node: int
    spans: list[Span] = field(default_factory=list)
    accesses: list[Access] = field(default_factory=list)
    signals: dict[str, Counter] = field(default_factory=dict)


class Arrow(NamedTuple):
    signal: str
    update: Span
    wait: Span


class Mark(NamedTuple):
    """A finding. With no time, it stands at the end of the run."""

    kind: str
    message: str
    time: float | None = None


class Timeline(NamedTuple):
    program: str
    size: int
    backend: Literal["sim", "mpi"]
    tracks: list[Track]
    arrows: list[Arrow]
    marks: list[Mark]
