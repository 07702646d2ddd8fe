"""Lets an exhaustive search past polling loops, which otherwise have no end of schedules."""

import contextlib
import dis
import random
import zlib
from bisect import bisect_left
from collections import deque
from collections.abc import Hashable, Iterator
from functools import lru_cache
from types import CodeType, FrameType

import numpy as np

from ranks._sim.polling import Poller, Sighting, is_poll, question, sighting
from ranks._sim.state import Operation
from ranks._site import is_ours, user_frame

_DEPTH = 4


class StutterPoller(Poller):
    """Holds a rank back when it asks the same again, with the same local variables.

    Until an answer changes it could only go round once more, so nothing is lost. A loop whose
    variables do change, or a `for` loop, whose iterator cannot be seen, is held back after
    `patience` like any other, and then the search has missed something: `gave_up` says so.
    """

    def __init__(self, patience: int) -> None:
        super().__init__(patience)
        self.gave_up = False
        self.saw_a_loop = False
        self._answers_in_a_row: list[Sighting] = []
        self._asked: set[Hashable] = set()
        self._turns: dict[Hashable, int] = {}

    def awaited_news(self, poll: Operation) -> Sighting:
        asked = question(poll)
        if asked in self._asked and _innermost_loop_is_a_while():
            turn = asked, _local_variables()
            began = self._turns.get(turn)
            self._turns[turn] = len(self._answers_in_a_row)
            if began is not None:
                self.saw_a_loop = True
                return tuple(seen for answer in self._answers_in_a_row[began:] for seen in answer)
        self._asked.add(asked)
        news = super().awaited_news(poll)
        self.gave_up |= bool(news)
        return news

    def record(self, operation: Operation) -> None:
        super().record(operation)
        if is_poll(operation) and not operation.changed:
            self._answers_in_a_row.append(sighting(operation))
        elif self._asked:
            self._answers_in_a_row.clear()
            self._asked.clear()
            self._turns.clear()


def _user_frames() -> Iterator[FrameType]:
    frame: FrameType | None = user_frame()
    while frame:
        if not is_ours(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def _local_variables() -> Hashable:
    return tuple((f.f_code, f.f_lasti, _frozen(dict(f.f_locals), _DEPTH)) for f in _user_frames())


def _innermost_loop_is_a_while() -> bool:
    for frame in _user_frames():
        for span, is_for in _loops(frame.f_code):
            if frame.f_lasti in span:
                return not is_for
    return False


@lru_cache(maxsize=256)
def _loops(code: CodeType) -> list[tuple[range, bool]]:
    """Each span of bytecode that ends in a jump back, inner ones first, and if it is a `for`."""
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    starts = [instruction.offset for instruction in instructions]
    loops = [
        (range(jump.argval, jump.offset), instructions[bisect_left(starts, jump.argval)].opname)
        for jump in instructions
        if "JUMP_BACKWARD" in jump.opname
    ]
    loops.sort(key=lambda loop: -loop[0].start)
    return [(span, first == "FOR_ITER") for span, first in loops]


def _frozen(value: object, depth: int) -> Hashable:
    """Equal for equal values, as far down as `depth`."""
    if value is None or isinstance(value, int | float | str | bytes | np.generic):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.shape, zlib.crc32(value.tobytes())
    if isinstance(value, Iterator | np.random.Generator | np.random.RandomState | random.Random):
        return object()  # its state cannot be seen, so it never counts as unchanged
    if not depth or type(value).__module__.partition(".")[0] == "ranks":
        return id(value)
    if isinstance(value, dict):
        return tuple((repr(key), _frozen(item, depth - 1)) for key, item in value.items())
    if isinstance(value, list | tuple | set | frozenset | deque):
        return tuple(_frozen(item, depth - 1) for item in value)
    with contextlib.suppress(TypeError):
        if not callable(value) and type(value).__name__ != "module":
            return _frozen(vars(value), depth)
    return repr(value)
