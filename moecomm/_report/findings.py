"""Findings on a terminal. Users' text goes into `Text`, so none of it is read as markup."""

import textwrap

from rich.console import Console
from rich.text import Text

import ranks
from moecomm._units import counted

_SOURCE_LINE = r"[\w.-]+\.py:\d+"


def print_finding(console: Console, finding: ranks.Finding, replay_command: str | None) -> None:
    headline, *details = f"{finding.kind}: {finding.message}".splitlines()
    first = _line(console, headline, hang=4)
    first.stylize("bold")
    first.stylize("red", 0, len(finding.kind) + 1)
    lines = [first, *(_line(console, detail, hang=2) for detail in details)]
    for number, step in enumerate(finding.steps, 1):
        lines.append(_line(console, f"  {number}. {step}", hang=3))
    if replay_command:  # never broken, so that it can be copied
        lines.append(Text.assemble(("  replay: ", "dim"), replay_command))
    console.print(Text("\n").join(lines), soft_wrap=True)


def print_omission(console: Console, omission: ranks.Omission) -> None:
    headline, *details = str(omission).splitlines()
    first = _line(console, headline, hang=4)
    first.stylize("bold")
    first.stylize("green" if omission.needed else "yellow", 0, headline.index(":") + 1)
    lines = [first, *(_line(console, detail, hang=2) for detail in details)]
    console.print(Text("\n").join(lines), soft_wrap=True)


def verdict(report: ranks.Report, subject: str, *, arguments: str | None, replayed: bool) -> Text:
    """What was found, and whether that is a proof, a sample or one replayed schedule.

    `arguments` describes the program's arguments, where the command has chosen them.
    """
    coverage = "replayed 1 schedule" if replayed else report.coverage
    count = len(report.findings)
    found = (counted(count, "finding"), "bold red") if count else ("No fault", "bold green")
    line = Text.assemble(found, f" in {subject} ({coverage})")
    if report.exhaustive and arguments:
        line.append(f". The arguments are {arguments}.")
    return line


def _line(console: Console, line: str, *, hang: int) -> Text:
    """Folded under its own indent on a terminal, and left whole in a pipe, for grep."""
    if console.is_terminal:
        indent = " " * (len(line) - len(line.lstrip()) + hang)
        line = textwrap.fill(
            line,
            console.width,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
    text = Text(line)
    text.highlight_regex(_SOURCE_LINE, "cyan")
    text.highlight_regex(r"^ +fix:", "green")
    return text
