"""A run as spans of time on tracks, whatever the backend."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ranks._backend import Team

# A `flight` and a `mark` lie on a pipe's track, and the others on that of a rank or a core.
Category = Literal["phase", "kernel", "wait", "op", "flight", "mark"]

# No span is shorter, and no arrow. Perfetto would nest a span of no length in the one that follows
# it, and then bind that one's arrows to it.
SHORTEST = 0.01


@dataclass(eq=False, slots=True)
class Span:
    """A phase, a call or a part of one, in microseconds or in the simulator's steps.

    Attributes:
        cut_short: The run ended first, or its core was abandoned.
        parts: What became of a call on its core's pipes.
        released_by: The set of the flag that it waited for.
        foldable: It changes nothing that others can see, and no arrow from them leads to it.
        folded_into: The span that stands for it, if it was a repeat in a polling loop.
    """

    rank: int
    category: Category
    name: str
    details: dict[str, Any]
    start: float
    end: float | None = None
    core: int | None = None
    pipe: str | None = None
    cut_short: bool = False
    parts: tuple["Span", ...] = ()
    released_by: "Span | None" = None
    foldable: bool = False
    folded_into: "Span | None" = None


class SignalKey(NamedTuple):
    """Each team has its own names."""

    team: Team
    name: str


class Access(NamedTuple):
    """One call's dealings with some slots of a signal on one rank."""

    span: Span
    signal: SignalKey
    owner: int
    verb: str  # "add", "set", "write", "copy" for a copy from it, or the comparison of a wait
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
    """All that one rank recorded. Each thread's spans are in the order that they began."""

    rank: int
    node: int
    spans: list[Span] = field(default_factory=list)
    cores: dict[int, list[Span]] = field(default_factory=dict)
    accesses: list[Access] = field(default_factory=list)
    signals: dict[SignalKey, Counter] = field(default_factory=dict)


class Arrow(NamedTuple):
    """From an update, a store or a flag's set, to what saw it."""

    name: str
    tail: Span
    head: Span
    through: Literal["signal", "window", "flag"] = "signal"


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
