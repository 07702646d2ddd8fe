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
    """One rank of a running program.

    Attributes:
        id: This rank's number, from 0.
        size: How many ranks there are.
        nodes: `nodes[r]` is rank r's node. Nodes may be unequal and interleaved.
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
        """Makes an array on every rank, unwritten unless `fill` is given.

        Collective: it blocks until all ranks make the same call, and orders nothing else.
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
        """Makes `slots` atomic counters on every rank. Collective, like `window`."""
        label = f"signal {name!r}"
        shape = (whole_number(f"the number of slots of {label}", slots),)
        kind = np.dtype(dtype)
        if kind.kind not in "iu" or not kind.isnative:
            raise TypeError(f"{label} has dtype {kind}, but counters need an integer dtype")
        fill = typed_data(np.asarray(initial).tolist(), kind, label)
        broadcast(fill, shape, label)
        return Signal(self._backend, Allocation("signal", self._claim(name), shape, kind, fill))

    def fence(self, queue: int = 0) -> None:
        """What was issued on `queue` lands before what follows on it, to the same peer."""
        self._backend.fence(whole_number("queue", queue))

    def quiet(self, queue: int = 0) -> None:
        """Returns once all that was issued on `queue` has landed."""
        self._backend.quiet(whole_number("queue", queue))

    def sync(self) -> None:
        """Returns once every rank has called it. It completes nothing that is in flight."""
        self._backend.sync()

    def barrier(self) -> None:
        """`quiet` on every queue, then `sync`."""
        self._backend.quiet(None)
        self._backend.sync()

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Names a span for timings, traffic, traces and findings. It orders nothing."""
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
        """Time and traffic so far, by phase. Nested names read "outer/inner"; none reads ""."""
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
