"""Numbers as programs and spreadsheets write them, where 1,234 and 1.234 each have two meanings."""

import re
from collections.abc import Iterable

LABELLED = re.compile(r"[a-z]\D*(\d{1,9})\D*", re.IGNORECASE)  # layer_3, model.layers.3.mlp

_NUMBER = re.compile(r"[-+]?(\d{1,30}([.,]\d{0,30})?|\.\d{1,30})(e[-+]?\d{1,2})?", re.IGNORECASE)
_SPACED = re.compile(r"[1-9]\d{0,2}([\s'\N{RIGHT SINGLE QUOTATION MARK}_]\d{3}){1,9}([.,]\d*)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3}){0,8}((?!\1)[.,]\d*)?")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_OTHER_MARK = {".": ",", ",": "."}
_LONGEST_LABEL = 200


def number(cell: str) -> float | None:
    """A number with no marks between thousands. A comma is a decimal mark."""
    cell = cell.replace("\N{MINUS SIGN}", "-")
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None


def numbered(cell: str) -> int | None:
    """The number of a layer or an expert, written bare or within a name."""
    if (value := number(cell)) is not None and 0 <= value < 1e9 and not value % 1:
        return int(value)
    labelled = LABELLED.fullmatch(cell[:_LONGEST_LABEL])
    return int(labelled[1]) if labelled else None


def may_have_thousands(cell: str) -> bool:
    return bool(_GROUPED.fullmatch(cell) or _SPACED.fullmatch(cell))


class AmbiguousError(ValueError):
    """A cell's mark may be a decimal mark, or may group thousands."""


class Numerals:
    """Reads the numbers of one table, whose clear cells settle what the unclear ones mean."""

    def __init__(self, cells: Iterable[str]) -> None:
        self._decimal_marks = {mark for cell in set(cells) if (mark := _decimal_mark(cell))}

    def read(self, cell: str, *, thousands: str, decimals: str) -> float | None:
        """None if the cell holds no number.

        Where the table does not settle it, a mark in `thousands` is taken to group them, and else
        one in `decimals` to be the decimal mark. Any other raises AmbiguousError.
        """
        if _SPACED.fullmatch(cell):
            return number(re.sub(r"[^\d.,]", "", cell))
        if not (grouped := _GROUPED.fullmatch(cell)):
            return number(cell)
        mark = grouped[1]
        if _AMBIGUOUS.fullmatch(cell) and self._is_decimal(mark, thousands, decimals):
            return number(cell)
        return number(cell.replace(mark, ""))

    def _is_decimal(self, mark: str, thousands: str, decimals: str) -> bool:
        if len(self._decimal_marks) == 1:
            return mark in self._decimal_marks
        if mark in thousands:
            return False
        if mark in decimals and not self._decimal_marks:
            return True
        raise AmbiguousError(mark)


def _decimal_mark(cell: str) -> str | None:
    """The decimal mark that a cell gives away, if any."""
    if cell.isdigit() or _AMBIGUOUS.fullmatch(cell):
        return None
    if grouped := _GROUPED.fullmatch(cell):
        return _OTHER_MARK[grouped[1]]
    if number(cell) is None and not _SPACED.fullmatch(cell):
        return None
    return next((mark for mark in _OTHER_MARK if mark in cell), None)
