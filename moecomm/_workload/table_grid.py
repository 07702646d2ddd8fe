"""Makes a routing table's rows equally long. A few wide rows must not make a small file huge."""

from contextlib import suppress
from itertools import islice
from pathlib import Path

from moecomm._errors import InputError
from moecomm._model.model import Model
from moecomm._workload.table_header import Body, read_body
from moecomm._workload.table_rows import split_rows, table_error, trimmed, usual_row

_MOST_CELLS = 1 << 25  # no table within the limit on bytes has more, unless its rows are ragged
_FEW_CELLS = 1 << 20
_MOST_PADDING = 16  # missing cells for each that is there
_FIRST_ROWS = 64


def read_grid(path: Path, text: str, model: Model) -> tuple[Body, int]:
    """The body, and its width. Its rows and any names are padded to that with empty cells."""
    rows, separator = split_rows(path, text, each="token")
    first, start = list(islice(rows, _FIRST_ROWS)), None
    with suppress(InputError):  # the first rows may be all title
        start = read_body(path, first, separator, model)
    if start and len(first) == _FIRST_ROWS:
        _refuse_early(path, text, separator, start)
    body = read_body(path, [*first, *rows], separator, model)
    width, usual = _width(body), usual_row(body.rows)
    cells = sum(min(len(row.cells), width) for row in body.rows)
    _require_few_cells(path, len(body.rows), width, cells)
    for row in body.rows:
        if any(row.cells[width:]):
            problem = (
                f"this row has {len(trimmed(row.cells))} cells, but line {usual.line} "
                f"has {width}: give every token the same columns, with -1 for no expert"
            )
            raise table_error(path, row, problem)
    for row in body.rows:
        row.cells.extend([""] * (width - len(row.cells)))
    if body.names:
        body.names.extend([""] * (width - len(body.names)))
    return body, width


def _width(body: Body) -> int:
    return max(len(trimmed(usual_row(body.rows).cells)), len(trimmed(body.names)))


def _refuse_early(path: Path, text: str, separator: str, start: Body) -> None:
    """Counting characters gives the fewest rows and the most cells that the table can have."""
    lines = text.count("\n")
    others = start.rows[0].line - 1 + 2 * text.count("\n\n") + text.count("\n#")
    cells = lines + sum(map(text.count, {separator, "\t"}))
    _require_few_cells(path, lines - others, _width(start), cells)


def _require_few_cells(path: Path, rows: int, width: int, cells: int) -> None:
    if rows * width > _MOST_CELLS:
        problem = (
            f"{rows:,} rows of {width:,} columns pass the limit of {_MOST_CELLS:,} cells: "
            "keep only the columns with the ids"
        )
        raise table_error(path, None, problem)
    if (missing := rows * width - cells) > max(_FEW_CELLS, _MOST_PADDING * cells):
        problem = (
            f"the table has {width:,} columns, but its rows lack {missing:,} cells of them: "
            "delete the columns that most rows do not have"
        )
        raise table_error(path, None, problem)
