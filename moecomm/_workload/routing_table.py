"""Routing as a table, however pandas, NumPy or a spreadsheet saved it."""

import re
from string import ascii_lowercase

import numpy as np

from moecomm._arrays import Ints
from moecomm._workload.table_columns import INDEX_NAME, REQUEST_NAME, Table
from moecomm._workload.table_pairs import (
    is_long_form,
    read_pairs,
    refuse_named_pairs,
    refuse_unnamed_pairs,
)
from moecomm._workload.table_rows import counts_up

# What tells a token's first id from its second in a column's name.
_ORDINAL = re.compile(
    r"\d+(st|nd|rd|th)?|first|second(ary)?|third|fourth|fifth|sixth|seventh|eighth|primary"
    r"|[\W_][a-z]$|[\W_]"
)
_WHOSE = re.compile(r"(?:layer|block|tok(?:en)?)[\W_]*\d+")


def read_table(whole: Table, layer: int) -> tuple[Ints, int | None, tuple[str, ...]]:
    """The ids, [tokens, top_k]; `layer`, if a column chose rows by it; and notes for the user."""
    table, chosen = whole.of_layer(layer)
    ids = read_pairs(table) if is_long_form(table) else _read_tokens(table, by_layer=chosen)
    return ids, layer if chosen else None, table.notes


def _read_tokens(table: Table, *, by_layer: bool) -> Ints:
    """One token a row."""
    columns = _id_columns(table)
    refuse_unnamed_pairs(table, columns)
    if table.names:
        _check_names(table, columns)
        if not by_layer:
            _note_possible_layers(table, columns)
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
        others = sorted({*table.columns} - {*table.may_hold_ids(), *table.named(INDEX_NAME)})
        left_out = f" (by their names, {table.quoted(others)} hold none)" if others else ""
        raise table.error(
            table.rows[0],
            f"{len(columns)} columns may hold ids{left_out}, but the model chooses {top_k} "
            "experts: check --model, or name the ids' columns expert_0, expert_1, ...",
        )
    return columns


def _check_names(table: Table, columns: list[int]) -> None:
    """A token's ids have names that differ only in a count, such as e0 and e1, or a and b."""
    names = [table.names[column] for column in columns]
    if len({whose[0] for whose in map(_WHOSE.search, names) if whose}) > 1:
        raise table.error(
            None,
            f"the columns {table.quoted(columns)} are of several layers or tokens: give each "
            "token and layer a row, under layer, expert_0, expert_1, ...",
        )
    alike = len({_ORDINAL.sub("", name) for name in names}) == 1
    if not alike and not (
        all(len(name) == 1 for name in names) and "".join(names) in ascii_lowercase
    ):
        refuse_named_pairs(table, columns)
        table.notes += (
            f"The table's columns {table.quoted(columns)} are taken for a token's ids.",
        )


def _note_possible_layers(table: Table, ids: list[int]) -> None:
    """Rows of several layers would pass for more tokens of one."""
    known, layers = {*ids, *table.named(REQUEST_NAME)}, set(range(table.model.layers + 1))
    for column in table.may_hold_ids():
        held = set() if column in known else set(table.numbers(column))
        if 1 < len(held) < len(table.rows) and held <= layers:
            name = table.quoted([column])
            table.notes += (
                f"The column {name} is not read: if it gives the layer, name it layer.",
            )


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
