"""What a backend implements. Arguments arrive validated, in one canonical form and never empty.

Every rank number that a backend sees is the job's, whichever team the call was made on.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ranks._region import Payload, Region
from ranks._threads import Flag, Pipe, Queue, Thread

Array = NDArray[Any]
Slots = NDArray[np.intp]
# One exact integer for each slot: int64, or Python ints (dtype object) if one does not fit.
# A value outside the signal's dtype is the backend's to wrap.
Values = NDArray[Any]


class Team(NamedTuple):
    """Ranks that allocate and sync together. It is equal on all of them.

    Attributes:
        members: Their numbers in the job, in the team's order.
        number: 0 for the job itself, and n for the nth team that was made of these ranks.
    """

    members: tuple[int, ...]
    number: int = 0


@dataclass(frozen=True, eq=False)
class Allocation:
    """One rank's request for a window or a signal, or a core's for scratch.

    Attributes:
        unit_bytes: A window's `atomic_bytes`, or a signal's `line_bytes`.
        opaque: Which elements of a window's row are opaque, or None if none is.
    """

    kind: Literal["window", "signal", "scratch"]
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fill: Array | None  # of `dtype`; broadcasts to `shape`
    unit_bytes: int | None = None
    opaque: Array | None = None  # bools, which broadcast to `shape[1:]`

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def identity(self) -> tuple[object, ...]:
        fill = None if self.fill is None else (self.fill.shape, self.fill.tobytes())
        opaque = None if self.opaque is None else (self.opaque.shape, self.opaque.tobytes())
        return self.kind, self.name, self.shape, self.dtype, fill, self.unit_bytes, opaque

    def __str__(self) -> str:
        size: object = self.shape
        first_value, unit = "fill", "atomic_bytes"
        if self.kind == "signal":
            size, first_value, unit = self.shape[0], "initial", "line_bytes"
        arguments = [repr(self.name), str(size), str(self.dtype)]
        if self.fill is not None:
            arguments.append(f"{first_value}={' '.join(str(self.fill).split())}")
        if self.unit_bytes:
            arguments.append(f"{unit}={self.unit_bytes}")
        if self.opaque is not None:
            mask = np.array2string(self.opaque, threshold=16, edgeitems=1)
            arguments.append(f"opaque={' '.join(mask.split())}")
        return f"{self.kind}({', '.join(arguments)})"


class Area(NamedTuple):
    """Part of a window on one rank."""

    memory: "Memory"
    peer: int
    region: Region


class Cells(NamedTuple):
    """Some slots of a signal on one rank. `shape` is what the user's index selects."""

    counters: "Counters"
    peer: int
    slots: Slots
    shape: tuple[int, ...]


class Formula(NamedTuple):
    """Data that is read when its operation lands.

    Attributes:
        sources: What to read. At most one is on another rank.
        evaluate: Takes a fresh array for each source, in the shape that the user's index selects.
            It gives the data in the form that the operation takes, or raises the user's error.
    """

    sources: tuple[Area | Cells, ...]
    evaluate: Callable[[Sequence[Array]], Array]


class Update(NamedTuple):
    """An `add` or a `set` on a peer's counters. Only an `add` may repeat a slot."""

    counters: "Counters"
    op: Literal["add", "set"]
    slots: Slots
    values: Values | Formula


class Work(NamedTuple):
    """What a `compute` declares."""

    us: float
    flops: float
    bytes: float


class Loan:
    """Rows that a `borrow` has copied. If its block ends as usual, it reads them once more."""

    def cancel(self) -> None:
        """The block has ended as usual."""

    def break_off(self) -> None:
        """An exception or a closed generator has left the block. This neither waits nor raises."""


