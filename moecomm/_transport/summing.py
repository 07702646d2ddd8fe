"""Combine's arithmetic: a weighted sum in float32, in order, rounded once."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

import numpy as np

from moecomm._arrays import Array, Floats, Ints
from moecomm._transport.wire import Wire

# Elements worked on at a time: few enough for the cache, and enough to repay NumPy's calls.
_SUMS_AT_A_TIME = 1 << 17
_TERMS_AT_A_TIME = 1 << 18
_BUFFER_ELEMENTS = 256  # NumPy copies rows shorter than its buffer through it, at twice the cost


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
    factors = None if weights is None else np.where(added, weights, np.float32(0))[..., None]
    with np.errstate(all="ignore"):
        np.setbufsize(_BUFFER_ELEMENTS)  # until the end of this block
        for block in _blocks(tokens, _SUMS_AT_A_TIME // hidden):
            with _rows(window, wire, first_row + block.start * terms, active[block]) as rows:
                rows = rows.reshape(-1, terms, hidden)
                if copies is not None and (chosen := copies.chosen[block]).any():
                    rows = np.where(chosen[..., None], copies.x[block, None], rows)
                total = _add_up(rows, None if factors is None else factors[block])
            if shared is not None:
                total += _widen(np.ascontiguousarray(shared[block]), np.empty_like(total))
            _round(total, out[block], rounding)
    return out


def _blocks(count: int, most: int) -> list[slice]:
    step = 1 << max(most.bit_length() - 1, 0)  # powers of two nest with nothing left over
    return [slice(start, start + step) for start in range(0, count, step)]


def _rows(
    window: Readable, wire: Wire, first_row: int, active: Array
) -> AbstractContextManager[Array]:
    """Rows that nobody sent read as zeros."""
    if active.all() and wire.format.quantizer is None:
        return window.borrow(slice(first_row, first_row + active.size))
    rows, sent = np.zeros((active.size, wire.hidden), wire.dtype), np.flatnonzero(active)
    rows[sent] = wire.unpack(window.read(first_row + sent))
    return nullcontext(rows)


def _add_up(rows: Array, factors: Floats | None) -> Floats:
    """From [tokens, terms, hidden] to [lanes, tokens, hidden / lanes]."""
    tokens, terms, hidden = rows.shape
    blocks = _blocks(tokens, _TERMS_AT_A_TIME // (terms * hidden))
    total, scratch = _lanes(rows[:, 0]), _lanes(rows[blocks[0]])
    for block in blocks:
        narrow = rows[block]
        products = _widen(narrow, scratch[:, : len(narrow)])
        if factors is not None:
            products *= factors[block]
        if products.shape[-1] > 1:
            np.add.reduce(products, axis=2, out=total[:, block], initial=0)
        else:  # along its innermost axis, NumPy would add in pairs and not in order
            total[:, block] = np.add.accumulate(products, axis=2)[:, :, -1] + np.float32(0)
    return total


def _lanes(narrow: Array) -> Floats:
    """A float32 buffer for `narrow`, with its even and odd columns apart where that is faster."""
    *leading, hidden = narrow.shape
    lanes = 2 if narrow.dtype.name == "bfloat16" and hidden % 2 == 0 and np.little_endian else 1
    return np.empty((lanes, *leading, hidden // lanes), np.float32)


def _widen(narrow: Array, lanes: Floats) -> Floats:
    if len(lanes) == 1:
        lanes[0] = narrow
    else:
        # A bfloat16 is the top half of a float32. This is several times as fast as the cast.
        pairs, (even, odd) = narrow.view(np.uint32), lanes.view(np.uint32)
        np.left_shift(pairs, 16, out=even)
        np.bitwise_and(pairs, 0xFFFF0000, out=odd)
    return lanes


def _round(total: Floats, out: Array, rounding: str) -> None:
    bits = total.view(np.uint32)
    if len(total) == 2 and not np.isnan(total.max()):
        if rounding == "rint":
            is_odd = bits >> 16
            is_odd &= 1
            bits += is_odd
        bits += 0x8000 if rounding == "round" else 0x7FFF
        bits[0] >>= 16
        bits[1] &= 0xFFFF0000
        np.bitwise_or(bits[0], bits[1], out=out.view(np.uint32))
        return
    if rounding == "round":
        # A tie has a clear last bit. Setting it moves the tie away from zero, and no other
        # number across one.
        bits |= np.isfinite(total)
    for lane, values in enumerate(total):
        out[:, lane :: len(total)] = values
