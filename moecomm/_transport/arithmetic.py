"""Combine's arithmetic: a weighted sum in float32, in order, rounded once."""

from functools import cache

import numpy as np

from moecomm._arrays import Array, Floats
from moecomm._transport.spec import DTYPES

TERMS_AT_A_TIME = 1 << 19  # elements: few enough for the cache, and enough to repay NumPy's calls
_BUFFER_ELEMENTS = 256  # NumPy copies rows shorter than its buffer through it, at twice the cost


def weighted_sum(
    rows: Array,
    weights: Floats | None,
    out: Array,
    *,
    shared: Array | None = None,
    rounding: str = "rint",
) -> None:
    """Sets `out[t]` to the sum over k of `weights[t, k] * rows[t, k]`, plus `shared[t]`.

    `rows` is [tokens, terms, hidden]. Each product and each addition is rounded to float32.
    """
    tokens, terms, hidden = rows.shape
    with np.errstate(all="ignore"):
        for block in token_blocks(tokens, TERMS_AT_A_TIME // (terms * hidden)):
            total = add_up(rows[block], None if weights is None else weights[block])
            if shared is not None:
                total += shared[block].astype(np.float32)
            _round(total, out[block], rounding)


def token_blocks(tokens: int, most: int) -> list[slice]:
    step = 1 << max(most.bit_length() - 1, 0)  # powers of two nest with nothing left over
    return [slice(start, start + step) for start in range(0, tokens, step)]


def add_up(rows: Array, weights: Floats | None) -> Floats:
    """The sums of one block, not yet rounded. Call it in an `np.errstate` that ignores all."""
    terms = rows.astype(np.float32, order="C")
    if weights is not None and _suits_einsum(terms, weights):
        total = _in_one_pass(terms, weights)
        if not _has_nan(total):  # of two NaNs, einsum may keep the one that add drops
            return total
    return _in_two_passes(terms, weights)


def _suits_einsum(terms: Floats, weights: Floats) -> bool:
    # With one column, the terms lie along the innermost axis, where NumPy does not add in order.
    # A user's protocol may bring float64 weights, which einsum refuses.
    return terms.shape[2] > 1 and weights.dtype == np.float32 and _einsum_gives_the_same_bits()


def _in_one_pass(terms: Floats, weights: Floats) -> Floats:
    total = np.empty((len(terms), terms.shape[2]), np.float32)
    np.einsum("tkh,tk->th", terms, weights, out=total)
    return total


def _in_two_passes(terms: Floats, weights: Floats | None) -> Floats:
    """It overwrites `terms`."""
    np.setbufsize(_BUFFER_ELEMENTS)  # until the errstate around `add_up` ends
    if weights is not None:
        terms *= weights[..., None]
    total: Floats
    if terms.shape[2] > 1:
        total = np.add.reduce(terms, axis=1, initial=0)
    else:
        total = np.add.accumulate(terms, axis=1)[:, -1] + np.float32(0)
    return total


@cache
def _einsum_gives_the_same_bits() -> bool:
    """It promises no order, and some builds of NumPy fuse its multiply and add."""
    shape = 2, 9, 127  # enough columns for the vector loops, and for their tails
    terms = np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)
    weights = terms[:, :, -1].copy()
    return np.array_equal(_in_one_pass(terms, weights), _in_two_passes(terms, weights))


def _has_nan(values: Floats) -> bool:
    return bool(np.isnan(values.max()))


def _round(total: Floats, out: Array, rounding: str) -> None:
    if rounding == "round":
        bits = total.view(np.uint32)
        if out.dtype == DTYPES["bfloat16"] and not _has_nan(total):
            # A bfloat16 is the top half of a float32. This is about twice as fast as what follows.
            bits += 0x8000
            bits >>= 16
            out.view(np.uint16)[...] = bits
            return
        # A tie has a clear last bit. Setting it moves the tie away from zero, and no other
        # number across one.
        bits |= np.isfinite(total)
    out[...] = total
