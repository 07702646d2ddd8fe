"""Combine's arithmetic: a weighted sum in float32, in order, rounded once."""

from typing import Any

import numpy as np

import ranks
from moecomm._arrays import Array, Floats

_CHUNK_ELEMENTS = 1 << 16  # terms summed at a time, so that they stay in the cache


def sum_rows(
    window: ranks.Window,
    active: Array,
    *,
    weights: Floats | None = None,
    shared: Array | None = None,
    rounding: str = "rint",
    first_row: int = 0,
) -> Array:
    """For each token t, the sum over k of `weights[t, k] * window[first_row + t * terms + k]`.

    Only the rows marked in `active`, [tokens, terms], are read. `shared` is added last.
    """
    tokens, terms = active.shape
    hidden = window.shape[1]
    out = np.empty((tokens, hidden), window.dtype)
    step = max(1, _CHUNK_ELEMENTS // (terms * hidden))
    with np.errstate(all="ignore"):
        for start in range(0, tokens, step):
            chunk = slice(start, start + step)
            rows = _read(window, first_row + start * terms, active[chunk]).astype(np.float32)
            if weights is not None:
                rows *= np.where(active[chunk], weights[chunk], np.float32(0))[..., None]
            total = np.zeros((len(rows), hidden), np.float32)
            for k in range(terms):
                total += rows[:, k]
            if shared is not None:
                total += shared[chunk].astype(np.float32)
            out[chunk] = _rounded(total, window.dtype, rounding)
    return out


def _read(window: ranks.Window, first_row: int, active: Array) -> Array:
    """[tokens, terms, hidden], with zeros for the rows that nobody sent."""
    if active.all():
        rows = window.read(slice(first_row, first_row + active.size))
    else:
        rows = np.zeros((active.size, window.shape[1]), window.dtype)
        sent = np.flatnonzero(active)
        rows[sent] = window.read(first_row + sent)
    return rows.reshape(*active.shape, -1)


def _rounded(total: Floats, dtype: np.dtype[Any], rounding: str) -> Array:
    if rounding == "round":
        # A tie has a clear last bit. Setting it moves the tie away from zero, and no other
        # number across one.
        bits = total.view(np.uint32)
        bits |= np.isfinite(total)
    return total.astype(dtype)
