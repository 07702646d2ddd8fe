"""Routing as a table, however pandas, NumPy or a spreadsheet saved it."""

import re
from pathlib import Path

import numpy as np

from moecomm._arrays import Ints
from moecomm._model.model import Model
from moecomm._workload.table_columns import INDEX_NAME, Table
from moecomm._workload.table_pairs import is_long_form, read_pairs, refuse_unnamed_pairs
from moecomm._workload.table_rows import counts_up


def read_table(
    path: Path, text: str, model: Model, layer: int
) -> tuple[Ints, int | None, tuple[str, ...]]:
    """The ids, [tokens, top_k]; `layer`, if a column chose rows by it; and notes for the user."""
    table = Table(path, text, model)
    chosen = table.keep_layer(layer)
    ids = read_pairs(table) if is_long_form(table) else _read_tokens(table)
    return ids, layer if chosen else None, table.notes


def _read_tokens(table: Table) -> Ints:
    """One token a row."""
    columns = _id_columns(table)
    refuse_unnamed_pairs(table, columns)
    cells = (table.whole(row, column) for row in table.rows for column in columns)
    return table.checked(np.fromiter(cells, np.int64).reshape(-1, len(columns)), table.rows)


def _id_columns(table: Table) -> list[int]:
    top_k, columns = table.model.top_k, table.may_hold_ids()
    if len(named := table.named_as_ids()) >= top_k:
        # By the number in the name, since k decides the order of combine's sum.
        columns = sorted(named, key=lambda c: int(re.sub(r"\D", "", table.names[c])[:9] or 0))
    else:
        if len(columns) > top_k:
            columns = [column for column in columns if not table.is_text(column)]
        if len(columns) > top_k and _is_index(table, columns[0]):
            del columns[0]
        elif len(columns) == top_k > 1:
            _refuse_index_as_ids(table, columns)
    if len(columns) != top_k:
        raise table.error(
            table.rows[0],
            f"{len(columns)} columns may hold ids, but the model chooses {top_k} experts: "
            "check --model, or name the ids' columns expert_0, expert_1, ...",
        )
    return columns


def _refuse_index_as_ids(table: Table, columns: list[int]) -> None:
    first, second = columns[:2]
    start = table.number(table.rows[0].cells[first])
    indexed = any(not table.is_text(column) for column in table.named(INDEX_NAME))
    if indexed or len(table.rows) < 3 or start not in (0, 1):
        return
    # Where the next column counts up too, the tokens take the experts in turn.
    if _is_index(table, first) and not _is_index(table, second):
        raise table.error(
            table.rows[0],
            f"this column counts the rows, which leaves {len(columns) - 1} for ids, but the "
            f"model chooses {len(columns)} experts: check --model, or name the ids' columns "
            "expert_0, expert_1, ...",
            first,
        )


def _is_index(table: Table, column: int) -> bool:
    cells = table.cells(column)
    return counts_up(cells) and (len(cells) > 2 or table.number(cells[0]) in (0, 1))
