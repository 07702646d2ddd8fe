"""Routing tables in long form, where a row is one (token, expert) pair."""

import re
import reprlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from moecomm._arrays import Ints
from moecomm._workload.table_columns import INDEX_NAME, NUMBER_SUFFIX, REQUEST_NAME, Table
from moecomm._workload.table_rows import Row

_EXPERT_NAME = re.compile(
    r"((selected|routed|chosen|logical|global|top_?k)[\W_]*)?"
    rf"((experts?|exp)([\W_]*(logical|global))?{NUMBER_SUFFIX}|e[\W_]*(ids?|idx))"
)
_TOKEN_NAME = re.compile(rf"(tok(en)?|pos(ition)?){NUMBER_SUFFIX}")
_K_NAME = re.compile(rf"k{NUMBER_SUFFIX}")
# These may mean k, or something else, such as the rank and slot that hold the expert.
_ORDER_NAME = re.compile(
    rf"((expert|top_?k)[\W_]*)?(k|top_?k|slot|rank|choice|order){NUMBER_SUFFIX}"
)
_NEXT_CHOICE_NAME = re.compile(
    rf"(second(ary)?|next|backup|fallback|alt(ernat(e|ive))?|runner[\W_]*up){NUMBER_SUFFIX}"
)
_HOW = "name the columns token, k and expert, or give a token a row, under expert_0, expert_1, ..."


def is_long_form(table: Table) -> bool:
    """Whether the names say so: one column is the expert, and no other is a token's next one."""
    experts, orders = table.named(_EXPERT_NAME), table.named(_ORDER_NAME)
    if len(experts) != 1 or table.is_text(experts[0]):
        return False
    if set(table.named_as_ids()) - {*experts, *orders}:
        return False
    if _has_only_next_choices(table, experts[0]):
        return False
    if table.model.top_k > 1:
        return True
    # At top-1 the two forms are one, unless the table is another model's.
    tokens = table.named(_TOKEN_NAME)
    again = bool(tokens) and all(len(set(table.cells(column)[:2])) == 1 for column in tokens)
    return any(len(set(table.cells(c))) > 1 for c in (orders if again else table.named(_K_NAME)))


def _has_only_next_choices(table: Table, expert: int) -> bool:
    """As under "expert,backup", where a row has all of a token's ids."""
    others = set(table.may_hold_ids()) - {expert}
    return 0 < len(others) == table.model.top_k - 1 and others <= {*table.named(_NEXT_CHOICE_NAME)}


def read_pairs(table: Table) -> Ints:
    [expert], top_k = table.named(_EXPERT_NAME), table.model.top_k
    tokens = _tokens(table)
    for rows in tokens:
        if len(rows) != top_k:
            token = reprlib.repr(rows[0].cells[table.named(_TOKEN_NAME)[0]])
            raise table.error(
                rows[0],
                f"a row is one expert, and token {token} has {len(rows)}, but the model chooses "
                f"{top_k}: check --model, and give each token {top_k} rows, with -1 for no expert",
            )
    tokens = _in_order_of_k(table, tokens)
    ids = np.array([[table.whole(row, expert) for row in rows] for rows in tokens], np.int64)
    return table.checked(ids, [rows[0] for rows in tokens])


def refuse_unnamed_pairs(table: Table, columns: list[int]) -> None:
    """Columns that were to be read as a token's ids must not look like a token's number, or k."""
    top_k, first = table.model.top_k, columns[0]
    tokens, left_over = divmod(len(table.rows), top_k)
    if top_k == 1 or left_over or tokens < 2 or table.has_numbered_names(columns):
        return
    if any(len(set(table.cells(index))) == tokens for index in table.named(INDEX_NAME)):
        each_k_once = [dict.fromkeys(range(start, start + top_k), tokens) for start in (0, 1)]
        for column in columns:
            if Counter(table.numbers(column)) in each_k_once:
                raise table.error(table.rows[0], f"this column looks like k: {_HOW}", column)
    numbers, steps = table.numbers(first), np.arange(len(table.rows)) // top_k
    if tokens > 2 and any(numbers == (start + steps).tolist() for start in (0, 1)):
        raise table.error(table.rows[0], f"this column looks like a token's number: {_HOW}", first)


def refuse_named_pairs(table: Table, columns: list[int]) -> None:
    """Columns with unlike names are a token's ids only if nothing speaks against it."""
    others = {*table.named(_ORDER_NAME), *table.named(REQUEST_NAME)}
    repeated = any(1 not in Counter(table.cells(c)).values() for c in table.named(_TOKEN_NAME))
    if repeated or others.intersection(columns):
        problem = f"the columns {table.quoted(columns)} do not look like one token's ids: {_HOW}"
        raise table.error(None, problem)


def _tokens(table: Table) -> list[list[Row]]:
    """The rows of each token. Tokens go by their numbers if they have such, else as they come."""
    requests, names = table.named(REQUEST_NAME), table.named(_TOKEN_NAME)
    if not names:
        raise table.error(
            None,
            f"one column names an expert, but the model chooses {table.model.top_k}, and no "
            f"column tells whose they are: {_HOW}",
        )
    labels = [_labels(table, column) for column in (*requests, *names)]
    tokens: dict[tuple[object, ...], list[Row]] = {}
    for row, token in zip(table.rows, zip(*labels, strict=True), strict=True):
        tokens.setdefault(token, []).append(row)
    counters = [] if requests else [c for c in names if _has_no_gap(table.numbers(c))]
    if not counters:
        return list(tokens.values())
    return sorted(tokens.values(), key=lambda rows: table.whole(rows[0], counters[0]))


def _labels(table: Table, column: int) -> Sequence[object]:
    """7 and 7.0 are one token, unless the column holds the tokens' text."""
    numbers = table.numbers(column)
    return table.cells(column) if None in numbers else numbers


def _has_no_gap(numbers: list[float | None]) -> bool:
    distinct = {number for number in numbers if number is not None}
    return None not in numbers and max(distinct) - min(distinct) == len(distinct) - 1


def _in_order_of_k(table: Table, tokens: list[list[Row]]) -> list[list[Row]]:
    """Combine sums in this order. Without a column for it, the order is that of the rows."""
    top_k, certain = table.model.top_k, table.named(_K_NAME)
    for column in certain or table.named(_ORDER_NAME):
        start = 0 if 0 in table.numbers(column) else 1
        wanted = range(start, start + top_k)
        by_k = [{table.number(row.cells[column]): row for row in rows} for rows in tokens]
        broken = [rows for rows, its in zip(tokens, by_k, strict=True) if its.keys() != set(wanted)]
        if not broken:
            return [[its[k] for k in wanted] for its in by_k]
        if certain:
            problem = f"this token's k must be {start} to {wanted[-1]}, each once: correct it"
            raise table.error(broken[0][0], problem, column)
    return tokens
