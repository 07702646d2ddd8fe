"""Reads a timing table, however a program or a spreadsheet saved it."""

import difflib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from moecomm._errors import InputError
from moecomm._fit.cases import Case, Timing
from moecomm._fit.numerals import AmbiguousError, Numerals
from moecomm._io.reading import PathLike, existing_file, read_text
from moecomm._plan.timing import PHASES
from moecomm._plan.topology import ONCE_PER
from moecomm._workload.table_rows import Row, filled, split_rows, table_error, trimmed

_MOST_MIB = 8
_MOST = {
    "ranks": 4096,
    "ranks_per_node": 1_000_000,
    "tokens": 1 << 24,
    "hidden": 1 << 20,
    "experts": 1 << 16,
    "top_k": 256,
    "groups": 256,
    "top_groups": 256,
    "row_bytes": 1 << 24,
}
_TIMES_US = (0.001, 1e9)
_PHASES = frozenset(PHASES)
_WORDS = {"phase": PHASES, "once_per": ONCE_PER}
_COLUMNS = ("series", *Case._fields, "time_us")
_OPTIONAL = {"series", "groups", "top_groups"}
_BY_LETTERS = {column.replace("_", ""): column for column in _COLUMNS}
_LONGEST_NAME = 200
_HEADER_WITHIN = 1 << 16  # characters
_RULE = re.compile(r"[-=:+| ]*")  # as under a Markdown table's header


def read_timings(
    source: PathLike,
    *,
    timed: bool,
    unnamed: str | None = None,
    check_sizes: Callable[[Counter[str]], object] = lambda _: None,
) -> list[Timing]:
    """`timed` asks for `time_us`. With no `series` column, all rows are of the series `unnamed`.

    `check_sizes` gets the number of rows in each series, before the slow work on their numbers.
    """
    path = existing_file(source)
    text, hint = _text(path), "give each timing its own row"
    rows, separator = split_rows(path, text, separator=_header_separator(text), hint=hint)
    table = _Table(path, rows, separator, timed=timed)
    unnamed = unnamed or _printable(path.stem)
    check_sizes(table.sizes(unnamed))
    return [table.timing(row, unnamed) for row in table.rows]


def _text(path: Path) -> str:
    text = read_text(path, _MOST_MIB, "give fewer rows")
    if "\0" in text.rstrip("\0"):
        raise table_error(path, None, "this is not text: save the table as CSV")
    return text.replace("\N{NO-BREAK SPACE}", " ")


def _header_separator(text: str) -> str:
    """Taken from the line that names the most columns, since a row may be mostly words."""
    lines = text[:_HEADER_WITHIN].lower().splitlines()
    header = max(lines, key=lambda line: sum(column in line for column in _COLUMNS), default="")
    mark = max(";\t|,", key=header.count)
    return mark if header.count(mark) > 1 else " "


