"""`moecomm doctor`"""

import dataclasses
from argparse import Namespace

from rich.text import Text

import ranks
from moecomm import __version__
from moecomm._cli.output import console, print_json
from moecomm._cli.progress import progress
from moecomm._cli.status import BAD_INPUT, FINE
from moecomm._io.rank_zero import is_rank_zero


def main(options: Namespace) -> int:
    with progress("Trying MPI"):
        checks = ranks.diagnose()
    ok = all(check.ok for check in checks)
    if is_rank_zero() and options.json:
        listed = [dataclasses.asdict(check) for check in checks]
        print_json({"ok": ok, "version": __version__, "checks": listed})
    elif is_rank_zero():
        _print(checks)
    return FINE if ok else BAD_INPUT


def _print(checks: list[ranks.Diagnosis]) -> None:
    screen, width = console(), max(len(check.topic) for check in checks)
    for check in checks:
        mark = ("ok    ", "green") if check.ok else ("FAILED", "bold red")
        line = Text.assemble(mark, (f" {check.topic:<{width}}  ", "bold"), check.detail)
        if check.advice:
            line.append(f"\n{'':<{width + 9}}{check.advice}", "yellow")
        screen.print(line, soft_wrap=True)
