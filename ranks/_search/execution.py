"""Follows the instructions that a rank runs between its polls, as a debugger would.

Python shows a frame's variables, but not the iterator of its `for` loop, nor a loop inside a
built-in. Watching what runs tells whether a lap relied on either. Nothing here depends on how a
version of Python lays out its bytecode, and a version that reports nothing proves nothing.
"""

import dis
import os
import sys
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from ranks._rank import Rank
from ranks._search.snapshot import Names, UnprovenError
from ranks._sim.polling import Observer
from ranks._site import PLUMBING

_LONGEST_LAP = 10_000  # instructions
_TRUSTED = (*PLUMBING, f"{Path(np.__file__).parent}{os.sep}")  # these keep no count of calls
_START_LOOP, _NEXT_ITEM = dis.opmap["GET_ITER"], dis.opmap["FOR_ITER"]
_IMPORT, _MATCH_CLASS = dis.opmap["IMPORT_NAME"], dis.opmap["MATCH_CLASS"]
_CONTROL = frozenset([*dis.hasjrel, *dis.hasjabs, dis.opmap["NOP"], dis.opmap.get("NOT_TAKEN")])
_VARIABLE = frozenset(dis.haslocal + dis.hasfree)
_GLOBAL = frozenset(n for n in dis.hasname if dis.opname[n].endswith(("_GLOBAL", "_NAME")))
_ATTRIBUTE = frozenset(dis.hasname) - _GLOBAL


class Call:
    """One call of a function, or one resumption of a generator. It is the frame's trace function.

    It does not hold the frame, whose variables must be freed when they otherwise would be.
    """

    def __init__(self, execution: "Execution", frame: FrameType) -> None:
        self.code, self.globals = frame.f_code, frame.f_globals
        self.earlier_trace: tuple[Any, bool] = frame.f_trace, frame.f_trace_opcodes
        if isinstance(frame.f_trace, Call):  # a generator that was followed before
            self.earlier_trace = frame.f_trace.earlier_trace
        self._execution = execution

    @cached_property
    def instructions(self) -> dict[int, dis.Instruction]:
        return _instructions(self.code)

    def __call__(self, frame: FrameType, event: str, _: object) -> "Call":
        if event == "opcode":
            self._execution.note(self, frame.f_lasti)
        return self


class Position(NamedTuple):
    """A moment at which the rank polls. `calls` and `path` are its stack, innermost first."""

    calls: tuple[Call, ...]
    path: Hashable
    instructions_so_far: int


@dataclass(frozen=True)
class Lap:
    """The instructions that led from a poll back to it. Laps are equal if they ran the same."""

    steps: list[tuple[Call, int]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Lap) and self._path() == other._path()

    def _path(self) -> list[tuple[int, int, int, int | None]]:
        """Without jumps, since Python may compile a loop's condition once for its first turn."""
        return [
            (id(call.code), id(call.globals), instruction.opcode, instruction.arg)
            for call, offset in self.steps
            if (instruction := call.instructions[offset]).opcode not in _CONTROL
        ]

    def overwrites_what_it_uses(self) -> bool:
        """Whether it stores to an object, a global, or a variable that it has already loaded."""
        loaded: set[tuple[Call, object]] = set()
        for call, offset in self.steps:
            instruction = call.instructions[offset]
            stores = "STORE" in instruction.opname or "DELETE" in instruction.opname
            names = [(call, name) for name in variables_in(instruction)]
            if stores and (instruction.opcode not in dis.haslocal or loaded.intersection(names)):
                return True
            if "LOAD" in instruction.opname:
                loaded.update(names)
        return False

    def names(self) -> Names:
        names = Names()
        for call, offset in self.steps:
            instruction = call.instructions[offset]
            value = instruction.argval
            names.add_variables(call.code, variables_in(instruction))
            if instruction.opcode == _MATCH_CLASS:
                raise UnprovenError("it matches a class pattern, whose attributes cannot be seen")
            if instruction.opcode == _IMPORT:
                raise UnprovenError(f"it imports {value!r} in each turn")
            if instruction.opcode in _GLOBAL:
                names.add_global(call.globals, value)
            elif instruction.opcode in _ATTRIBUTE:
                names.add_attribute(value)
        return names


