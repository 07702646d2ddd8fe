"""Reads a timing table, however a program or a spreadsheet saved it."""

import difflib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from moecomm._errors import InputError
from moecomm._fit.cases import Case, Timing
from moecomm._io.reading import PathLike, existing_file, read_text
from moecomm._plan.timing import PHASES
from moecomm._plan.topology import ONCE_PER
from moecomm._workload.numerals import AmbiguousError, Numerals
from moecomm._workload.table_rows import LONGEST_NAME, Row, filled, split_rows, table_error, trimmed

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
_HEADER_WITHIN = 1 << 16  # characters
_FEWEST_NAMES = 3
_ROWS_AT_A_TIME = 1000
_RULE = re.compile(r"[-=:+| ]*")  # as under a Markdown table's header
_Read = Callable[..., float | None]  # as `Numerals.read`


def read_timings(
    source: PathLike,
    *,
    timed: bool,
    unnamed: str | None = None,
    check_sizes: Callable[[Counter[str]], object] = lambda _: None,
) -> list[Timing]:
    """`timed` asks for `time_us`. With no `series` column, all rows are of the series `unnamed`.

    `check_sizes` gets the number of rows of each series so far, again and again as they are cut,
    and before any work on their numbers.
    """
    path = existing_file(source)
    text = read_text(path, _MOST_MIB, "give fewer rows").replace("\N{NO-BREAK SPACE}", " ")
    rows, separator = split_rows(path, text, each="timing", separator=_header_separator(text))
    top = _top_rows(rows)
    table = _Table(path, top, separator, unnamed or _printable(path.stem), timed=timed)
    body, kept, sizes = filter(table.is_timing, chain(top, rows)), [], Counter[str]()
    while more := list(islice(body, _ROWS_AT_A_TIME)):
        kept += more
        sizes.update(map(table.series_of, more))
        check_sizes(sizes)
    return table.timings(kept)


def _top_rows(rows: Iterator[Row]) -> list[Row]:
    """Those among which the header is. A title may name some columns too."""
    top = []
    for row in rows:
        top.append(row)
        if _columns_named(row) >= _FEWEST_NAMES:
            break
    return [*top, *islice(rows, _ROWS_AT_A_TIME)]


def _header_separator(text: str) -> str:
    """Taken from the line that names the most columns, since a row may be mostly words."""
    lines = text[:_HEADER_WITHIN].lower().splitlines()
    header = max(lines, key=lambda line: sum(column in line for column in _COLUMNS), default="")
    mark = max(";\t|,", key=header.count)
    return mark if header.count(mark) > 1 else " "


class _Table:
    """What the header says of the rows below it."""

    def __init__(
        self, path: Path, top: list[Row], separator: str, unnamed: str, *, timed: bool
    ) -> None:
        self.path, self.unnamed = path, unnamed
        self.usual_decimal_mark = "," if separator == ";" else "."
        self.header = self._header(top)
        self.places = self._places(timed=timed)
        self.names = trimmed(_names(self.header))
        for row in top[: top.index(self.header)]:
            if not (row.comment or _may_be_header(row)) and filled(row.cells) >= len(self.places):
                raise self._error(row, "this timing stands above the header: move the header up")

    def is_timing(self, row: Row) -> bool:
        if row.line <= self.header.line or row.comment:
            return False
        if not _may_be_header(row):
            return True
        # Files that were joined repeat their header.
        return not _RULE.fullmatch("".join(row.cells)) and trimmed(_names(row)) != self.names

    def series_of(self, row: Row) -> str:
        return row.cell(self.places["series"]) if "series" in self.places else self.unnamed

    def timings(self, rows: list[Row]) -> list[Timing]:
        if not rows:
            raise self._error(self.header, "no rows follow this header: give one timing a row")
        numeric = [place for name, place in self.places.items() if name in (*_MOST, "time_us")]
        numerals = Numerals(row.cell(place) for row in rows for place in numeric)
        read = cache(numerals.read)  # few cells differ
        return [self._timing(row, read) for row in rows]

    def _timing(self, row: Row, read: _Read) -> Timing:
        if any(row.cells[len(self.header.cells) :]):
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
        values |= {
            name: int(self._number(row, name, read)) for name in _MOST if name in self.places
        }
        case = Case(**values)
        self._check_choice(row, case)
        return Timing(
            self._series(row) if "series" in self.places else self.unnamed,
            case,
            self._number(row, "time_us", read) if "time_us" in self.places else math.nan,
        )

    def _header(self, rows: list[Row]) -> Row:
        """The first row that names the most columns. All above it is title."""
        header = max(rows, key=_columns_named, default=None)
        if header is None or _columns_named(header) < _FEWEST_NAMES:
            problem = f"no row names the columns: start with the header {','.join(_COLUMNS)}"
            raise self._error(None, problem)
        return header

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
        name = self.series_of(row)
        if not name or name != _printable(name):
            raise self._wrong(row, "series", f"a name of at most {LONGEST_NAME} characters")
        return name

    def _word(self, row: Row, name: str) -> str:
        word = row.cell(self.places[name]).lower()
        if word not in _WORDS[name]:
            raise self._wrong(row, name, f"one of {', '.join(_WORDS[name])}")
        return word

    def _number(self, row: Row, name: str, read: _Read) -> float:
        cell, whole = row.cell(self.places[name]), name in _MOST
        least, most = (1, _MOST[name]) if whole else _TIMES_US
        # As a whole number, 4.096 cannot have decimals, but 4.000 can.
        thousands = ".," if whole and not cell.endswith("000") else ""
        try:
            value = read(cell, thousands=thousands, decimals=self.usual_decimal_mark)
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
        value = f"{cell!r:.40}" if (cell := row.cell(place)) else "empty"
        return table_error(self.path, row, f"{name} is {value}, but it must be {rule}", place)

    def _error(self, row: Row | None, problem: str) -> InputError:
        return table_error(self.path, row, problem)


def _columns_named(row: Row) -> int:
    return len({*_names(row)} & {*_COLUMNS}) if _may_be_header(row) else 0


def _may_be_header(row: Row) -> bool:
    """A quick look, which spares the timings the work of `_names`."""
    return _PHASES.isdisjoint(map(str.lower, row.cells))


def _names(row: Row) -> list[str]:
    """Case, spaces and marks do not count, so that "Time (µs)" is time_us."""
    names = []
    for cell in row.cells:
        name = unicodedata.normalize("NFKC", cell[:LONGEST_NAME]).lower()
        letters = re.sub(r"[\W_]", "", name.replace("\N{GREEK SMALL LETTER MU}", "u"))
        names.append(_BY_LETTERS.get(letters, name))
    return names


def _printable(name: str) -> str:
    return "".join(filter(str.isprintable, name))[:LONGEST_NAME]
