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
    lines = io.StringIO(text, newline=None).readlines()
    if (longest := max(map(len, lines), default=0)) > _LONGEST_LINE:
        line = next(at for at, text in enumerate(lines, 1) if len(text) == longest)
        raise _too_long(path, line, f"{longest:,} characters", _LONGEST_LINE, hint)
    declared = re.match(r'\s*"?sep=(.)', text, re.IGNORECASE)
    sample = list(islice(filter(str.strip, lines), _SAMPLED_LINES))
    separator = declared[1] if declared else separator
    separator = separator or max(_SEPARATORS, key=lambda s: _fit(sample, s))
    rows: list[Row] = []
    for line, cells in _records(path, lines, separator):
        if len(cells) > _MOST_COLUMNS:
            raise _too_long(path, line, f"{len(cells):,} cells", _MOST_COLUMNS, hint)
        cells = [cell.strip().strip("'") for cell in cells]
        if any(cells):
            labelled = cells[0] == "#" and separator != " " and filled(cells) > 1
            rows.append(Row(line, cells, bool(COMMENT.match(cells[0])) and not labelled))
    return rows, separator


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
