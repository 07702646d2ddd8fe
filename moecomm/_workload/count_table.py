"""Counts as a table: a layer a row, or one (layer, expert) a row under names that say so."""

import re
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from moecomm._arrays import Array
from moecomm._model.layers import model_numbers
from moecomm._model.model import Model
from moecomm._workload.numerals import (
    LABELLED,
    AmbiguousError,
    Numerals,
    may_have_thousands,
    number,
    numbered,
)
from moecomm._workload.table_columns import NUMBER_SUFFIX
from moecomm._workload.table_rows import (
    Row,
    column_names,
    filled,
    split_rows,
    table_error,
    trimmed,
    usual_row,
)

MOST_COUNT = 1e18
_LAYER = re.compile(rf"((moe|model)[\W_]*)?layers?([\W_]*name)?{NUMBER_SUFFIX}")
_EXPERT = re.compile(rf"((logical|global)[\W_]*)?(experts?|exp|ep){NUMBER_SUFFIX}|e[\W_]*id")
_COUNT = re.compile(
    r"((logical|token|activation|expert|total|n|num)[\W_]*)?"
    r"(counts?|loads?|tokens|hits|activations|freq(uency)?|value)"
)
_TOTAL = re.compile(r"(grand )?(total|sum|all)")
_ASIDE = re.compile(rf"|#|unnamed: \d+|index|idx|row|(step|iter(ation)?){NUMBER_SUFFIX}")
_HEADER_WITHIN_ROWS = 50


def read_count_table(
    path: Path, text: str, model: Model
) -> tuple[Array, Sequence[int] | None, tuple[str, ...]]:
    """The counts, [layers, experts]; each row's layer, if the table tells it; and notes."""
    table = _CountTable(path, text, model)
    counts, layers = table.pairs() or table.layers()
    return counts, layers, table.notes


