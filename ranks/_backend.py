"""What a backend implements. Arguments arrive validated, in one canonical form and never empty."""

import math
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ranks._findings import MismatchError
from ranks._region import Payload, Region
from ranks._site import user_traceback

Array = NDArray[Any]
Slots = NDArray[np.intp]
# One exact integer for each slot: int64, or Python ints (dtype object) if one does not fit.
# A value outside the signal's dtype is the backend's to wrap.
Values = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Allocation:
    """One rank's request for a window or a signal."""

    kind: Literal["window", "signal"]
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fill: Array | None  # of `dtype`; broadcasts to `shape`

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def same_as(self, other: "Allocation") -> bool:
        return self._identity() == other._identity()

    def _identity(self) -> tuple[object, ...]:
        fill = None if self.fill is None else (self.fill.shape, self.fill.tobytes())
        return self.kind, self.name, self.shape, self.dtype, fill

    def __str__(self) -> str:
        size, option = (self.shape, "fill") if self.kind == "window" else (self.shape[0], "initial")
        fill = "" if self.fill is None else f", {option}={' '.join(str(self.fill).split())}"
        return f"{self.kind}({self.name!r}, {size}, {self.dtype}{fill})"


def require_agreement(requests: list[Allocation]) -> None:
    """Raises unless every rank, in order, asked for the same thing."""
    for rank, request in enumerate(requests):
        if not request.same_as(requests[0]):
            raise MismatchError(
                f"rank 0 calls {requests[0]} but rank {rank} calls {request}: "
                "every rank must make the same allocations, in the same order",
                [each.name for each in requests],
            )


def origin_of(error: BaseException) -> str:
    """Errors of one origin are one finding."""
    if isinstance(error, MismatchError):
        return "mismatch"  # one fault, though each rank raises it at a line of its own
    lines = [(frame.filename, frame.lineno) for frame in user_traceback(error)[-1:]]
    return f"{type(error).__qualname__} at {lines}"


class Update(NamedTuple):
    """An `add` or a `set` on a peer's counters. Only an `add` may repeat a slot."""

    counters: "Counters"
    op: Literal["add", "set"]
    slots: Slots
    values: Values


class Loan:
    """Rows that a `borrow` has copied. If its block ends as usual, it reads them once more."""

    def cancel(self) -> None:
        """The block has ended as usual."""

    def break_off(self) -> None:
        """An exception or a closed generator has left the block. This neither waits nor raises."""


def changed_on_loan(window: str) -> RuntimeError:
    return RuntimeError(
        f"rows of window {window!r} changed while they were borrowed: "
        "use read() for a copy, or leave the block before they are written"
    )


class Memory(ABC):
    """One rank's handle on a window."""

    @abstractmethod
    def load(self, peer: int, region: Region, out: Array) -> None:
        """Fills `out`, of shape `region.block`, from any rank's copy, at once."""

    def view(self, region: Region) -> Array | None:
        """Part of this rank's own copy itself, or None if it must be loaded instead."""
        return None

    def lend(self, region: Region, rows: Array) -> Loan:
        """`rows`, just loaded from this rank's own `region`, stand in for a view of it."""
        return Loan()

    def scatter(self, peers: Slots, rows: Slots, data: Array) -> bool:
        """Puts whole rows to many peers in one go, or returns False and does nothing."""
        return False

    @abstractmethod
    def store(self, region: Region, payload: Payload) -> None:
        """Writes this rank's own copy, at once."""

    @abstractmethod
    def put(
        self, peer: int, region: Region, payload: Payload, queue: int, then: Update | None
    ) -> None:
        """Issues a put, and `then` to land after it. The payload may change after the call."""


class Counters(ABC):
    """One rank's handle on a signal. Results have the signal's dtype, one for each slot."""

    @abstractmethod
    def update(self, peer: int, update: Update, queue: int) -> None: ...

    @abstractmethod
    def fetch_add(self, peer: int, slots: Slots, values: Values) -> Array:
        """A repeated slot is served in order, here and in `compare_swap`."""

    @abstractmethod
    def compare_swap(self, peer: int, slots: Slots, expected: Values, values: Values) -> Array: ...

    @abstractmethod
    def read(self, slots: Slots) -> Array: ...

    @abstractmethod
    def write(self, slots: Slots, values: Values) -> None: ...

    @abstractmethod
    def wait(self, slots: Slots, cmp: str, values: Values) -> Array:
        """Awaits each slot on its own, and returns the value that satisfied each."""

    @abstractmethod
    def wait_any(self, slots: Slots, cmp: str, values: Values) -> Slots:
        """Returns the slots that compare true, ascending and without repeats."""


class Backend(ABC):
    """One rank's connection to the others."""

    def __init__(self, rank: int, nodes: tuple[int, ...]) -> None:
        self.rank = rank
        self.nodes = nodes
        self.phase = ""  # nested names joined by "/"

    def clock(self) -> float:
        """Seconds, for timing this rank's phases."""
        return time.perf_counter()

    def begin_phase(self, path: str) -> None:
        self.phase = path

    def end_phase(self, outer: str) -> None:
        self.phase = outer

    @abstractmethod
    def window(self, request: Allocation) -> Memory: ...

    @abstractmethod
    def signal(self, request: Allocation) -> Counters: ...

    @abstractmethod
    def fence(self, queue: int) -> None: ...

    @abstractmethod
    def quiet(self, queue: int | None) -> None:
        """None stands for every queue."""

    @abstractmethod
    def sync(self) -> None: ...
