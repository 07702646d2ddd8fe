"""Rows that came back in letters, made to look like the window that `sum_rows` reads."""

from contextlib import AbstractContextManager, nullcontext

from moecomm._arrays import Array, Ints


class HeldRows:
    """`places`, [tokens, terms], says where each term's row lies, if they are not in that order."""

    def __init__(self, rows: Array, places: Ints | None = None) -> None:
        self._rows = rows
        self._places = None if places is None else places.ravel()

    def read(self, index: Ints | slice) -> Array:
        return self._rows[index if self._places is None else self._places[index]]

    def borrow(self, index: slice) -> AbstractContextManager[Array]:
        return nullcontext(self.read(index))
