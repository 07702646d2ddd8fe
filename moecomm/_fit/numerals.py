"""Numbers as spreadsheets write them, where 1,234 and 1.234 each have two meanings."""

import re
from collections.abc import Iterable

from moecomm._workload.table_rows import number

_OTHER_MARK = {".": ",", ",": "."}
_SPACED = re.compile(r"[1-9]\d{0,2}([\s'\N{RIGHT SINGLE QUOTATION MARK}_]\d{3})+([.,]\d*)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_LONGEST = 64
# The decimal mark that a file with this separator has, unless its numbers show another.
_USUAL_MARK = {";": ","}


class AmbiguousError(ValueError):
    """A cell's mark may be a decimal mark, or may group thousands."""


class Numerals:
    """Reads the numbers of one table, whose clear cells settle what the unclear ones mean."""

    def __init__(self, cells: Iterable[str], separator: str) -> None:
        self.shown = {mark for cell in set(cells) if (mark := _decimal_mark(cell))}
        self.separator = separator

    def read(self, cell: str, *, whole: bool) -> float | None:
        """None if the cell holds no number."""
        if len(cell) > _LONGEST:
            return None
        if _SPACED.fullmatch(cell):
            return number(re.sub(r"[^\d.,]", "", cell))
        grouped = _GROUPED.fullmatch(cell)
        if grouped and (not _AMBIGUOUS.fullmatch(cell) or self._groups(cell, grouped[1], whole)):
            return number(cell.replace(grouped[1], ""))
        return number(cell)

    def _groups(self, cell: str, mark: str, whole: bool) -> bool:
        if len(self.shown) == 1:
            return mark not in self.shown
        if whole and not cell.endswith("000"):
            return True
        if not self.shown and mark == _USUAL_MARK.get(self.separator, "."):
            return False
        raise AmbiguousError(cell)


def _decimal_mark(cell: str) -> str | None:
    """The decimal mark that a cell gives away, if any."""
    if len(cell) > _LONGEST or _AMBIGUOUS.fullmatch(cell):
        return None
    if grouped := _GROUPED.fullmatch(cell):
        return _OTHER_MARK[grouped[1]]
    if number(cell) is None and not _SPACED.fullmatch(cell):
        return None
    return next((mark for mark in _OTHER_MARK if mark in cell), None)
