"""Cuts a table's text into rows of cells, whatever its separator."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from moecomm._errors import InputError

_SEPARATORS = ";\t|, "  # the comma comes late, since it may be a decimal mark
_SAMPLED_LINES = 200
_LONGEST_LINE = 1 << 20
_MOST_COLUMNS = 1 << 14  # as in a spreadsheet
_FEW_CELLS = 1 << 20
_MOST_PADDING = 16  # missing cells for each that is there
_NUMBER = re.compile(r"[-+]?(\d{1,30}([.,]\d{0,30})?|\.\d{1,30})(e[-+]?\d{1,2})?", re.IGNORECASE)
# Spreadsheets' #N/A, #REF! and #### are no comments: they stand where a value should be.
COMMENT = re.compile(r"```|#(?![A-Z#]\S*$)")
LABELLED = re.compile(r"[a-z]\D*(\d{1,9})\D*", re.IGNORECASE)  # layer_3, model.layers.3.mlp
_LONGEST_LABEL = 200


class Row(NamedTuple):
    line: int
    cells: list[str]
    comment: bool


def table_error(path: Path, row: Row | None, problem: str, column: int | None = None) -> InputError:
    place = f", line {row.line}" if row else ""
    place += "" if column is None else f", column {column + 1}"
    return InputError(f"{str(path)!r}{place}: {problem}")


def split_rows(
    path: Path, text: str, *, separator: str = "", hint: str = "give each token its own row"
) -> tuple[list[Row], str]:
    """The rows that hold anything, and the separator, which is guessed unless it is given.

    `hint` is the fix for a line that is too long.
    """
    if "\0" in text.rstrip("\0"):
        raise table_error(
            path, None, "this is not text, .npy or JSON: save the ids as one of those"
        )
    text = text.rstrip("\0\x1a")
    # Long lines come first, so that one at the end of a large table is refused at once.
    for start, long in _longer_lines(text, _LONGEST_LINE):
        line = 1 + text.count("\n", 0, start)
        raise _too_long(path, line, f"{len(long):,} characters", _LONGEST_LINE, hint)
    declared, lines = re.match(r'\s*"?sep=(.)', text, re.IGNORECASE), io.StringIO(text)
    sample = list(islice(filter(str.strip, lines), _SAMPLED_LINES))
    separator = declared[1] if declared else separator
    separator = separator or max(_SEPARATORS, key=lambda s: _fit(sample, s))
    for start, long in _longer_lines(text, _MOST_COLUMNS - 1):
        [(_, cells)] = _records(path, [long], separator)
        if len(cells) > _MOST_COLUMNS:
            line = 1 + text.count("\n", 0, start)
            raise _too_long(path, line, f"{len(cells):,} cells", _MOST_COLUMNS, hint)
    lines.seek(0)
    rows: list[Row] = []
    for line, cells in _records(path, lines, separator):
        if len(cells) > _MOST_COLUMNS:  # quotes may join several lines
            raise _too_long(path, line, f"{len(cells):,} cells", _MOST_COLUMNS, hint)
        cells = [cell.strip().strip("'") for cell in cells]
        if any(cells):
            labelled = cells[0] == "#" and separator != " " and filled(cells) > 1
            rows.append(Row(line, cells, bool(COMMENT.match(cells[0])) and not labelled))
    return rows, separator


def pad(path: Path, rows: list[Row], width: int) -> None:
    """Adds empty cells to the short rows. A few wide rows must not make a small file huge."""
    lengths = [len(row.cells) for row in rows]
    missing = sum(width - length for length in lengths if length < width)
    if missing > max(_FEW_CELLS, _MOST_PADDING * sum(lengths)):
        raise table_error(
            path,
            None,
            f"the table has {width:,} columns, but its rows lack {missing:,} cells of them: "
            "delete the columns that most rows do not have",
        )
    for row in rows if missing else ():
        row.cells.extend([""] * (width - len(row.cells)))


def _longer_lines(text: str, length: int) -> Iterator[tuple[int, str]]:
    """The lines of over `length` characters, each with its start. It leaps over the others."""
    start = 0
    while start + length < len(text):
        if not (end := text.rfind("\n", start, start + length) + 1):
            end = text.find("\n", start) + 1 or len(text)
            yield start, text[start:end]
        start = end


def _records(path: Path, lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    try:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        for cells in reader:
            yield reader.line_num, cells
    except (csv.Error, ValueError):
        raise table_error(path, None, "this is no table: check its quotes and separators") from None


def _too_long(path: Path, line: int, size: str, limit: int, hint: str) -> InputError:
    problem = f"this line has {size}, but the limit is {limit:,}: {hint}"
    return table_error(path, Row(line, [], comment=False), problem)


def _fit(lines: list[str], separator: str) -> int:
    """How many lines a separator cuts into cells of which over a third are numbers."""
    score = 0
    for line in lines:
        cells = [cell.strip().strip("\"'") for cell in line.strip()[:1000].split(separator)]
        if len(cells := list(filter(None, cells))) > 1:
            score += sum(number(cell) is not None for cell in cells) * 3 > len(cells)
    return score


def number(cell: str) -> float | None:
    cell = cell.replace("\N{MINUS SIGN}", "-")
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None


def numbered(cell: str) -> int | None:
    """The number of a layer or an expert, written bare or within a name."""
    if (value := number(cell)) is not None and 0 <= value < 1e9 and not value % 1:
        return int(value)
    labelled = LABELLED.fullmatch(cell[:_LONGEST_LABEL])
    return int(labelled[1]) if labelled else None


def filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def trimmed(cells: list[str]) -> list[str]:
    return cells[: max((at + 1 for at, cell in enumerate(cells) if cell), default=0)]


def counts_up(cells: Iterable[str]) -> bool:
    return all(a is not None and b == a + 1 for a, b in pairwise(map(number, cells)))
