"""Combine's sum against a loop over its terms, on every kind of value."""

import ml_dtypes
import numpy as np
import pytest

from moecomm._transport import arithmetic
from moecomm._transport.parts import Parts
from tests.moecomm.exchange import plain

DTYPES = ml_dtypes.bfloat16, np.float16
# Masks on random bits: any value, none that is infinite or NaN, and mostly zeros and subnormals.
BIT_MASKS = 0xFFFF, 0xBFFF, 0x8003


def random_rows(rng, shape, dtype, mask):
    return (rng.integers(0, 1 << 16, shape, np.uint16) & mask).view(dtype)


def added_in_turn(weights, rows):
    total = np.zeros(rows.shape[1], np.float32)
    with np.errstate(all="ignore"):
        for weight, row in zip(weights, rows, strict=True):
            total = total + weight * row.astype(np.float32)
    return total


def assert_is_rounded(found, total, rounding):
    values = [plain.rounded(v, found.dtype, rounding) if np.isfinite(v) else v for v in total]
    with np.errstate(all="ignore"):
        expected = np.array(values).astype(found.dtype)
    is_nan = np.isnan(total)
    assert np.isnan(found[is_nan].astype(np.float32)).all()
    assert found[~is_nan].tobytes() == expected[~is_nan].tobytes()


@pytest.mark.parametrize("rounding", ["round", "rint"])
@pytest.mark.parametrize("hidden", [1, 2, 67])
@pytest.mark.parametrize("mask", BIT_MASKS, ids=hex)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_sum_has_the_bits_of_a_loop(dtype, mask, hidden, rounding):
    rng = np.random.default_rng(hidden)
    rows = random_rows(rng, (4, 10, hidden), dtype, mask)
    weights = rng.standard_normal((4, 10), np.float32)
    weights[0], weights[1], weights[:, -1] = -0.0, 0.5, 1  # the last term is `shared`
    out = np.empty((4, hidden), dtype)
    arithmetic.weighted_sum(
        rows[:, :-1], weights[:, :-1], out, shared=rows[:, -1], rounding=rounding
    )
    for token, found in enumerate(out):
        assert_is_rounded(found, added_in_turn(weights[token], rows[token]), rounding)


def fused(terms, weights):
    total = np.zeros_like(terms[:, 0])
    for k in range(terms.shape[1]):
        total = (total + terms[:, k].astype(float) * weights[:, k, None]).astype(np.float32)
    return total


def backwards(terms, weights):
    return np.array([added_in_turn(w[::-1], t[::-1]) for w, t in zip(weights, terms, strict=True)])


def forwards(terms, weights):
    return np.array([added_in_turn(w, t) for w, t in zip(weights, terms, strict=True)])


@pytest.mark.parametrize(
    ("einsum", "is_used"), [(fused, False), (backwards, False), (forwards, True)]
)
def test_einsum_is_used_only_if_it_rounds_and_adds_as_a_loop(monkeypatch, einsum, is_used):
    monkeypatch.setattr(arithmetic, "_in_one_pass", einsum)
    with np.errstate():
        assert arithmetic._einsum_gives_the_same_bits.__wrapped__() == is_used


@pytest.mark.parametrize("dtype", DTYPES)
def test_parts_of_every_length_are_summed_in_several_blocks(dtype):
    rng = np.random.default_rng(0)
    hidden, lengths = arithmetic.TERMS_AT_A_TIME // 8, np.array([4, 3, 1, 3, 0, 4, 3, 4])
    y = random_rows(rng, (lengths.sum(), 32), dtype, 0xBFFF)
    is_here = rng.permuted(np.arange(4) < lengths[:, None], axis=1)
    rows = np.full(is_here.shape, -1)
    rows[is_here] = rng.permutation(len(y))
    weights = np.where(is_here, rng.standard_normal(rows.shape), np.nan).astype(np.float32)
    sums = Parts(*np.zeros((3, len(rows)), int), rows, weights).sum(np.tile(y, hidden // 32))
    for found, here, chosen, factors in zip(sums, is_here, rows, weights, strict=True):
        assert_is_rounded(found[-32:], added_in_turn(factors[here], y[chosen[here]]), "rint")


def test_a_protocol_may_sum_with_float64_weights():
    rows, out = np.arange(8, dtype=np.float16).reshape(1, 2, 4), np.empty((1, 4), np.float16)
    arithmetic.weighted_sum(rows, np.array([[2.0, 0.5]]), out)
    assert out.tolist() == [[2, 4.5, 7, 9.5]]
