"""Tells a routing table's titles and header from its first token, which may be damaged."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from moecomm._model.layers import listed
from moecomm._model.model import Model
from moecomm._workload.numerals import number
from moecomm._workload.table_rows import (
    LONGEST_NAME,
    Row,
    column_names,
    counts_up,
    filled,
    table_error,
    trimmed,
)

# What programs write where a number is missing.
_MISSING = re.compile(r"[-+]?(nan|inf)|<?n/?a>?|null|none|\?+|#[A-Z#]\S*", re.IGNORECASE)
_NUMBERED_NAME = re.compile(r"(e|k|id|(expert|top)\w*?)[\W_]*\d+", re.IGNORECASE)
# With fewer ordered choices than this, a real token may well choose 0, 1, 2, ...
_FEW_CHOICES = 1000


class Body(NamedTuple):
    """The tokens' rows, the columns' names if they have any, and notes for the user."""

    rows: list[Row]
    names: list[str]
    notes: tuple[str, ...]


class _Shape(NamedTuple):
    """How many cells a row has up to its last, how many hold anything, and how many a value."""

    width: int
    filled: int
    values: int


def read_body(path: Path, rows: list[Row], separator: str, model: Model) -> Body:
    rows = rows.copy()
    while rows and rows[-1].comment:
        rows.pop()
    first = _first_token(rows, model, spaced=separator == " ") if rows else 0
    above, rows = rows[:first], [row for row in rows[first:] if not row.comment]
    width = len(rows[0].cells) if rows else 0
    header = next((row.cells for row in reversed(above) if _can_name(row, width, model.top_k)), [])
    notes: tuple[str, ...] = ()
    if rows and _is_numbered(rows[0], model.top_k):
        if _is_surely_header(rows, model.top_k, named=bool(header)):
            header = rows.pop(0).cells
        elif not header and len(rows) > 1 and len(trimmed(rows[0].cells)) == model.top_k:
            _refuse_plausible_token(path, rows, model)
            notes = (f"Line {rows[0].line} of the table is taken for column numbers.",)
            header = rows.pop(0).cells
    if not _numbers(header):  # files that were joined repeat it
        rows = [row for row in rows if row.cells != header]
    if not rows:
        raise table_error(path, None, "there are no rows of expert ids: give one token a row")
    padding = [""] * (len(rows[0].cells) - len(header)) if header else []
    return Body(rows, padding + column_names(header), notes)


def _first_token(rows: list[Row], model: Model, *, spaced: bool) -> int:
    """Where the tokens start. The last row shows what one looks like."""
    last, top_k = rows[-1].cells, model.top_k
    usual = _Shape(len(trimmed(last)), filled(last), _values(last))
    sound = next((at for at, row in enumerate(rows) if _is_sound(row, usual)), len(rows))
    headers = {
        at
        for at, row in enumerate(rows[:sound])
        if not row.comment and not _values(row.cells) and _can_name(row, len(last), top_k)
    }
    # Above a header all is title. Below e0, e1, ... even a row of words is a token.
    certain = [at for at in headers if _numbered_names(rows[at].cells) >= top_k]
    start = max(certain or headers, default=-1) + 1
    for at, row in enumerate(rows[start:sound], start):
        if (certain and at in headers) or _is_damaged(row, usual, model, spaced=spaced):
            return at
    return sound


def _is_sound(row: Row, usual: _Shape) -> bool:
    if row.comment or not (values := _values(row.cells)):
        return False
    alike = len(trimmed(row.cells)) == usual.width and values >= usual.values
    return alike or values == filled(row.cells)


def _is_damaged(row: Row, usual: _Shape, model: Model, *, spaced: bool) -> bool:
    """A token with a typing mistake must not pass for a title, but "layer, 10" may."""
    values, cells = _values(row.cells), filled(row.cells)
    if row.comment or not values:
        return False
    # Spaces cut a sentence into any number of cells, so there its length says nothing.
    if spaced and 2 * values < cells:
        return False
    if 2 * values > model.top_k or cells >= usual.filled:
        return True
    leading = number(row.cells[0])
    return 2 * values >= cells and leading is not None and leading < model.num_ids


def _can_name(row: Row, width: int, top_k: int) -> bool:
    cells = row.cells
    if _numbers(cells) and not row.comment:
        return False
    # An index column's name is empty (pandas) or absent (R). A title is padded with empties.
    if not cells[0] and filled(cells) == width - 1:
        return True
    # A table of (token, expert) pairs has fewer columns than a token has ids.
    return len(cells) in (width, width - 1) and filled(cells) >= min(top_k, width)


def _is_numbered(row: Row, top_k: int) -> bool:
    """Whether a row ends in column numbers: from 0 as in pandas, or from 1 as in a spreadsheet."""
    ending = trimmed(row.cells)[-top_k:]
    return any(ending == [str(start + k) for k in range(top_k)] for start in (0, 1))


def _is_surely_header(rows: list[Row], top_k: int, *, named: bool) -> bool:
    """Whether a numbered first row is unlike the token below it."""
    below = trimmed(rows[1].cells) if len(rows) > 1 else []
    if lead := trimmed(rows[0].cells)[:-top_k]:
        labelled = bool(lead[-1] and below) and number(below[0]) is None
        return not labelled and not _numbers(lead)
    return not named and (len(below) > top_k or any(cell.endswith((".0", ",0")) for cell in below))


def _refuse_plausible_token(path: Path, rows: list[Row], model: Model) -> None:
    if math.perm(model.num_ids, model.top_k) < _FEW_CHOICES or counts_up(trimmed(rows[1].cells)):
        start = int(rows[0].cells[0])
        raise table_error(
            path,
            rows[0],
            f"{listed(range(start, start + model.top_k))} may be a token or column numbers: "
            "delete the line if it is a header, or else put a line of column names above it",
        )


def _numbers(cells: list[str]) -> int:
    return sum(number(cell) is not None for cell in cells)


def _values(cells: list[str]) -> int:
    return _numbers(cells) + sum(bool(_MISSING.fullmatch(cell)) for cell in cells)


def _numbered_names(cells: list[str]) -> int:
    return sum(bool(_NUMBERED_NAME.fullmatch(cell[:LONGEST_NAME])) for cell in cells)
