"""Findings: the mistakes that would hang a device or corrupt its results, with their lines."""

import hashlib
import os
import sys
from collections.abc import Hashable, Iterable
from itertools import groupby
from pathlib import Path
from typing import TypeVar

from moecomm._clients.settings import FOLDER_VARIABLE

FINDING_SUFFIX = ".finding"
_NOT_THE_CLIENT = ("moecomm", "ranks", "torch", "torch_npu", "deep_ep")
_WRAPPERS = ("contextlib", "typing_extensions", "warnings", "_py_warnings")  # of torch's functions

Value = TypeVar("Value", bound=Hashable)


class MisuseError(RuntimeError):
    """Ends a call whose finding has been reported."""


def misuse(finding: str) -> MisuseError:
    """Reports a finding to `moecomm exec`, and gives the error to raise.

    Ranks that report the same text write the same file, so it is printed once.
    """
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        return MisuseError(finding)
    if test := os.environ.get("PYTEST_CURRENT_TEST"):
        finding += f"\n  test: {test.rpartition(' ')[0]}"
    text = finding.encode(errors="backslashreplace")
    draft = Path(folder, f"{os.getpid()}.draft")
    draft.write_bytes(text)
    draft.replace(Path(folder, hashlib.sha256(text).hexdigest() + FINDING_SUFFIX))
    return MisuseError("this call cannot go on: see the finding that moecomm exec prints")


def reported_findings(folder: Path) -> list[str]:
    """In the order of their reports."""
    paths = sorted(folder.glob(f"*{FINDING_SUFFIX}"), key=lambda path: path.stat().st_mtime_ns)
    return [path.read_text(encoding="utf-8") for path in paths]


def with_client_line(operation: str) -> str:
    """Such as "dispatch (model.py:31)": the innermost caller that is neither ours nor torch's."""
    frame = sys._getframe()
    skipped = _NOT_THE_CLIENT + _WRAPPERS
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in skipped:
        frame = frame.f_back
    return f"{operation} ({Path(frame.f_code.co_filename).name}:{frame.f_lineno})"


def ranks_by_value(values: Iterable[tuple[int, Value]]) -> dict[Value, list[int]]:
    """Gathers the ranks that have the same value, in the order of each value's first rank."""
    gathered: dict[Value, list[int]] = {}
    for rank, value in values:
        gathered.setdefault(value, []).append(rank)
    return gathered


def named_ranks(numbers: Iterable[int]) -> str:
    """Such as "rank 3" or "ranks 0 to 5, 7 and 8"."""
    ordered = sorted(numbers)
    words: list[str] = []
    for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        words += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    listed = " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))
    return f"rank {listed}" if len(ordered) == 1 else f"ranks {listed}"


def ranks_that(numbers: list[int], one_does: str, many_do: str) -> str:
    return f"{named_ranks(numbers)} {one_does if len(numbers) == 1 else many_do}"
