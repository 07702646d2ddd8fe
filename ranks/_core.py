"""The handle that a kernel gets."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from ranks._arguments import require_a_name, whole_number
from ranks._requests import window_request
from ranks._scope import Scope
from ranks._threads import Flag, Pipe
from ranks._window import Window


class Core:
    """A kernel's handle on one core of a rank. `Rank.launch` passes it as the first argument.

    A flag is a one-bit event from one pipe to another, named by `src`, `dst` and `id`. Its sets and
    waits must alternate in the core's program order, a set first, or that is a `flag` finding.

    Attributes:
        index: This core's number in its launch, counted from 0.
        count: The number of cores in the launch.
        scalar: Stands for the core itself, as the `src` or `dst` of a flag.
    """

    def __init__(self, scope: Scope, count: int) -> None:
        self._thread = scope.backend.running
        assert self._thread.core is not None
        self.index = self._thread.core
        self.count = count
        self.scalar = Pipe(self._thread, "scalar", is_scalar=True)
        self._scope = scope
        self._pipes: dict[str, Pipe] = {}

    def __repr__(self) -> str:
        return f"Core({self.index} of {self.count})"

    def scratch(
        self, name: str, shape: int | Sequence[int], dtype: DTypeLike, fill: ArrayLike | None = None
    ) -> Window:
        """Allocates a window that only this core has, until it returns. It is not collective.

        The arguments are those of `Rank.window`. Scratch has no peer, so it can only be read,
        written, borrowed, and named with `at`.
        """
        self._require_running()
        request = window_request("scratch", name, shape, dtype, fill)
        return Window(self._scope, request, self._scope.backend.scratch(request), self._thread)

    def pipe(self, name: str) -> Pipe:
        """Returns this core's queue of that name. Its operations are unordered, as on any queue."""
        self._require_running()
        require_a_name("pipe", name)
        return self._pipes.setdefault(name, Pipe(self._thread, name))

    def set_flag(self, src: Pipe, dst: Pipe, id: int = 0) -> None:
        """Sets a flag once all issued on `src` so far has landed. It holds nothing back."""
        self._scope.backend.set_flag(self._flag(src, dst, whole_number("a flag's id", id)))

    def wait_flag(self, src: Pipe, dst: Pipe, id: int = 0) -> None:
        """Holds back all that is issued on `dst` from now on, until the flag's set has happened.

        It blocks the core only if `dst` is `scalar`.
        """
        self._scope.backend.wait_flag(self._flag(src, dst, whole_number("a flag's id", id)))

    def order(self, src: Pipe, dst: Pipe) -> None:
        """Sets a flag of its own and waits for it. `order(pipe, pipe)` is a pipe barrier."""
        self._scope.backend.order(self._flag(src, dst, None))

    def sync(self) -> None:
        """Blocks until every core of the launch has called it. It completes no operation."""
        self._require_running()
        self._scope.backend.sync_cores()

    def _flag(self, src: Pipe, dst: Pipe, number: int | None) -> Flag:
        self._require_running()
        return Flag(self._end("src", src), self._end("dst", dst), number)

    def _end(self, argument: str, pipe: Any) -> Pipe | None:
        if not isinstance(pipe, Pipe):
            raise TypeError(
                f"a flag's {argument} is {pipe!r}, but it must be a pipe of this core: "
                "pass what core.pipe() returned, or core.scalar"
            )
        self._thread.require_ownership(pipe._owner, f"pipe {pipe.name!r}")
        return None if pipe._is_scalar else pipe

    def _require_running(self) -> None:
        self._scope.backend.running.require_ownership(self._thread, "the handle of a core")
