"""Keeps a user's code, run in this process, from taking over the output or Ctrl-C."""

import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TextIO

from moecomm._cli.status import INTERRUPTED

_SECONDS_TO_UNWIND = 0.5
_SHOW_CURSOR = "\x1b[?25h"


class Sink(io.TextIOWrapper):
    """Drops what is written to it, and remembers whether there was any."""

    used = False

    def __init__(self) -> None:
        super().__init__(io.BufferedWriter(io.FileIO(os.devnull, "w")), "utf-8", "replace")

    def write(self, text: str) -> int:
        self.used = True
        return len(text)


@contextmanager
def output_to(stream: TextIO, descriptor: int) -> Iterator[None]:
    """Diverts Python's standard output to `stream`, and that of C and children to `descriptor`."""
    original = sys.stdout
    original.flush()
    saved = os.dup(1)
    os.dup2(descriptor, 1)
    try:
        with redirect_stdout(stream):
            yield
    finally:
        original.flush()
        os.dup2(saved, 1)
        os.close(saved)


@contextmanager
def interruptible() -> Iterator[None]:
    """Ctrl-C ends the process, even if the code in the block catches KeyboardInterrupt."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield  # ignored, as in a background job, or somebody else's to handle
        return
    last_resort = threading.Timer(_SECONDS_TO_UNWIND, _exit_now)

    def interrupt(*_: object) -> None:
        if not last_resort.ident:
            last_resort.start()
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        last_resort.cancel()
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if last_resort.ident:
        raise KeyboardInterrupt


def _exit_now() -> None:
    restore = _SHOW_CURSOR if os.isatty(2) else ""
    with suppress(OSError):
        os.write(2, f"{restore}error: interrupted\n".encode())
    os._exit(INTERRUPTED)
