"""A simulator that notes each call that orders a program, and leaves out those that it is told to.

This code runs while a proof follows a polling loop, so it calls no Python outside this package.
"""

import dis
from collections.abc import Callable, Hashable
from functools import partial
from types import FrameType

from ranks._backend import Allocation, Array, Counters, Memory, Slots, Team, Values
from ranks._mutation.census import Census, Group, Point
from ranks._mutation.report import OmissionKind
from ranks._region import Region
from ranks._sim.backend import SimBackend
from ranks._sim.heap import Heap
from ranks._sim.machine import Machine
from ranks._site import caller, is_ours, user_frame
from ranks._threads import Flag, Queue, Thread

_CACHE, _DROP, _RETURN = (dis.opmap[name] for name in ("CACHE", "POP_TOP", "RETURN_VALUE"))

_Wait = Callable[..., Array | None]


class _NoAnswer(BaseException):
    """Ends a rank that needs the value of a wait that was left out, where none is known."""


class Simulator:
    """Makes the backends of each run of one variant of a program.

    Attributes:
        census: What the runs of this variant have shown.
        machine: That of the latest run.
        first_arrivals: Where the first member came to each sync of that run.
    """

    def __init__(self, left_out: Group = frozenset(), original: Census | None = None) -> None:
        self.left_out = left_out
        self.census = Census()
        self.answers = original.answers if original else {}
        self.machine: Machine | None = None
        self.first_arrivals: dict[Hashable, Point] = {}

    def __call__(self, machine: Machine, rank: int, heap: Heap) -> SimBackend:
        if machine is not self.machine:
            self.machine, self.first_arrivals = machine, {}
        return _Backend(self, machine, rank, heap)


class _Backend(SimBackend):
    def __init__(self, simulator: Simulator, machine: Machine, rank: int, heap: Heap) -> None:
        super().__init__(machine, rank, heap)
        self._simulator = simulator
        self._census = simulator.census
        self._counts: dict[Hashable, int] = {}
        self._sets: dict[tuple[Thread, Flag], Point] = {}
        self._barriers: dict[Thread, Point] = {}  # the quiet of each that is half done

    # Only the waits are replaced, since `isinstance` would run Python for a subclass of an ABC.

    def window(self, team: Team, request: Allocation) -> Memory:
        memory = super().window(team, request)
        vars(memory)["wait"] = partial(self._wait_for_data, memory.wait)
        return memory

    def signal(self, team: Team, request: Allocation) -> Counters:
        counters = super().signal(team, request)
        vars(counters)["wait"] = partial(self._wait_for_slots, counters.wait)
        vars(counters)["wait_any"] = partial(self._wait_for_slots, counters.wait_any)
        return counters

    def fence(self, queue: Queue) -> None:
        if self._keeps(self._point("fence")):
            super().fence(queue)

    def quiet(self, queue: Queue | None) -> None:
        point = self._point("quiet", in_barrier=queue is None)
        if point.in_barrier:
            self._barriers[self.running] = point
        if self._keeps(point):
            super().quiet(queue)

    def sync(self, team: Team) -> None:
        quiet = self._barriers.pop(self.running, None)
        point = self._point("sync", in_barrier=quiet is not None)
        self._meet(point, (team, self._count(team)))
        if self._keeps(point, quiet):
            super().sync(team)

    def sync_cores(self) -> None:
        point = self._point("core sync")
        self._meet(point, (self._launch, self._count(self.running)))
        if self._keeps(point):
            super().sync_cores()

    def set_flag(self, flag: Flag) -> None:
        self._sets[self.running, flag] = point = self._point("set_flag", flag.ends)
        if self._keeps(point):
            super().set_flag(flag)

    def wait_flag(self, flag: Flag) -> None:
        its_set = self._sets.pop((self.running, flag), None)
        if self._keeps(self._point("wait_flag", flag.ends), its_set):
            super().wait_flag(flag)

    def order(self, flag: Flag) -> None:
        kind: OmissionKind = "pipe barrier" if flag.src is flag.dst else "flag pair"
        if self._keeps(self._point(kind, flag.ends)):
            super().order(flag)

    def _wait_for_data(
        self, real: _Wait, region: Region, cmp: str, values: Array, timeout: float | None
    ) -> Array | None:
        asked = region.row_numbers().tobytes(), region.block, cmp, values.tobytes()
        return self._wait(partial(real, region, cmp, values, timeout), asked, values)

    def _wait_for_slots(
        self, real: _Wait, slots: Slots, cmp: str, values: Values, timeout: float | None
    ) -> Array | None:
        asked = real.__name__, slots.tobytes(), cmp, *values.tolist()
        return self._wait(partial(real, slots, cmp, values, timeout), asked, slots)

    def _wait(self, real: _Wait, asked: Hashable, blank: Array) -> Array | None:
        """Left out, a wait returns what it did in a run with it, or `blank` if nobody looks."""
        point = self._point("wait")
        if _drops_the_result(user_frame()):
            return real() if self._keeps(point) else blank
        self._census.answer_used.add(point)
        question = point, self.rank, self.running.core, asked
        key = question, self._count(question)
        if self._keeps(point):
            if (answer := real()) is not None:
                self._census.answers.setdefault(key, answer.copy())
            return answer
        if key not in self._simulator.answers:
            raise _NoAnswer
        return self._simulator.answers[key].copy()

    def _point(
        self, kind: OmissionKind, pipes: tuple[str, ...] = (), *, in_barrier: bool = False
    ) -> Point:
        site = caller("")
        return Point(site.file, site.line, kind, pipes, in_barrier)

    def _keeps(self, point: Point, partner: Point | None = None) -> bool:
        self._census.link(point, partner or point)
        if point not in self._simulator.left_out:
            return True
        self._process.enter()  # it still counts as a step, or a loop of such calls would not end
        return False

    def _meet(self, point: Point, meeting: Hashable) -> None:
        self._census.link(point, self._simulator.first_arrivals.setdefault(meeting, point))

    def _count(self, key: Hashable) -> int:
        self._counts[key] = self._counts.get(key, 0) + 1
        return self._counts[key]


def _drops_the_result(frame: FrameType | None) -> bool:
    """Whether the call that a frame is in is a statement of its own. If in doubt, it is not."""
    while frame and not is_ours(frame.f_code.co_filename):
        following = frame.f_code.co_code[frame.f_lasti + 2 :: 2].lstrip(bytes([_CACHE]))
        if following[0] != _RETURN:
            return following[0] == _DROP
        frame = frame.f_back
    return False
