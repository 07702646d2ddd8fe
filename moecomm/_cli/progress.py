"""Shows on standard error that work goes on: a bar on a terminal, else a line now and then."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rich.console import Console

from moecomm._cli.streams import visible_line
from moecomm._io.rank_zero import is_rank_zero

_SECONDS_BETWEEN_LOG_LINES = 15

Advance = Callable[[], None]


def progress(what: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """The block gets a function to call after each of the `total` steps."""
    if not is_rank_zero():
        return nullcontext(lambda: None)
    return (_bar if sys.stderr.isatty() else _log)(visible_line(what), total)


@contextmanager
def _bar(what: str, total: int | None) -> Iterator[Advance]:
    from rich import progress as bars  # a command in a pipe need not wait for this import

    with bars.Progress(
        bars.SpinnerColumn("line"),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(what, total=total)
        yield lambda: bar.advance(task)


@contextmanager
def _log(what: str, total: int | None) -> Iterator[Advance]:
    done, start, steps = threading.Event(), time.monotonic(), 0

    def advance() -> None:
        nonlocal steps
        steps += 1

    def log() -> None:
        while not done.wait(_SECONDS_BETWEEN_LOG_LINES):
            count = f"{steps} of {total}, " if total else ""
            print(f"{what}: {count}{time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)

    threading.Thread(target=log, daemon=True).start()
    try:
        yield advance
    finally:
        done.set()
