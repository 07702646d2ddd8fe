"""Where in the user's program an operation was called."""

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import NamedTuple

_OUR_FOLDER = str(Path(__file__).parent) + os.sep
PLUMBING = (_OUR_FOLDER, contextlib.__file__)  # which stands between a `with` and our code
_HIDE = "__tracebackhide__"  # pytest's mark for a helper whose caller is what matters
_MOST_SITES = 4096


class Site(NamedTuple):
    """A source line, and the phase that the rank was in.

    Attributes:
        helper: The file and line that made the call, if a helper has hidden them.
    """

    file: str
    line: int
    phase: str = ""
    helper: tuple[str, int] | None = None

    @property
    def source_line(self) -> str:
        return f"{Path(self.file).name}:{self.line}"

    @property
    def innermost(self) -> "Site":
        """The site as it would be if no helper were hidden."""
        return Site(*self.helper, self.phase) if self.helper else self

    def __str__(self) -> str:
        return f"{self.source_line}, phase {self.phase}" if self.phase else self.source_line


# By code, instruction and phase, since a frame works out its line and variables anew each time.
# Code is slow to hash, so it is named by its id, and kept so that no other code takes that id.
_known_sites: dict[tuple[int, int, str], tuple[Site, CodeType]] = {}


def is_ours(file: str) -> bool:
    return file.startswith(_OUR_FOLDER)


def user_frame(ours: int = 0) -> FrameType:
    """The innermost frame outside this package. Saying how many callers are `ours` saves time."""
    frame = sys._getframe(1 + ours)
    while frame.f_back and frame.f_code.co_filename.startswith(PLUMBING):
        frame = frame.f_back
    return frame


def caller(phase: str, ours: int = 0) -> Site:
    frame = sys._getframe(1 + ours)
    known = _known_sites.get((id(frame.f_code), frame.f_lasti, phase))
    if not known:  # more callers may be ours than was said
        frame = user_frame(1 + ours)
        known = _known_sites.get((id(frame.f_code), frame.f_lasti, phase))
    if known and _HIDE not in frame.f_globals:
        return known[0]
    code, line = frame.f_code, frame.f_lineno
    if _is_hidden(frame) and (shown := next(_shown_callers(frame), None)):
        return Site(shown.f_code.co_filename, shown.f_lineno, phase, (code.co_filename, line))
    site = Site(code.co_filename, line, phase)
    if not (_HIDE in code.co_varnames or code.co_filename.startswith(PLUMBING)):
        if len(_known_sites) >= _MOST_SITES:
            _known_sites.clear()
        _known_sites[id(code), frame.f_lasti, phase] = site, code
    return site


def user_traceback(error: BaseException) -> traceback.StackSummary:
    """The frames of an exception, outermost first, without this package's or hidden helpers'."""
    frames = [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not is_ours(frame.f_code.co_filename)
    ]
    shown = [(frame, line) for frame, line in frames if not _is_hidden(frame)]
    return traceback.StackSummary.extract(iter(shown or frames))


def _is_hidden(frame: FrameType) -> bool:
    scope = frame.f_locals if _HIDE in frame.f_code.co_varnames else frame.f_globals
    return bool(scope.get(_HIDE))


def _shown_callers(frame: FrameType) -> Iterator[FrameType]:
    """Outwards, as far as the program's own function."""
    while (outer := frame.f_back) and not is_ours(outer.f_code.co_filename):
        frame = outer
        if not _is_hidden(frame) and not frame.f_code.co_filename.startswith(PLUMBING):
            yield frame
