"""Routing as a table with one token a row, however pandas, NumPy or a spreadsheet saved it."""

import re
import reprlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

from moecomm._arrays import Ints
from moecomm._exchange.routing import first_bad_token
from moecomm._files.layers import listed
from moecomm._files.table_header import read_body
from moecomm._files.table_rows import Row, counts_up, number, table_error, trimmed
from moecomm._layer.model import Model

_ID_NAME = re.compile(r".*expert.*|(e|k|id|top_?k?(_?id[sx]?)?)?[\W_]*\d+")
_OTHER_NAME = re.compile(r".*(weight|score|prob|logit).*")
_INDEX_NAME = re.compile(
    r"|#|unnamed: \d+|index|idx|row|pos(ition)?|tok(en)?([\W_]*(id|idx|index))?"
)
_LAYER_NAME = re.compile(r"layer([\W_]*(id|idx|index))?")


def read_table(
    path: Path, text: str, model: Model, layer: int
) -> tuple[Ints, int | None, tuple[str, ...]]:
    """The ids, [tokens, top_k]; `layer`, if a column chose rows by it; and notes for the user."""
    table = _Table(path, text, model)
    table.square_up()
    chosen = table.keep_layer(layer)
    return table.ids(table.id_columns()), layer if chosen else None, table.notes


class _Table:
    """Rows of text, pared down step by step to the ids."""

    def __init__(self, path: Path, text: str, model: Model) -> None:
        self.model = model
        self.error = partial(table_error, path)
        self.number: Callable[[str], float | None] = cache(number)  # few cells differ
        self.rows, self.names, self.notes = read_body(path, text, model)
        self.columns: list[int] = []

    def square_up(self) -> None:
        """Make all rows equally long, and note the columns that hold anything."""
        # The middle one of three, so that a damaged first row takes the blame itself.
        early = sorted(self.rows[:3], key=lambda row: len(trimmed(row.cells)))
        usual = early[len(early) // 2]
        width = max(len(trimmed(usual.cells)), len(trimmed(self.names)))
        for row in self.rows:
            if any(row.cells[width:]):
                raise self.error(
                    row,
                    f"this row has {len(trimmed(row.cells))} cells, but line {usual.line} "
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
        else:
            if len(columns) > top_k:
                columns = [c for c in columns if not self._is_text(c)]
            if len(columns) > top_k and self._is_index(columns[0]):
                del columns[0]
            elif len(columns) == top_k > 1:
                self._refuse_index_as_ids(columns)
        if len(columns) != top_k:
            raise self.error(
                self.rows[0],
                f"{len(columns)} columns may hold ids, but the model chooses {top_k} experts: "
                "check --model, or name the ids' columns expert_0, expert_1, ...",
            )
        return columns

    def _refuse_index_as_ids(self, columns: list[int]) -> None:
        first, second = columns[:2]
        start = self.number(self.rows[0].cells[first])
        indexed = any(not self._is_text(c) for c in self._named(_INDEX_NAME))
        if indexed or len(self.rows) < 3 or start not in (0, 1):
            return
        # Where the next column counts up too, the tokens take the experts in turn.
        if self._is_index(first) and not self._is_index(second):
            raise self.error(
                self.rows[0],
                f"this column counts the rows, which leaves {len(columns) - 1} for ids, but the "
                f"model chooses {len(columns)} experts: check --model, or name the ids' columns "
                "expert_0, expert_1, ...",
                first,
            )

    def _is_text(self, column: int) -> bool:
        return all(self.number(row.cells[column]) is None for row in self.rows)

    def _is_index(self, column: int) -> bool:
        cells = [row.cells[column] for row in self.rows]
        return counts_up(cells) and (len(cells) > 2 or self.number(cells[0]) in (0, 1))

    def _whole(self, row: Row, column: int) -> int:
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
