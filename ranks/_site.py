"""Where in the user's program an operation was called."""

import contextlib
import os
import sys
import traceback
from pathlib import Path
from types import FrameType
from typing import NamedTuple

_OUR_FOLDER = str(Path(__file__).parent) + os.sep
_PLUMBING = (_OUR_FOLDER, contextlib.__file__)  # which stands between a `with` and our code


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


def user_frame(ours: int = 0) -> FrameType:
    """The innermost frame outside this package. Saying how many callers are `ours` saves time."""
    frame = sys._getframe(1 + ours)
    while frame.f_back and frame.f_code.co_filename.startswith(_PLUMBING):
        frame = frame.f_back
    return frame


def caller(phase: str, ours: int = 0) -> Site:
    frame = user_frame(1 + ours)
    return Site(frame.f_code.co_filename, frame.f_lineno, phase)


def user_traceback(error: BaseException) -> traceback.StackSummary:
    """The frames of an exception, outermost first, without this package's."""
    frames = traceback.extract_tb(error.__traceback__)
    return traceback.StackSummary.from_list(
        [frame for frame in frames if not is_ours(frame.filename)]
    )
