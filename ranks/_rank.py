"""The handle that a program gets."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ranks._arguments import broadcast, typed_data, whole_number
from ranks._backend import Allocation, Backend
from ranks._profile import Profile
from ranks._signal import Signal
from ranks._window import Window


class Rank:
    """A program's handle on one rank. The program gets it as its first argument.

    Attributes:
        id: This rank's number, counted from 0.
        size: The number of ranks in the job.
        nodes: `nodes[r]` is the number of rank r's node. Nodes may differ in size, and the ranks
            of one node need not be consecutive.
    """

    def __init__(self, backend: Backend) -> None:
        self.id = backend.rank
        self.nodes = backend.nodes
        self.size = len(backend.nodes)
        self._backend = backend
        self._names: set[str] = set()
        self._profiles: defaultdict[str, Profile] = defaultdict(Profile)

    def __repr__(self) -> str:
        return f"Rank({self.id} of {self.size})"

    def window(
        self,
        name: str,
        shape: int | Sequence[int],
        dtype: DTypeLike,
        *,
        fill: ArrayLike | None = None,
    ) -> Window:
        """Allocates an array on every rank, and returns this rank's handle on it.

        The call is collective: it blocks until all ranks have made the same call. It orders no
        other operation.

        Args:
            name: Names the window in findings and traces. No two windows or signals share one.
            shape: The shape of each rank's copy. The first axis counts its rows.
            dtype: The type of its elements, which must have a fixed size.
            fill: The first value of the elements, which is broadcast to `shape`. Without it, a
                read of an element that nothing has written is an `uninitialized` finding.

        Raises:
            MismatchError: The ranks passed different arguments.
        """
        label = f"window {name!r}"
        extents = shape if isinstance(shape, Sequence | np.ndarray) else (shape,)
        shape = tuple(whole_number(f"an axis of {label}", extent) for extent in extents)
        if not shape:
            raise ValueError(f"{label} has shape (), but it needs an axis of rows: use (1,)")
        kind = np.dtype(dtype)
        if kind.hasobject or not kind.itemsize:
            raise TypeError(f"{label} has dtype {kind}, but it must hold numbers of a fixed size")
        if fill is not None:
            fill = typed_data(fill, kind, label).copy()
            broadcast(fill, shape, label)
        request = Allocation("window", self._claim(name), shape, kind, fill)
        return Window(self._backend, request, self._profiles)

    def signal(
        self, name: str, slots: int, dtype: DTypeLike = np.int32, *, initial: ArrayLike = 0
    ) -> Signal:
        """Allocates atomic counters on every rank, and returns this rank's handle on them.

        The call is collective, as `window` is.

        Args:
            name: Names the signal in findings and traces. No two windows or signals share one.
            slots: The number of counters on each rank.
            dtype: An integer type. A counter that leaves its range wraps around, which is an
                `overflow` finding.
            initial: The first value of all the counters, or one value for each.

        Raises:
            MismatchError: The ranks passed different arguments.
        """
        label = f"signal {name!r}"
        shape = (whole_number(f"the number of slots of {label}", slots),)
        kind = np.dtype(dtype)
        if kind.kind not in "iu" or not kind.isnative:
            raise TypeError(f"{label} has dtype {kind}, but counters need an integer dtype")
        fill = typed_data(np.asarray(initial).tolist(), kind, label)
        broadcast(fill, shape, label)
        return Signal(self._backend, Allocation("signal", self._claim(name), shape, kind, fill))

    def fence(self, queue: int = 0) -> None:
        """Makes the operations issued on `queue` so far land before those issued on it later.

        It orders only operations that go to the same peer, and it does not wait for any to land.
        """
        self._backend.fence(whole_number("queue", queue))

    def quiet(self, queue: int = 0) -> None:
        """Blocks until every operation that this rank has issued on `queue` has landed."""
        self._backend.quiet(whole_number("queue", queue))

    def sync(self) -> None:
        """Blocks until every rank has called it. Operations in flight may still land afterwards."""
        self._backend.sync()

    def barrier(self) -> None:
        """Calls `quiet` on every queue and then `sync`, so all earlier operations have landed."""
        self._backend.quiet(None)
        self._backend.sync()

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Names the code in a `with` block for timings, traffic, traces and findings.

        Phases may be nested. A phase orders no operation.
        """
        if not isinstance(name, str):
            raise TypeError(f"a phase is named {name!r}, but a name must be a string")
        backend, outer = self._backend, self._backend.phase
        backend.begin_phase(f"{outer}/{name}" if outer else name)
        profile, start = self._profiles[backend.phase], backend.clock()
        try:
            yield
        finally:
            profile.seconds += backend.clock() - start
            backend.end_phase(outer)

    def profile(self) -> dict[str, Profile]:
        """Returns this rank's time and traffic so far, for each phase.

        A nested phase has the key "outer/inner". Traffic outside any phase has the key "".
        """
        return copy.deepcopy(dict(self._profiles))

    def _claim(self, name: str) -> str:
        if not isinstance(name, str):
            raise TypeError(f"a window or signal is named {name!r}, but a name must be a string")
        if name in self._names:
            raise ValueError(
                f"the name {name!r} is already in use: allocate once, outside any loop, "
                "or choose another name"
            )
        self._names.add(name)
        return name
