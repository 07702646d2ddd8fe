"""Sums each token's results from the window that they came back to, a few tokens at a time."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

import numpy as np

from moecomm._arrays import Array, Floats, Ints
from moecomm._transport.arithmetic import token_blocks, weighted_sum
from moecomm._transport.wire import Wire

_SUMS_AT_A_TIME = 1 << 17  # elements. Stored replay tokens depend on it, as it sizes the reads.


class Copies(NamedTuple):
    """Terms that are the token itself: where `chosen`, [tokens, terms], is true, its row of `x`."""

    chosen: Array
    x: Array


class Readable(Protocol):
    """What the sum needs of a `ranks.Window`."""

    def read(self, index: Ints) -> Array: ...

    def borrow(self, index: slice) -> AbstractContextManager[Array]: ...


def sum_rows(
    window: Readable,
    wire: Wire,
    active: Array,
    *,
    weights: Floats | None = None,
    copies: Copies | None = None,
    shared: Array | None = None,
    rounding: str = "rint",
    first_row: int = 0,
) -> Array:
    """For each token t, the sum over k of `weights[t, k] * window[first_row + t * terms + k]`.

    Only the rows marked in `active`, [tokens, terms], are read. `shared` is added last.
    """
    (tokens, terms), hidden = active.shape, wire.hidden
    out = np.empty((tokens, hidden), wire.dtype)
    added = active if copies is None else active | copies.chosen
    factors = None if weights is None else np.where(added, weights, np.float32(0))
    for block in token_blocks(tokens, _SUMS_AT_A_TIME // hidden):
        with _rows(window, wire, first_row + block.start * terms, active[block]) as rows:
            rows = rows.reshape(-1, terms, hidden)
            if copies is not None and (chosen := copies.chosen[block]).any():
                rows = np.where(chosen[..., None], copies.x[block, None], rows)
            weighted_sum(
                rows,
                None if factors is None else factors[block],
                out[block],
                shared=None if shared is None else shared[block],
                rounding=rounding,
            )
    return out


def _rows(
    window: Readable, wire: Wire, first_row: int, active: Array
) -> AbstractContextManager[Array]:
    """Rows that nobody sent read as zeros."""
    if active.all() and wire.format.quantizer is None:
        return window.borrow(slice(first_row, first_row + active.size))
    rows, sent = np.zeros((active.size, wire.hidden), wire.dtype), np.flatnonzero(active)
    rows[sent] = wire.unpack(window.read(first_row + sent))
    return nullcontext(rows)
