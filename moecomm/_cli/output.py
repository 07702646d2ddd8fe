"""Standard output, which carries the result and nothing else."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Span, Text

from moecomm._cli.streams import CONTROLS, visible
from moecomm._defaults import SCHEMA_VERSION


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
