"""Standard output carries the result and nothing else. Progress goes to standard error."""

import json
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.segment import Segment
from rich.text import Span, Text

from moecomm._cli.streams import CONTROLS, visible, visible_line
from moecomm._io.rank_zero import is_rank_zero
from moecomm._scenario.figures import SCHEMA_VERSION

_SECONDS_BETWEEN_LOG_LINES = 15


class _Screen(Console):
    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterable[Segment]:
        """All text passes here before it is styled, so an escape in it is never one of ours."""
        if isinstance(renderable, str):
            renderable = visible(renderable)
        elif isinstance(renderable, Text) and CONTROLS.search(renderable.plain):
            renderable = _visible_text(renderable)
        return super().render(renderable, options)

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which here means a fault


def _visible_text(text: Text) -> Text:
    def moved(offset: int) -> int:
        return len(visible(text.plain[:offset]))

    shown = text.blank_copy(visible(text.plain))
    shown.spans = [Span(moved(start), moved(end), style) for start, end, style in text.spans]
    return shown


def console() -> Console:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name can hold anything
    # A pipe has no width to respect.
    return _Screen(highlight=False, markup=False, width=None if sys.stdout.isatty() else 120)


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps({"schema_version": SCHEMA_VERSION, **result}, allow_nan=False))


@contextmanager
def progress(what: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Shows that work goes on: a bar on a terminal, else a line now and then. Yields `advance`."""
    what = visible_line(what)
    columns = SpinnerColumn("line"), TextColumn("{task.description}", markup=False)
    bar = Progress(
        *columns,
        BarColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(what, total=total)
    done, start = threading.Event(), time.monotonic()

    def log() -> None:
        while not done.wait(_SECONDS_BETWEEN_LOG_LINES):
            count = f"{bar.tasks[0].completed:.0f} of {total}, " if total else ""
            print(f"{what}: {count}{time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)

    try:
        if is_rank_zero() and sys.stderr.isatty():
            bar.start()
        elif is_rank_zero():
            threading.Thread(target=log, daemon=True).start()
        yield lambda: bar.advance(task)
    finally:
        done.set()
        if bar.live.is_started:
            bar.stop()
