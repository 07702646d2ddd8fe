"""Routing as a table with one token a row, however pandas, NumPy or a spreadsheet saved it."""

import csv
import io
import math
import re
import reprlib
from collections.abc import Callable, Iterable
from functools import cache
from itertools import islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from moecomm._arrays import Ints
from moecomm._errors import InputError
from moecomm._exchange.routing import first_bad_token
from moecomm._files.layers import listed
from moecomm._layer.model import Model

if TYPE_CHECKING:
    from _csv import Reader

_SEPARATORS = ";\t|, "  # the comma comes late, since it may be a decimal mark
_SAMPLED_LINES = 200
_NUMBER = re.compile(r"[-+]?(\d{1,30}([.,]\d{0,30})?|\.\d{1,30})(e[-+]?\d{1,2})?", re.IGNORECASE)
# Spreadsheets' #N/A, #REF! and #### are no comments: they stand where a value should be.
_COMMENT = re.compile(r"```|#(?![A-Z#]\S*$)")
_ID_NAME = re.compile(r".*expert.*|(e|k|id|top_?k?(_?id[sx]?)?)?[\W_]*\d+")
_OTHER_NAME = re.compile(r".*(weight|score|prob|logit).*")
_INDEX_NAME = re.compile(
    r"|#|unnamed: \d+|index|idx|row|pos(ition)?|tok(en)?([\W_]*(id|idx|index))?"
)
_LAYER_NAME = re.compile(r"layer([\W_]*(id|idx|index))?")
# With fewer ordered choices than this, a real token may well choose 0, 1, 2, ...
_FEW_CHOICES = 1000


class _Row(NamedTuple):
    line: int
    cells: list[str]
    comment: bool


def read_table(
    path: Path, text: str, model: Model, layer: int
) -> tuple[Ints, int | None, tuple[str, ...]]:
    """The ids, [tokens, top_k]; `layer`, if a column chose rows by it; and notes for the user."""
    table = _Table(path, text, model)
    table.take_header()
    table.square_up()
    chosen = table.keep_layer(layer)
    return table.ids(table.id_columns()), layer if chosen else None, table.notes