class Memory(ABC):
    """One rank's handle on a window."""

    @abstractmethod
    def load(self, peer: int, region: Region, out: Array) -> None:
        """Fills `out`, of shape `region.block`, from any rank's copy, at once."""

    def fetch(self, peer: int, region: Region) -> Array | None:
        """As `load`, but into an array of its own making. Or it returns None and does nothing."""
        return None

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
        self, peer: int, region: Region, payload: Payload, queue: Queue, then: Update | None
    ) -> None:
        """Issues a put, and `then` to land after it. The payload may change after the call."""

    @abstractmethod
    def copy(
        self, call: str, peer: int, region: Region, data: Formula, queue: Queue, then: Update | None
    ) -> None:
        """As `put`, but the data is read at the landing. `call` is the user's name for it."""

    @abstractmethod
    def poll(self, region: Region) -> Array:
        """Loads this rank's own elements atomically, in the shape `region.block`."""

    @abstractmethod
    def wait(self, region: Region, cmp: str, values: Array, timeout: float | None) -> Array | None:
        """Polls until all elements compare true at once, and gives them. None is a timeout."""


class Counters(ABC):
    """One rank's handle on a signal. Results have the signal's dtype, one for each slot."""

    @abstractmethod
    def update(self, peer: int, update: Update, queue: Queue) -> None: ...

    @abstractmethod
    def fetch_add(self, peer: int, slots: Slots, values: Values) -> Array:
        """A repeated slot is served in order, here and in `compare_swap`."""

    @abstractmethod
    def compare_swap(self, peer: int, slots: Slots, expected: Values, values: Values) -> Array: ...

    @abstractmethod
    def read(self, peer: int, slots: Slots) -> Array: ...

    @abstractmethod
    def write(self, slots: Slots, values: Values) -> None: ...

    @abstractmethod
    def wait(self, slots: Slots, cmp: str, values: Values, timeout: float | None) -> Array | None:
        """Awaits each slot on its own, and gives the value that met each. None is a timeout."""

    @abstractmethod
    def wait_any(
        self, slots: Slots, cmp: str, values: Values, timeout: float | None
    ) -> Slots | None:
        """Gives the slots that compare true, ascending and without repeats, or None on timeout."""


class Backend(ABC):
    """One rank's connection to the others. Each call is made by the thread that is `running`."""

    def __init__(self, rank: int, nodes: tuple[int, ...]) -> None:
        self.rank = rank
        self.nodes = nodes
        self.running = Thread()

    def clock(self) -> float:
        """Seconds, for timing the running thread's phases."""
        return time.perf_counter()

    def begin_phase(self, path: str) -> None:
        self.running.phase = path

    def end_phase(self, outer: str) -> None:
        self.running.phase = outer

    def compute(self, work: Work, pipe: Pipe | None) -> None:  # noqa: B027
        """Only a timed run takes notice. Elsewhere it is no operation, and no token counts it."""

    @abstractmethod
    def team(self, members: tuple[int, ...]) -> Team: ...

    @abstractmethod
    def window(self, team: Team, request: Allocation) -> Memory: ...

    @abstractmethod
    def signal(self, team: Team, request: Allocation) -> Counters: ...

    @abstractmethod
    def fence(self, queue: Queue) -> None: ...

    @abstractmethod
    def quiet(self, queue: Queue | None) -> None:
        """None stands for every numbered queue, and every pipe of the running core."""

    @abstractmethod
    def sync(self, team: Team) -> None: ...

    @abstractmethod
    def idle(self) -> None: ...

    @abstractmethod
    def launch(self, kernel: Callable[[], Any], cores: int) -> list[Any]:
        """Calls `kernel` on each of that many new threads, and marks each as ended afterwards."""

    # Only a core makes the following calls.

    @abstractmethod
    def scratch(self, request: Allocation) -> Memory: ...

    @abstractmethod
    def set_flag(self, flag: Flag) -> None: ...

    @abstractmethod
    def wait_flag(self, flag: Flag) -> None: ...

    @abstractmethod
    def order(self, flag: Flag) -> None: ...

    @abstractmethod
    def sync_cores(self) -> None: ...