class Execution(Observer):
    """Made by the running rank, which then resumes and pauses it around each of its turns."""

    def __init__(self) -> None:
        self._steps: list[tuple[Call, int]] = []
        self._steps_at_last_poll = 0
        self._lost_track_at = -1
        self._stack: dict[FrameType, Call] = {}  # while paused
        self._earlier_trace: Any = None
        self._running = False

    def resume(self) -> None:
        for frame in _user_frames():
            frame.f_trace = self._stack.get(frame) or Call(self, frame)
            frame.f_trace_opcodes = True
        self._stack.clear()
        self._earlier_trace, self._running = sys.gettrace(), True
        sys.settrace(self._enter)

    def pause(self) -> None:
        if self._running:
            sys.settrace(self._earlier_trace)
            self._running = False
        for frame in _user_frames():
            if isinstance(call := frame.f_trace, Call):
                self._stack[frame] = call
                frame.f_trace, frame.f_trace_opcodes = call.earlier_trace

    def stop(self) -> None:
        self.pause()
        self._steps.clear()  # each call refers back here, so only a collection would free them
        self._stack.clear()

    def note(self, call: Call, offset: int) -> None:
        if len(self._steps) - self._steps_at_last_poll <= _LONGEST_LAP:
            self._steps.append((call, offset))
        else:
            sys.settrace(None)  # this is real work, which must not stay slow

    def frames(self) -> list[FrameType]:
        return list(_user_frames())

    def position(self) -> Position:
        """Where the rank is. It must be paused."""
        frames = self.frames()
        for frame in frames:
            if frame not in self._stack:
                self._stack[frame] = Call(self, frame)
        self._steps_at_last_poll = len(self._steps)
        return Position(
            tuple(self._stack[frame] for frame in frames),
            # By place in the source, since offsets within a call vary as Python optimises it.
            tuple((id(f.f_code), _places(f.f_code)[f.f_lasti // 2]) for f in frames),
            len(self._steps),
        )

    def lap(self, start: Position, end: Position) -> Lap:
        """What ran between two arrivals at one poll, unless it relied on what cannot be seen."""
        if end.instructions_so_far - start.instructions_so_far > _LONGEST_LAP:
            raise UnprovenError(f"a turn runs more than {_LONGEST_LAP:,} instructions")
        if self._lost_track_at >= start.instructions_so_far:
            raise UnprovenError("it reads the rank's profile, which changes")
        steps = self._steps[start.instructions_so_far : end.instructions_so_far]
        # The innermost function that neither returned nor yielded must itself have gone round.
        looping = next((call for call in end.calls if call in start.calls), None)
        if not any(call is looping for call, _ in steps):
            raise UnprovenError("a built-in repeats it, and keeps count out of sight")
        _require_fresh_iterators(steps, {id(call.code) for call in start.calls})
        return Lap(steps)

    def _enter(self, frame: FrameType, event: str, _: object) -> Call | None:
        if frame.f_code is Rank.profile.__code__:
            self._lost_track_at = len(self._steps)
        if frame.f_code.co_filename.startswith(_TRUSTED):
            return None
        is_called_by_us = frame.f_back and not isinstance(frame.f_back.f_trace, Call)
        if is_called_by_us and frame.f_globals.get("__name__") in sys.stdlib_module_names:
            return None  # our own bookkeeping, such as a weak reference or a cached isinstance
        frame.f_trace = call = Call(self, frame)
        frame.f_trace_opcodes = True
        return call


def _require_fresh_iterators(steps: list[tuple[Call, int]], on_the_stack: set[int]) -> None:
    """A `for` loop in a function that the poll is called from must have begun within the lap."""
    begun: set[tuple[Call, dis.Positions | None]] = set()  # by their place in the source
    fresh: set[tuple[Call, int]] = set()
    for call, offset in steps:
        if id(call.code) not in on_the_stack or (call, offset) in fresh:
            continue
        instruction = call.instructions[offset]
        place = instruction.positions
        if instruction.opcode == _START_LOOP and place and place.col_offset is not None:
            begun.add((call, place))
        elif instruction.opcode == _NEXT_ITEM:
            if (call, place) not in begun:
                raise UnprovenError(
                    "a `for` loop moves on between its polls, and its iterator cannot be seen"
                )
            begun.remove((call, place))
            fresh.add((call, offset))


def variables_in(instruction: dis.Instruction) -> tuple[str, ...]:
    if instruction.opcode not in _VARIABLE:
        return ()
    return instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)


def _user_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not frame.f_code.co_filename.startswith(_TRUSTED):
            yield frame
        frame = frame.f_back


@lru_cache(maxsize=256)
def _instructions(code: CodeType) -> dict[int, dis.Instruction]:
    """By offset. A long argument's prefix stands for its instruction, which may go unreported."""
    by_offset: dict[int, dis.Instruction] = {}
    prefixes = []
    for instruction in dis.get_instructions(code):
        prefixes.append(instruction.offset)
        if instruction.opcode != dis.EXTENDED_ARG:
            by_offset |= dict.fromkeys(prefixes, instruction)
            prefixes.clear()
    return by_offset


@lru_cache(maxsize=256)
def _places(code: CodeType) -> list[Hashable]:
    return list(code.co_positions())
