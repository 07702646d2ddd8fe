"""A routing table as named columns, whichever of them hold the ids."""

import re
import reprlib
from collections.abc import Callable, Sequence
from copy import copy
from functools import cache, cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Self

from moecomm._arrays import Ints
from moecomm._model.layers import listed
from moecomm._model.model import Model
from moecomm._transport.routing import first_bad_token
from moecomm._workload.numerals import number, numbered
from moecomm._workload.table_grid import read_grid
from moecomm._workload.table_rows import LONGEST_NAME, Row, table_error

NUMBER_SUFFIX = r"([\W_]*(ids?|idx|index|no|num|number))?"
INDEX_NAME = re.compile(rf"|#|unnamed: \d+|index|idx|row|(pos(ition)?|tok(en)?){NUMBER_SUFFIX}")
_ID_NAME = re.compile(
    r".*expert.*|(e|k|id|top_?k?(_?id[sx]?)?)?[\W_]*\d+|(exp|e(xp)?[\W_]*id[sx]?)[\W_]*\d*"
)
REQUEST_NAME = re.compile(rf"(req(uest)?|seq(uence)?|prompt|sample|batch|step){NUMBER_SUFFIX}")
# A figure of an expert, or where it lies. Neither is the model's id for it.
_OTHER_NAME = re.compile(
    r".*(weight|score|prob|logit|count|load|freq|group|physical|local|replica|shared|device"
    r"|(?<![a-z])(phys?|gpu|npu|node|host)(?![a-z])).*"
)
# From the surest name to the least sure one.
LAYER_NAMES = (
    re.compile(rf"(moe[\W_]*)?layer{NUMBER_SUFFIX}"),
    re.compile(
        rf"(?!n(um)?[\W_]*layers|total)[a-z]*[\W_]*(layers?|lyr)([\W_]*name)?{NUMBER_SUFFIX}"
    ),
    re.compile(
        rf"((moe|decoder|transformer|model)[\W_]*)?(blocks?|blk|depth|module)"
        rf"([\W_]*name)?{NUMBER_SUFFIX}"
    ),
)
_LAYER_PATH = re.compile(r"\D*(layer|block|blk)s?[\W_]?\d+\D*", re.IGNORECASE)
_MOST_SHOWN = 4


class Table:
    """Rows of text, all equally long.

    Attributes:
        names: Each column's name in lower case, or none at all if there is no header.
        columns: Those that hold anything.
    """

    def __init__(self, path: Path, text: str, model: Model) -> None:
        self.model = model
        self.error = partial(table_error, path)
        self.number: Callable[[str], float | None] = cache(number)  # few cells differ
        (self.rows, self.names, self.notes), width = read_grid(path, text, model)
        self.columns = [c for c in range(width) if any(row.cells[c] for row in self.rows)]

    def named(self, pattern: re.Pattern[str]) -> list[int]:
        return [c for c in self.columns if self.names and pattern.fullmatch(self.names[c])]

    def may_hold_ids(self) -> list[int]:
        """The columns whose names do not rule it out."""
        others = {*self.named(_OTHER_NAME), *self.named(INDEX_NAME)}
        return [column for column in self.columns if column not in others]

    def named_as_ids(self) -> list[int]:
        return sorted(set(self.named(_ID_NAME)).intersection(self.may_hold_ids()))

    def has_numbered_names(self, columns: list[int]) -> bool:
        return bool(self.names) and all(re.search(r"\d", self.names[c]) for c in columns)

    def cells(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.rows]

    def numbers(self, column: int) -> list[float | None]:
        return [self.number(row.cells[column]) for row in self.rows]

    def is_text(self, column: int) -> bool:
        return all(self.number(row.cells[column]) is None for row in self.rows)

    def of_layer(self, layer: int) -> tuple[Self, bool]:
        """A copy with one layer's rows, and whether a column says that there are several."""
        column, by_layer = self._by_layer
        table = copy(self)
        table.columns = [other for other in self.columns if other != column]
        if column is None or len(held := sorted(by_layer)) < 2:
            return table, False
        if layer not in held or not set(held) <= set(self.model.moe_layers):
            raise self.error(
                None,
                f"the layer column has {listed(held)}, but layer {layer} is wanted, of the "
                f"model's {listed(self.model.moe_layers)}: check --layer and --model, or rename "
                f"column {column + 1} if it gives no layer",
            )
        table.rows = by_layer[layer]
        return table, True

    @cached_property
    def _by_layer(self) -> tuple[int | None, dict[int, list[Row]]]:
        column = self._layer_column()
        by_layer: dict[int, list[Row]] = {}
        if column is not None and len(set(self.cells(column))) > 1:
            for row in self.rows:
                by_layer.setdefault(self._layer_of(row, column), []).append(row)
        return column, by_layer

    def _layer_column(self) -> int | None:
        """By its name, or else by cells such as model.layers.3.mlp."""
        named = (column for pattern in LAYER_NAMES for column in self.named(pattern))
        paths = (
            column
            for column in self.columns
            if all(_LAYER_PATH.fullmatch(row.cells[column][:LONGEST_NAME]) for row in self.rows)
        )
        return next(chain(named, paths), None)

    def _layer_of(self, row: Row, column: int) -> int:
        if (layer := numbered(row.cells[column])) is None:
            problem = f"{row.shown(column)} is no layer: write its number, as in 3 or layers.3"
            raise self.error(row, problem, column)
        return layer

    def quoted(self, columns: list[int]) -> str:
        shown = ", ".join(reprlib.repr(self.names[column]) for column in columns[:_MOST_SHOWN])
        return f"{shown}, ..." if len(columns) > _MOST_SHOWN else shown

    def whole(self, row: Row, column: int) -> int:
        number = self.number(row.cells[column])
        if number is None or number % 1 or abs(number) >= 2**53:
            problem = f"{row.shown(column)} is no id: use whole numbers, -1 for no expert"
            raise self.error(row, problem, column)
        return int(number)

    def checked(self, ids: Ints, rows: Sequence[Row]) -> Ints:
        """`ids`, if they can be routed. Each token's fault is blamed on one of `rows`."""
        if bad := first_bad_token(ids, self.model.num_ids):
            raise self.error(rows[bad[0]], f"this token {bad[1]}")
        return ids