class _Table:
    def __init__(self, path: Path, rows: list[Row], separator: str, *, timed: bool) -> None:
        self.path, self.separator = path, separator
        self.header = self._header(rows)
        self.places = self._places(timed=timed)
        names = trimmed(_names(self.header))
        for row in rows[: rows.index(self.header)]:
            if not (row.comment or _may_be_header(row)) and filled(row.cells) >= len(self.places):
                raise self._error(row, "this timing stands above the header: move the header up")
        self.rows = [
            row
            for row in rows
            if row.line > self.header.line
            and not row.comment
            and not _RULE.fullmatch("".join(row.cells))
            # Files that were joined repeat their header.
            and not (_may_be_header(row) and trimmed(_names(row)) == names)
        ]
        if not self.rows:
            raise self._error(self.header, "no rows follow this header: give one timing a row")

    @cached_property
    def numerals(self) -> Numerals:
        numeric = [place for name, place in self.places.items() if name in (*_MOST, "time_us")]
        cells = (_cell(row, place) for row in self.rows for place in numeric)
        return Numerals(cells, self.separator)

    def sizes(self, unnamed: str) -> Counter[str]:
        if "series" not in self.places:
            return Counter({unnamed: len(self.rows)})
        return Counter(_cell(row, self.places["series"]) for row in self.rows)

    def timing(self, row: Row, unnamed: str) -> Timing:
        if len(trimmed(row.cells)) > len(self.header.cells):
            raise self._error(
                row,
                f"this row has {len(trimmed(row.cells))} cells, but the header has "
                f"{len(self.header.cells)}: look for a stray separator or a decimal comma",
            )
        if filled(row.cells) == 1:
            raise self._error(
                row, f"{max(row.cells)!r:.40} is no timing: delete the line, or start it with #"
            )
        values: dict[str, Any] = {"groups": 1, "top_groups": 1}
        values |= {name: self._word(row, name) for name in _WORDS}
        values |= {name: int(self._number(row, name)) for name in _MOST if name in self.places}
        case = Case(**values)
        self._check_choice(row, case)
        return Timing(
            self._series(row) if "series" in self.places else unnamed,
            case,
            self._number(row, "time_us") if "time_us" in self.places else math.nan,
        )

    def _header(self, rows: list[Row]) -> Row:
        """The first row that names the most columns. All above it is title."""
        known = {
            row.line: len({*_names(row)} & {*_COLUMNS}) for row in filter(_may_be_header, rows)
        }
        if max(known.values(), default=0) < 3:
            problem = f"no row names the columns: start with the header {','.join(_COLUMNS)}"
            raise self._error(None, problem)
        return max(rows, key=lambda row: known.get(row.line, 0))

    def _places(self, *, timed: bool) -> dict[str, int]:
        names = _names(self.header)
        optional = {"series"} if {"groups", "top_groups"} & {*names} else _OPTIONAL
        places = {}
        for column in _COLUMNS if timed else _COLUMNS[:-1]:
            if names.count(column) > 1:
                raise self._error(self.header, f"two columns are named {column}: delete one")
            if column in names:
                places[column] = names.index(column)
            elif column not in optional:
                unknown = [name for name in names if name not in _COLUMNS]
                close = difflib.get_close_matches(column, unknown, n=1)
                fix = f"if {close[0]!r:.40} holds that, rename it" if close else "add it"
                raise self._error(self.header, f"the column {column} is missing: {fix}")
        return places

    def _series(self, row: Row) -> str:
        name = _cell(row, self.places["series"])
        if not name or name != _printable(name):
            raise self._wrong(row, "series", f"a name of at most {_LONGEST_NAME} characters")
        return name

    def _word(self, row: Row, name: str) -> str:
        word = _cell(row, self.places[name]).lower()
        if word not in _WORDS[name]:
            raise self._wrong(row, name, f"one of {', '.join(_WORDS[name])}")
        return word

    def _number(self, row: Row, name: str) -> float:
        whole = name in _MOST
        least, most = (1, _MOST[name]) if whole else _TIMES_US
        try:
            value = self.numerals.read(_cell(row, self.places[name]), whole=whole)
        except AmbiguousError:
            rule = "clear whether its mark is a decimal mark: write no mark between thousands"
            raise self._wrong(row, name, f"{rule}, and another number of decimals") from None
        if value is None or not least <= value <= most or (whole and value % 1):
            kind = "a whole number" if whole else "a number of microseconds"
            raise self._wrong(row, name, f"{kind} from {least} to {most:,.0f}")
        return value

    def _check_choice(self, row: Row, case: Case) -> None:
        if case.top_groups > case.groups:
            raise self._wrong(row, "top_groups", f"at most groups, which is {case.groups}")
        if case.experts % case.groups:
            raise self._wrong(row, "groups", f"a divisor of experts, which is {case.experts}")
        if case.top_k > (allowed := case.experts // case.groups * case.top_groups):
            raise self._wrong(
                row, "top_k", f"at most the {allowed} experts that a token can choose"
            )

    def _wrong(self, row: Row, name: str, rule: str) -> InputError:
        place = self.places[name]
        value = f"{cell!r:.40}" if (cell := _cell(row, place)) else "empty"
        return table_error(self.path, row, f"{name} is {value}, but it must be {rule}", place)

    def _error(self, row: Row | None, problem: str) -> InputError:
        return table_error(self.path, row, problem)


def _cell(row: Row, place: int) -> str:
    return row.cells[place] if place < len(row.cells) else ""


def _may_be_header(row: Row) -> bool:
    """A quick look, which spares the timings the work of `_names`."""
    return _PHASES.isdisjoint(map(str.lower, row.cells))


def _names(row: Row) -> list[str]:
    """Case, spaces and marks do not count, so that "Time (µs)" is time_us."""
    names = []
    for cell in row.cells:
        name = unicodedata.normalize("NFKC", cell[:_LONGEST_NAME]).lower()
        letters = re.sub(r"[\W_]", "", name.replace("\N{GREEK SMALL LETTER MU}", "u"))
        names.append(_BY_LETTERS.get(letters, name))
    return names


def _printable(name: str) -> str:
    return "".join(filter(str.isprintable, name))[:_LONGEST_NAME]
