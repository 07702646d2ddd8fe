"""Where in the user's program an operation was called."""

import os
import sys
import traceback
from pathlib import Path
from types import FrameType
from typing import NamedTuple

_OUR_FOLDER = str(Path(__file__).parent) + os.sep


class Site(NamedTuple):
    """A source line, and the phase that the rank was in."""

    file: str
    line: int
    phase: str = ""

    @property
    def source_line(self) -> str:
        return f"{Path(self.file).name}:{self.line}"

    def __str__(self) -> str:
        return f"{self.source_line}, phase {self.phase}" if self.phase else self.source_line


def is_ours(file: str) -> bool:
    return file.startswith(_OUR_FOLDER)


def user_frame() -> FrameType:
    """The innermost frame of the call stack that is outside this package."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_OUR_FOLDER):
        frame = frame.f_back
    return frame


def caller(phase: str) -> Site:
    frame = user_frame()
    return Site(frame.f_code.co_filename, frame.f_lineno, phase)


def user_traceback(error: BaseException) -> traceback.StackSummary:
    """The frames of an exception, outermost first, without this package's."""
    frames = traceback.extract_tb(error.__traceback__)
    return traceback.StackSummary.from_list(
        [frame for frame in frames if not is_ours(frame.filename)]
    )
