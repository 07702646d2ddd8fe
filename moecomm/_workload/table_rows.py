"""Cuts a table's text into rows of cells, whatever its separator."""

import csv
import io
import re
import reprlib
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from moecomm._errors import InputError
from moecomm._workload.numerals import number
from moecomm._workload.stretches import long_stretches

_SEPARATORS = ";\t|, "  # the comma comes late, since it may be a decimal mark
_SAMPLED_LINES = 200
_LONGEST_LINE = 1 << 20
_MOST_COLUMNS = 1 << 14  # as in a spreadsheet
# Spreadsheets' #N/A, #REF! and #### are no comments: they stand where a value should be.
COMMENT = re.compile(r"```|#(?![A-Z#]\S*$)")
LONGEST_NAME = 200  # no more of a cell is looked at, since matching a name takes quadratic time


class Row(NamedTuple):
    line: int
    cells: list[str]
    comment: bool

    def cell(self, column: int) -> str:
        """Empty beyond the row's end."""
        return self.cells[column] if column < len(self.cells) else ""

    def shown(self, column: int) -> str:
        """A cell, for a message."""
        return reprlib.repr(cell) if (cell := self.cell(column)) else "an empty cell"


def table_error(path: Path, row: Row | None, problem: str, column: int | None = None) -> InputError:
    place = f", line {row.line}" if row else ""
    place += "" if column is None else f", column {column + 1}"
    return InputError(f"{str(path)!r}{place}: {problem}")


def split_rows(
    path: Path, text: str, *, each: str, separator: str = ""
) -> tuple[Iterator[Row], str]:
    """The rows that hold anything, and the separator, which is guessed unless it is given.

    A row is cut only when it is asked for. `each` is what a row holds, such as "token".
    """
    if "\0" in text.rstrip("\0"):
        raise table_error(path, None, "this is not text: save the table as CSV")
    text = text.rstrip("\0\x1a")
    # Long lines come first, so that one at the end of a large table is refused at once.
    for start, long in long_stretches(text, "\n", _LONGEST_LINE):
        line = 1 + text.count("\n", 0, start)
        raise _too_long(path, line, f"{len(long):,} characters", _LONGEST_LINE, each)
    declared, lines = re.match(r'\s*"?sep=(.)', text, re.IGNORECASE), io.StringIO(text)
    sample = list(islice(filter(str.strip, lines), _SAMPLED_LINES))
    separator = declared[1] if declared else separator
    separator = separator or max(_SEPARATORS, key=lambda s: _fit(sample, s))
    for start, long in long_stretches(text, "\n", _MOST_COLUMNS - 1):
        if long.count(separator) >= _MOST_COLUMNS:
            [(_, cells)] = _records(path, [long], separator)
            if len(cells) > _MOST_COLUMNS:
                line = 1 + text.count("\n", 0, start)
                raise _too_long(path, line, f"{len(cells):,} cells", _MOST_COLUMNS, each)
    lines.seek(0)
    return _rows(path, lines, separator, each), separator


def _rows(path: Path, lines: Iterable[str], separator: str, each: str) -> Iterator[Row]:
    for line, cells in _records(path, lines, separator):
        if len(cells) > _MOST_COLUMNS:  # quotes may join several lines
            raise _too_long(path, line, f"{len(cells):,} cells", _MOST_COLUMNS, each)
        cells = [cell.strip().strip("'") for cell in cells]
        if any(cells):
            labelled = cells[0] == "#" and separator != " " and filled(cells) > 1
            yield Row(line, cells, bool(COMMENT.match(cells[0])) and not labelled)


def _records(path: Path, lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    try:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        for cells in reader:
            yield reader.line_num, cells
    except (csv.Error, ValueError):
        raise table_error(path, None, "this is no table: check its quotes and separators") from None


def _too_long(path: Path, line: int, size: str, limit: int, each: str) -> InputError:
    problem = f"this line has {size}, but the limit is {limit:,}: give each {each} its own row"
    return table_error(path, Row(line, [], comment=False), problem)


def _fit(lines: list[str], separator: str) -> float:
    """How many lines a separator cuts into cells of which over a third are numbers.

    In a table that is mostly words there are none, and being in most lines then scores a half.
    """
    score = 0
    for line in lines:
        cells = [cell.strip().strip("\"'") for cell in line.strip()[:1000].split(separator)]
        if len(cells := list(filter(None, cells))) > 1:
            score += sum(number(cell) is not None for cell in cells) * 3 > len(cells)
    cut = [separator in line for line in lines if not COMMENT.match(line)]
    return score or (0.5 if 2 * sum(cut) > len(cut) else 0)


def column_names(header: list[str]) -> list[str]:
    return [name.lstrip("# ").lower()[:LONGEST_NAME] for name in header]


def usual_row(rows: list[Row]) -> Row:
    """Of the first three, that of middle length, so that a damaged first row takes the blame."""
    early = sorted(rows[:3], key=lambda row: len(trimmed(row.cells)))
    return early[len(early) // 2]


def filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def trimmed(cells: list[str]) -> list[str]:
    return cells[: max((at + 1 for at, cell in enumerate(cells) if cell), default=0)]


def counts_up(cells: Iterable[str]) -> bool:
    return all(a is not None and b == a + 1 for a, b in pairwise(map(number, cells)))
