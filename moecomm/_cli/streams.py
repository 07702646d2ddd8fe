"""Standard streams that may be closed or broken, and text that may hold a terminal's commands."""

import contextlib
import io
import os
import re
import sys
from typing import Any

# Control characters other than tab and newline, and those that reorder or break a line.
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def visible(text: str) -> str:
    """With each character that a terminal would obey spelt out, as in a Python string."""
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def visible_line(text: str) -> str:
    return visible(text).replace("\n", r"\n")


def mend_streams() -> None:
    """Makes it harmless that a stream is closed, or that nobody reads standard error."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:  # the next file to be opened would get this number, and the stream's text
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    sys.stdout = sys.stdout or io.StringIO()
    if sys.stderr is sys.__stderr__:
        sys.stderr = io.TextIOWrapper(
            io.BufferedWriter(_BestEffort(2, "w", closefd=False)),
            encoding=sys.stderr.encoding if sys.stderr else None,
            errors="backslashreplace",
            line_buffering=True,
        )


class _BestEffort(io.FileIO):
    """A message that cannot be delivered must cost neither the result nor the exit status."""

    def write(self, data: Any, /) -> int:
        with contextlib.suppress(OSError):
            return super().write(data)
        return len(data)
