"""The handle that a program gets."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ranks._arguments import amount, require_a_name, whole_number
from ranks._backend import Backend, Team, Work
from ranks._core import Core
from ranks._job import require_a_plain_function, require_a_plain_result
from ranks._place import Place, issue_copy
from ranks._profile import Profile
from ranks._requests import signal_request, window_request
from ranks._scope import Scope
from ranks._signal import Signal
from ranks._threads import Pipe
from ranks._window import Window

Result = TypeVar("Result")

_MOST_CORES = 1024


class Rank:
    """A program's handle on one rank. The program gets it as its first argument.

    The handle, and its windows and signals, act as whichever of the rank's cores is running.

    Attributes:
        id: This rank's number, counted from 0.
        size: The number of ranks in the job, or in the team.
        nodes: `nodes[r]` is the number of rank r's node. Nodes may differ in size, and the ranks
            of one node need not be consecutive.
    """

    def __init__(self, backend: Backend, _scope: Scope | None = None) -> None:
        everyone = Team(tuple(range(len(backend.nodes))))
        self._scope = _scope or Scope(backend, everyone, defaultdict(Profile))
        self._backend = backend
        self._names: set[str] = set()
        members = self._scope.team.members
        self.id = members.index(backend.rank)
        self.size = len(members)
        self.nodes = _nodes_of(members, backend.nodes) if _scope else backend.nodes

    def __repr__(self) -> str:
        return f"Rank({self.id} of {self.size})"

    def window(
        self,
        name: str,
        shape: int | Sequence[int],
        dtype: DTypeLike,
        *,
        fill: ArrayLike | None = None,
        atomic_bytes: int | None = None,
        opaque: ArrayLike = False,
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
            atomic_bytes: Stores become visible in aligned units of this many bytes, in any order,
                and the window can be polled. It needs `fill`.
            opaque: Says that the program only carries these bytes, and that no later call depends
                on their values. It is True for the whole window, or a mask over one row. Only
                `estimate(..., drop_opaque=True)` makes use of it.

        Raises:
            MismatchError: The ranks passed different arguments.
        """
        self._require_no_kernel("window")
        request = window_request("window", name, shape, dtype, fill, atomic_bytes, opaque)
        self._claim(name)
        return Window(self._scope, request, self._backend.window(self._scope.team, request))

    def signal(
        self,
        name: str,
        slots: int,
        dtype: DTypeLike = np.int32,
        *,
        initial: ArrayLike = 0,
        line_bytes: int | None = None,
    ) -> Signal:
        """Allocates atomic counters on every rank, and returns this rank's handle on them.

        The call is collective, as `window` is.

        Args:
            name: Names the signal in findings and traces. No two windows or signals share one.
            slots: The number of counters on each rank.
            dtype: An integer type. A counter that leaves its range wraps around, which is an
                `overflow` finding.
            initial: The first value of all the counters, or one value for each.
            line_bytes: A `set` or `write` rewrites the whole aligned line of this many bytes that
                holds its slot, and so races with unordered updates of the line's other slots.

        Raises:
            MismatchError: The ranks passed different arguments.
        """
        self._require_no_kernel("signal")
        request = signal_request(name, slots, dtype, initial, line_bytes)
        self._claim(name)
        return Signal(self._scope, request, self._backend.signal(self._scope.team, request))

    def team(self, members: Iterable[int]) -> "Rank":
        """Returns a handle on some of these ranks, as if they were a job of their own.

        The call is collective among the members. It blocks, and orders no other operation. A team
        has its own `id`, `size`, `nodes`, windows, signals, `sync` and `barrier`. It shares its
        rank's queues, cores and profile, and findings and profiles give the job's rank numbers.

        Args:
            members: Ids of this handle's ranks, with the caller's among them. Each must list them
                in the same order, which becomes the team's.

        Raises:
            MismatchError: The members listed each other in different orders.
        """
        self._require_no_kernel("team")
        if not isinstance(members, Iterable):
            raise TypeError(f"members is {members!r}, but it must list ranks, as in team([0, 2])")
        listed = list(itertools.islice(members, self.size + 1))
        chosen = tuple(map(self._scope.peer, listed))
        if len(set(chosen)) < len(chosen):
            raise ValueError(f"members is {listed}, which names a rank twice: name each once")
        if self._backend.rank not in chosen:
            raise ValueError(
                f"members is {listed}, which leaves out the caller, rank {self.id}: call team() "
                "only on its members"
            )
        team = self._backend.team(chosen)
        return Rank(self._backend, Scope(self._backend, team, self._scope.profiles))

    def launch(
        self, kernel: Callable[..., Result], cores: int, *, args: tuple[Any, ...] = ()
    ) -> list[Result]:
        """Runs `kernel(core, *args)` on that many cores at once, and returns their results.

        The launch comes before each core's first step, and it returns after all have returned and
        their pipes are drained. It completes no numbered queue. If a core raises, the others are
        abandoned where they stand, and the exception is raised here.

        Args:
            kernel: A plain function, whose first argument is a `Core`. It may not allocate from
                the rank, or launch.
            cores: The number of cores, from 1 to 1,024.
            args: Further arguments. Cores may share no Python object that changes.
        """
        self._require_no_kernel("launch")
        name = require_a_plain_function("kernel", kernel, "core", args)
        count = whole_number("cores", cores, least=1)
        if count > _MOST_CORES:
            raise ValueError(f"cores is {count:,}, but a launch has at most {_MOST_CORES:,}")

        def run() -> Result:
            core = Core(self._scope, count)
            try:
                result = kernel(core, *args)
                require_a_plain_result(name, result)
            except Exception as error:
                error.add_note(f"on core {core.index}")
                raise
            return result

        return self._backend.launch(run, count)

    def copy(
        self,
        dst: Place,
        *sources: Place | ArrayLike,
        via: Callable[..., Any] | None = None,
        queue: int | Pipe = 0,
    ) -> None:
        """Issues `dst = via(*sources)`, which reads its sources and writes `dst` when it lands.

        It can stand for a get that does not block, a put that reads its source late, or a vector
        instruction. At most one of its places may be on another rank.

        Args:
            dst: A place in a window or in scratch.
            sources: Places, or arrays and numbers, which are taken at the call.
            via: A pure function of one array for each source. Without it there is one source.
                The result must have the dtype of `dst`, and broadcast to its shape.
            queue: A fence on it covers the copy by the rank that is written to, unless the copy
                reads from another rank.
        """
        if not isinstance(dst, Place):
            raise TypeError(f"dst is {dst!r}, but it must be a place: pass window.at(index)")
        if via is not None and not callable(via):
            raise TypeError(f"via is {via!r}, but it must be a function of the sources")
        if via is None and len(sources) != 1:
            raise TypeError(
                f"the copy has {len(sources)} sources, but without via it takes one: pass a "
                "function of them as via="
            )
        if whole := next((each for each in sources if isinstance(each, Window | Signal)), None):
            raise TypeError(f"a source is {whole!r}, but it must be a place: name a part with at()")
        issue_copy(self._scope, "copy", dst, sources, via, queue)

    def fence(self, queue: int | Pipe = 0) -> None:
        """Makes the operations issued on `queue` so far land before those issued on it later.

        It orders only operations that go to the same peer, and it does not wait for any to land.
        """
        self._backend.fence(self._scope.queue(queue))

    def quiet(self, queue: int | Pipe = 0) -> None:
        """Blocks until every operation that was issued on `queue` before this call has landed.

        Another core's operation on a numbered queue counts if its issue happens before this call.
        """
        self._backend.quiet(self._scope.queue(queue))

    def sync(self) -> None:
        """Blocks until every rank has called it. Operations in flight may still land afterwards."""
        self._backend.sync(self._scope.team)

    def barrier(self) -> None:
        """Calls `quiet` on every numbered queue and the calling core's pipes, and then `sync`."""
        self._backend.quiet(None)
        self._backend.sync(self._scope.team)

    def idle(self) -> None:
        """Ends a turn of a polling loop that found nothing to do, and blocks until there is news.

        News is a slot or an element that the caller has loaded atomically since its last `idle`,
        and that now differs from a value that it saw there. With no such load it returns at once.
        It observes nothing, so the loop must poll again.
        """
        self._backend.idle()

    def compute(
        self, us: float = 0, flops: float = 0, bytes: float = 0, *, queue: Pipe | None = None
    ) -> None:
        """Declares work, for `estimate` to time. On MPI and in a search it does nothing.

        It takes `us`, plus the longer of the times for `flops` and `bytes`. It orders nothing.

        Args:
            us: Microseconds.
            flops: Operations, which run at the `tflops` of the estimate's `Links`.
            bytes: Traffic to the device's own memory, which runs at their `memory_gb_per_s`.
            queue: A pipe that does the work while the core goes on. It starts once the flags that
                hold the pipe back have fired, and the pipe's earlier work is done.
        """
        work = Work(amount("us", us), amount("flops", flops), amount("bytes", bytes))
        if queue is not None:
            if not isinstance(queue, Pipe):
                raise TypeError(
                    f"queue is {queue!r}, but only a pipe can compute: pass what core.pipe() "
                    "returned, or leave it out"
                )
            self._scope.queue(queue)
        self._backend.compute(work, queue)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Names the code in a `with` block for timings, traffic, traces and findings.

        Phases may be nested. A phase orders no operation.
        """
        require_a_name("phase", name)
        backend, outer = self._backend, self._backend.running.phase
        backend.begin_phase(f"{outer}/{name}" if outer else name)
        profile, start = self._scope.profile, backend.clock()
        try:
            yield
        finally:
            profile.seconds += backend.clock() - start
            backend.end_phase(outer)

    def profile(self) -> dict[str, Profile]:
        """Returns this rank's time and traffic so far, for each phase.

        A nested phase has the key "outer/inner". Traffic outside any phase has the key "".
        """
        return copy.deepcopy(dict(self._scope.profiles))

    def _require_no_kernel(self, call: str) -> None:
        if (core := self._backend.running.core) is not None:
            instead = ", or use core.scratch()" if call == "window" else ""
            raise RuntimeError(
                f"core {core} calls {call}(), but only a rank's own program may: "
                f"call it outside the kernel{instead}"
            )

    def _claim(self, name: str) -> None:
        if name in self._names:
            raise ValueError(
                f"the name {name!r} is already in use: allocate once, outside any loop, "
                "or choose another name"
            )
        self._names.add(name)


def _nodes_of(members: tuple[int, ...], nodes: tuple[int, ...]) -> tuple[int, ...]:
    """A team numbers its nodes from 0, in the order that its members meet them."""
    numbers: dict[int, int] = {}
    return tuple(numbers.setdefault(nodes[member], len(numbers)) for member in members)
