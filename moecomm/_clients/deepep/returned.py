"""The rows that come back to a token's rank, and their sum."""

from moecomm._arrays import Array, Floats, Ints
from moecomm._clients.calls.held_rows import HeldRows
from moecomm._transport.summing import sum_rows
from moecomm._transport.wire import wire_of

NO_ROW = -1


def add_up(rows: Array, places: Ints, weights: Floats | None = None) -> Array:
    """Each token's sum of the rows that `places`, [tokens, terms], names. Ties go to even."""
    wire = wire_of("none", rows.shape[1], rows.dtype)
    return sum_rows(
        HeldRows(rows, places), wire, places != NO_ROW, weights=weights, rounding="rint"
    )