class _Table:
    """Rows of text, pared down step by step to the ids."""

    def __init__(self, path: Path, text: str, model: Model) -> None:
        self.path, self.model = path, model
        self.number: Callable[[str], float | None] = cache(_number)  # few cells differ
        self.names: list[str] = []
        self.notes: tuple[str, ...] = ()
        self.columns: list[int] = []
        if "\0" in text.rstrip("\0"):
            raise self.error(None, "this is not text, .npy or JSON: save the ids as one of those")
        self.rows = self._split(text.rstrip("\0\x1a"))

    def error(self, row: _Row | None, problem: str, column: int | None = None) -> InputError:
        place = f", line {row.line}" if row else ""
        place += "" if column is None else f", column {column + 1}"
        return InputError(f"{str(self.path)!r}{place}: {problem}")

    def _split(self, text: str) -> list[_Row]:
        lines = io.StringIO(text, newline=None).readlines()
        declared = re.match(r'\s*"?sep=(.)', text, re.IGNORECASE)
        sample = list(islice(filter(str.strip, lines), _SAMPLED_LINES))
        separator = declared[1] if declared else max(_SEPARATORS, key=lambda s: _fit(sample, s))
        rows: list[_Row] = []
        try:
            reader = _reader(lines, separator)
            for cells in reader:
                cells = [cell.strip().strip("'") for cell in cells]
                if not any(cells):
                    continue
                labelled = cells[0] == "#" and separator != " " and _filled(cells) > 1
                comment = bool(_COMMENT.match(cells[0])) and not labelled
                rows.append(_Row(reader.line_num, cells, comment))
        except (csv.Error, ValueError):
            raise self.error(None, "this is no table: check its quotes and separators") from None
        return rows

    def _is_data(self, row: _Row) -> bool:
        numeric = [self.number(cell) is not None for cell in row.cells if cell]
        if row.comment or not any(numeric):
            return False
        # A token with a typing mistake must not pass for a title, but "layer, 10" may.
        return numeric[0] or len(numeric) >= _filled(self.rows[-1].cells)

    def take_header(self) -> None:
        """Drop what stands above the first token, and keep the columns' names."""
        while self.rows and self.rows[-1].comment:
            self.rows.pop()
        first = next((at for at, row in enumerate(self.rows) if self._is_data(row)), len(self.rows))
        above = [row.cells for row in self.rows[:first]]
        self.rows = [row for row in self.rows[first:] if not row.comment]
        width = len(self.rows[0].cells) if self.rows else 0
        header = next((cells for cells in reversed(above) if self._can_name(cells, width)), [])
        if self.rows and self._is_numbered_header(named=bool(header)):
            header = self.rows.pop(0).cells
        self.rows = [row for row in self.rows if row.cells != header or self._is_data(row)]
        if not self.rows:
            raise self.error(None, "there are no rows of expert ids: give one token a row")
        if header:
            padding = [""] * (len(self.rows[0].cells) - len(header))
            self.names = padding + [name.lstrip("# ").lower() for name in header]

    def _can_name(self, cells: list[str], width: int) -> bool:
        # An index column's name is empty (pandas) or absent (R). A title is padded with empties.
        if not cells[0] and _filled(cells) == width - 1:
            return True
        return len(cells) in (width, width - 1) and _filled(cells) >= self.model.top_k

    def _is_numbered_header(self, *, named: bool) -> bool:
        """Whether the first row is the 0, 1, 2, ... that pandas gives columns without names."""
        row, top_k = self.rows[0], self.model.top_k
        cells = _trimmed(row.cells)
        if cells[-top_k:] != [str(k) for k in range(top_k)]:
            return False
        below = _trimmed(self.rows[1].cells) if len(self.rows) > 1 else []
        if lead := cells[:-top_k]:
            labelled = bool(lead[-1] and below) and self.number(below[0]) is None
            return not labelled and all(self.number(cell) is None for cell in lead)
        if named:
            return False
        if len(below) > top_k or any(cell.endswith((".0", ",0")) for cell in below):
            return True
        if not below:
            return False
        if math.perm(self.model.num_experts, top_k) < _FEW_CHOICES or self._counts_up(below):
            raise self.error(
                row,
                f"{listed(range(top_k))} may be a token or pandas' column numbers: delete the "
                "line if it is a header, or else put a line of column names above it",
            )
        self.notes += (f"Line {row.line} of the table is taken for pandas' column numbers.",)
        return True

    def _counts_up(self, cells: Iterable[str]) -> bool:
        numbers = map(self.number, cells)
        return all(a is not None and b == a + 1 for a, b in pairwise(numbers))

    def square_up(self) -> None:
        """Make all rows as long as the first, and note the columns that hold anything."""
        width = max(len(_trimmed(self.rows[0].cells)), len(_trimmed(self.names)))
        for row in self.rows:
            if any(row.cells[width:]):
                raise self.error(
                    row,
                    f"this row has {len(_trimmed(row.cells))} cells, but line {self.rows[0].line} "
                    f"has {width}: give every token the same columns, with -1 for no expert",
                )
            row.cells.extend([""] * (width - len(row.cells)))
        self.names += [""] * (width - len(self.names)) * bool(self.names)
        self.columns = [c for c in range(width) if any(row.cells[c] for row in self.rows)]

    def _named(self, pattern: re.Pattern[str]) -> list[int]:
        return [c for c in self.columns if self.names and pattern.fullmatch(self.names[c])]

    def keep_layer(self, layer: int) -> bool:
        """Keep one layer's rows, if a column says that there are several."""
        for column in self._named(_LAYER_NAME)[:1]:
            self.columns.remove(column)
            layers = [self._whole(row, column) for row in self.rows]
            if len(held := sorted(set(layers))) == 1:
                return False
            if layer not in held or not set(held) <= set(self.model.moe_layers):
                raise self.error(
                    None,
                    f"the layer column has {listed(held)}, but layer {layer} is wanted, of the "
                    f"model's {listed(self.model.moe_layers)}: check --layer and --model",
                )
            self.rows = [row for row, its in zip(self.rows, layers, strict=True) if its == layer]
            return True
        return False

    def id_columns(self) -> list[int]:
        top_k, others = self.model.top_k, self._named(_OTHER_NAME) + self._named(_INDEX_NAME)
        columns = [c for c in self.columns if c not in others]
        if len(named := [c for c in self._named(_ID_NAME) if c in columns]) >= top_k:
            # By the number in the name, since k decides the order of combine's sum.
            columns = sorted(named, key=lambda c: int(re.sub(r"\D", "", self.names[c])[:9] or 0))
        elif len(columns) > top_k:
            columns = [c for c in columns if not self._is_text(c)]
            if len(columns) > top_k and self._is_index(columns[0]):
                del columns[0]
        if len(columns) != top_k:
            raise self.error(
                self.rows[0],
                f"{len(columns)} columns may hold ids, but the model chooses {top_k} experts: "
                "check --model, or name the ids' columns expert_0, expert_1, ...",
            )
        return columns

    def _is_text(self, column: int) -> bool:
        return all(self.number(row.cells[column]) is None for row in self.rows)

    def _is_index(self, column: int) -> bool:
        cells = [row.cells[column] for row in self.rows]
        return self._counts_up(cells) and (len(cells) > 2 or self.number(cells[0]) in (0, 1))

    def _whole(self, row: _Row, column: int) -> int:
        number = self.number(row.cells[column])
        if number is None or number % 1 or abs(number) >= 2**53:
            cell = reprlib.repr(row.cells[column]) if row.cells[column] else "an empty cell"
            raise self.error(row, f"{cell} is no id: use whole numbers, -1 for no expert", column)
        return int(number)

    def ids(self, columns: list[int]) -> Ints:
        cells = (self._whole(row, column) for row in self.rows for column in columns)
        ids = np.fromiter(cells, np.int64).reshape(-1, len(columns))
        if bad := first_bad_token(ids, self.model.num_experts):
            raise self.error(self.rows[bad[0]], f"this token {bad[1]}")
        return ids


def _reader(lines: Iterable[str], separator: str) -> "Reader":
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _fit(lines: list[str], separator: str) -> int:
    """How many lines a separator cuts into cells of which over a third are numbers."""
    score = 0
    for line in lines:
        cells = [cell.strip().strip("\"'") for cell in line.strip()[:1000].split(separator)]
        if len(cells := list(filter(None, cells))) > 1:
            score += sum(_number(cell) is not None for cell in cells) * 3 > len(cells)
    return score


def _number(cell: str) -> float | None:
    cell = cell.replace("\N{MINUS SIGN}", "-")
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((at + 1 for at, cell in enumerate(cells) if cell), default=0)]
