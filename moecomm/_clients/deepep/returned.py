"""The rows that come back to a token's rank, and their sum."""

from contextlib import AbstractContextManager, nullcontext

from moecomm._arrays import Array, Floats, Ints
from moecomm._transport.summing import sum_rows
from moecomm._transport.wire import wire_of

NO_ROW = -1


class _Placed:
    """Lets `sum_rows` read rows from where they lie."""

    def __init__(self, rows: Array, places: Ints) -> None:
        self._rows = rows
        self._places = places.ravel()

    def read(self, index: Ints) -> Array:
        return self._rows[self._places[index]]

    def borrow(self, index: slice) -> AbstractContextManager[Array]:
        return nullcontext(self._rows[self._places[index]])


def add_up(rows: Array, places: Ints, weights: Floats | None = None) -> Array:
    """Each token's sum of the rows that `places`, [tokens, terms], names. Ties go to even."""
    wire = wire_of("none", rows.shape[1], rows.dtype)
    return sum_rows(_Placed(rows, places), wire, places != NO_ROW, weights=weights, rounding="rint")