class _CountTable:
    def __init__(self, path: Path, text: str, model: Model) -> None:
        self.path, self.model, self.error = path, model, partial(table_error, path)
        rows, self.separator = split_rows(path, text, each="layer")
        self.rows = list(rows)
        self.number, self.numbered = cache(number), cache(numbered)
        self.notes: tuple[str, ...] = ()

    def pairs(self) -> tuple[Array, Sequence[int] | None] | None:
        """One expert a row, if a row of names says so. Rows for the same expert add up."""
        for at, header in enumerate(self.rows[:_HEADER_WITHIN_ROWS]):
            names = column_names(header.cells)
            experts, counts = _named(names, _EXPERT), _named(names, _COUNT)
            if len(experts) == len(counts) == 1:
                rows = self._body(self.rows[at + 1 :], header)
                break
        else:
            return None
        self._require_width(rows, len(trimmed(names)), header, is_exact=False)
        ids = np.array([self._expert(row, experts[0]) for row in rows])
        positions, layers = self._layers(rows, next(iter(_named(names, _LAYER)), None))
        width = (
            self.model.num_ids if ids.max() >= self.model.num_experts else self.model.num_experts
        )
        table = np.zeros((positions.max() + 1, width))
        np.add.at(table, (positions, ids), self._counts(rows, counts)[:, 0])
        return table, layers

    def layers(self) -> tuple[Array, Sequence[int] | None]:
        """One layer a row. Rows that name the same layer add up."""
        header, rows = self._header_and_body()
        usual = usual_row(rows)
        width = len(trimmed(usual.cells))
        self._require_width(rows, width, usual, is_exact=True)
        if width == 1 and len(rows) in self._widths:  # one layer, written downwards
            return self._counts(rows, [0]).T, None
        # R leaves the index column without a name.
        names = (
            [*[""] * (width - len(trimmed(header.cells))), *column_names(header.cells)]
            if header
            else []
        )
        layer, columns = self._columns(rows, names[:width], width)
        if len(columns) not in self._widths:
            raise self.error(
                rows[0],
                f"this row has {len(columns)} counts, but the model has {self.model.num_experts} "
                "experts: check --model, and give each layer a row, or else name the columns "
                "layer, expert and count",
            )
        counts = self._counts(rows, columns)
        if layer is None:
            return counts, None
        positions, layers = self._layers(rows, layer)
        table = np.zeros((positions.max() + 1, len(columns)))
        np.add.at(table, positions, counts)
        return table, layers

    @property
    def _widths(self) -> tuple[int, int]:
        return self.model.num_experts, self.model.num_ids

    def _header_and_body(self) -> tuple[Row | None, list[Row]]:
        """The counts start at the first row that is mostly numbers, and about as long as most."""
        lengths = sorted(filled(row.cells) for row in self.rows if not row.comment)
        usual = lengths[len(lengths) * 3 // 4] if lengths else 0
        starts = (at for at, row in enumerate(self.rows) if self._has_counts(row, usual))
        start = next(starts, len(self.rows))
        above = [row for row in self.rows[:start] if 2 * filled(row.cells) > usual]
        # A comment is a header only as numpy.savetxt writes one: a name for each column.
        above = [row for row in above if not row.comment or filled(row.cells) == usual > 1]
        header, rows = above[-1] if above else None, self.rows[start:]
        ends = {tuple(trimmed(row.cells)[-self.model.num_experts :]) for row in rows[:2]}
        if len(rows) > 1 and self._is_above_an_index(*rows[:2]):
            header, rows = rows[0], rows[1:]
        elif len(ends) > 1 and self._is_numbered(rows[0]):
            is_sure = self.number(rows[0].cells[0]) is None and not LABELLED.match(rows[0].cells[0])
            if is_sure or (not header and self._is_only_numbered(rows[0])):
                header, rows = rows[0], rows[1:]
                if not is_sure:
                    self.notes = (f"Line {header.line} of the counts is taken for column numbers.",)
        return header, self._body(rows, header)

    def _has_counts(self, row: Row, usual: int) -> bool:
        cells = [cell for cell in row.cells if cell]
        numbers = sum(map(self._is_number, cells))
        return not row.comment and 2 * numbers > len(cells) and (numbers > 2 or len(cells) >= usual)

    def _is_above_an_index(self, row: Row, below: Row) -> bool:
        """Whether it is pandas' empty corner and 0, 1, 2, ..., even with a damaged name or two."""
        names = trimmed(row.cells)[1:]
        in_place = sum(self.number(name) == column for column, name in enumerate(names))
        return not row.cells[0] and bool(below.cells[0]) and 3 * in_place > 2 * len(names)

    def _is_numbered(self, row: Row) -> bool:
        """Whether its numbers end in 0, 1, 2, ... or 1, 2, 3, ... with one for each expert."""
        cells = [cell for cell in row.cells if self.number(cell) is not None]
        return any(
            cells[-width:] == [str(start + column) for column in range(width)]
            for width in self._widths
            for start in (0, 1)
        )

    def _is_only_numbered(self, row: Row) -> bool:
        return filled(row.cells) in self._widths

    def _body(self, rows: list[Row], header: Row | None) -> list[Row]:
        """Without comments, totals, and the header where joined files repeat it."""
        again = header.cells if header else None
        rows = [row for row in rows if not row.comment and row.cells != again]
        rows = [row for row in rows if not any(_TOTAL.fullmatch(c.lower()) for c in row.cells[:3])]
        if not rows:
            raise self.error(None, "there are no rows of counts: give one layer a row")
        return rows

    def _require_width(self, rows: list[Row], width: int, like: Row, *, is_exact: bool) -> None:
        for row in rows:
            length = len(trimmed(row.cells))
            if length > width or (is_exact and len(row.cells) < width):
                raise self.error(
                    row,
                    f"this row has {length} cells, but line {like.line} has {width}: "
                    "give every row the same columns",
                )

    def _columns(
        self, rows: list[Row], names: list[str], width: int
    ) -> tuple[int | None, list[int]]:
        """The column that gives a row's layer, if any; and those of the experts, in their order."""
        columns = [c for c in range(width) if any(row.cells[c] for row in rows)]
        first, layer = columns[0], next(iter(_named(names, _LAYER)), None)
        if names:
            aside = {*_named(names, _LAYER), *_named(names, _ASIDE), *_named(names, _TOTAL)}
            columns = [column for column in columns if column not in aside]
        is_labelled = all(LABELLED.fullmatch(row.cells[first]) for row in rows)
        with_digit = {c for c in columns if names and re.search(r"\d", names[c])}
        if len(with_digit) in self._widths:  # those are the experts', so words beside them may go
            kept = with_digit | ({first} if is_labelled else set())
            columns = [c for c in columns if c in kept or not self._is_remarks(rows, c)]
        numbers = [self.number(row.cells[first]) for row in rows]
        is_index = numbers in [list(range(start, start + len(rows))) for start in (0, 1)]
        is_layers = len(set(numbers)) == len(rows) and {*numbers} <= {*range(self.model.layers)}
        if columns[:1] == [first] and (is_labelled or len(columns) not in self._widths):
            is_extra = len(columns) - 1 in self._widths and first not in with_digit
            if is_labelled or (is_extra and (is_index or is_layers)):
                del columns[0]
        is_step = bool(names) and names[first].startswith(("step", "iter"))
        if layer is None and first not in columns and not is_step and not is_index:
            layer = first if is_labelled or is_layers else None
        # Sorted as text, expert_10 comes before expert_2.
        ids = [re.findall(r"\d{1,9}", names[c]) if names else [] for c in columns]
        if all(len(found) == 1 for found in ids):
            columns = [c for _, c in sorted(zip((int(i) for (i,) in ids), columns, strict=True))]
        return layer, columns

    def _is_remarks(self, rows: list[Row], column: int) -> bool:
        return not any(self._is_number(row.cells[column]) for row in rows)

    def _is_number(self, cell: str) -> bool:
        return self.number(cell) is not None or may_have_thousands(cell)

    def _layers(self, rows: list[Row], column: int | None) -> tuple[Array, Sequence[int] | None]:
        """Each row's position among the table's layers, and their numbers if there are several."""
        labels = [0 if column is None else self._whole(row, column, "layer") for row in rows]
        held, positions = np.unique(labels, return_inverse=True)
        if len(held) == 1:
            return positions, None
        return positions, model_numbers(self.path, held.tolist(), self.model)

    def _expert(self, row: Row, column: int) -> int:
        if (expert := self._whole(row, column, "expert")) >= self.model.num_ids:
            problem = f"there is no expert {expert}: use 0 to {self.model.num_ids - 1}"
            raise self.error(row, f"{problem}, or check --model", column)
        return expert

    def _whole(self, row: Row, column: int, what: str) -> int:
        if (value := self.numbered(row.cell(column))) is not None:
            return value
        raise self.error(row, f"{row.shown(column)} is no {what}: write its number", column)

    def _counts(self, rows: list[Row], columns: list[int]) -> Array:
        cells = {row.cell(column) for row in rows for column in columns}
        numerals = Numerals(cells)
        # In a table of commas, a comma within quotes is hardly a decimal mark.
        thousands = "," if self.separator == "," else ""
        decimals = ".," if _thousands_go_unmarked(cells) else ""
        read = cache(partial(numerals.read, thousands=thousands, decimals=decimals))

        def count(row: Row, column: int) -> float:
            try:
                value = read(cell := row.cell(column))
            except AmbiguousError:
                problem = f"{cell} may have decimals or thousands: save it with no separator"
                raise self.error(row, problem, column) from None
            if value is None or not 0 <= value <= MOST_COUNT:
                problem = f"{row.shown(column)} is no count: use a number from 0 to {MOST_COUNT:g}"
                raise self.error(row, problem, column)
            return value

        return np.array([[count(row, column) for column in columns] for row in rows])


def _thousands_go_unmarked(cells: set[str]) -> bool:
    """Whether 1.234 may be read as just over 1: the table has 1234, or nothing but such cells."""
    others = [cell for cell in cells - {"0"} if not may_have_thousands(cell)]
    return not others or any(not cell.isdigit() or len(cell) > 3 for cell in others)


def _named(names: list[str], pattern: re.Pattern[str]) -> list[int]:
    return [column for column, name in enumerate(names) if pattern.fullmatch(name)]
