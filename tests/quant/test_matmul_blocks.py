"""`grouped_matmul` on block-FP8 and MX operands, against exact sums."""

import math

import ml_dtypes
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from quant import Quantized, dynamic_quant, grouped_matmul
from tests.quant.support import assert_same_bits, normal
from tests.quant.twins import MAGNITUDES

f32 = np.float32
COUNTS = [0, 3, 0, 1, 2]
GROUP_OF_ROW = np.repeat(range(5), COUNTS)
FP8 = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
FP4 = {name: MAGNITUDES[name] for name in ("e2m1", "e1m2")}


def operand(seed, shape, format, block="mx"):
    """A random operand, and the exact values that it stands for."""
    rng, (*leading, depth) = np.random.default_rng(seed), shape
    if format in FP8:
        codes = (rng.standard_normal(shape) * 64).astype(FP8[format])
        values = codes.astype(float)
    else:
        nibbles = rng.integers(0, 16, shape, np.uint8)
        codes = nibbles[..., ::2] + 16 * nibbles[..., 1::2]
        values = np.where(nibbles > 7, -1, 1) * np.array(FP4[format])[nibbles % 8]
    k = np.arange(depth)
    if block == "mx":
        block, scale = 32, rng.integers(120, 128, (*leading, math.ceil(depth / 64), 2), np.uint8)
        values *= 2.0 ** (scale[..., k // 64, k // 32 % 2] - 127.0)
    else:
        scale = rng.uniform(0.001, 0.1, (*leading, math.ceil(depth / block))).astype(f32)
        values *= scale[..., k // block]
    return Quantized(codes=codes, scale=scale, format=format, shape=shape, block=block), values


def row_of(q, row):
    codes, scale, shape = q.codes[row, None], q.scale[row, None], (1, q.shape[1])
    return Quantized(codes=codes, scale=scale, format=q.format, shape=shape, block=q.block)


KINDS = [(name, "mx") for name in FP8 | FP4] + [("e4m3", 128), ("e5m2", 128), ("e4m3", 7)]


@pytest.mark.parametrize(
    ("left", "right", "block"),
    [(name, name, block) for name, block in KINDS] + [("e4m3", "e2m1", "mx")],
)
@pytest.mark.parametrize("depth", [0, 2, 96, 1090])
def test_products_match_exact_sums(left, right, block, depth):
    x, x_values = operand(0, (6, depth), left, block)
    weight, weight_values = operand(1, (5, 9, depth), right, block)
    bias = normal(2, (5, 9))
    products = x_values[:, None] * weight_values[GROUP_OF_ROW]
    expected = f32([[math.fsum(terms) for terms in row] for row in products])
    expected += bias[GROUP_OF_ROW].astype(f32)
    assert_same_bits(grouped_matmul(x, weight, counts=COUNTS, bias=bias, dtype=f32), expected)


@pytest.mark.parametrize(("format", "block"), KINDS)
def test_a_row_depends_on_neither_its_neighbours_nor_threads(format, block):
    x, x_values = operand(3, (1030, 160), format, block)
    weight, weight_values = operand(4, (1, 260, 160), format, block)
    whole = grouped_matmul(x, weight, counts=[1030], dtype=f32)
    np.testing.assert_allclose(whole, x_values @ weight_values[0].T, rtol=2**-23)
    with threadpool_limits(1):
        for row in (0, 1023, 1024, 1029):
            alone = grouped_matmul(row_of(x, row), weight, counts=[1], dtype=f32)
            assert_same_bits(alone[0], whole[row])


def test_a_nan_scale_spoils_its_row_or_column_unless_it_is_padding():
    (x, _), (weight, _) = operand(5, (3, 70), "e2m1"), operand(6, (1, 3, 70), "e2m1")
    x.scale[0, 1, 0] = weight.scale[0, 2, 0, 1] = x.scale[1, 1, 1] = 255
    spoiled = np.isnan(grouped_matmul(x, weight, counts=[3], dtype=f32))
    assert spoiled.tolist() == [[1, 1, 1], [0, 0, 1], [0, 0, 1]]


def test_extreme_scales_cancel_without_overflow():
    def mx(shape, byte):
        codes, scale = np.full(shape, 448, FP8["e4m3"]), np.full((*shape, 2), byte, np.uint8)
        return Quantized(codes=codes, scale=scale, format="e4m3", shape=shape, block=32)

    assert grouped_matmul(mx((1, 1), 254), mx((1, 1, 1), 0), counts=[1]).tolist() == [[448 * 448]]


@pytest.mark.parametrize(
    ("weight", "options", "message"),
    [
        (operand(0, (1, 2, 64), "e4m3", 32)[0], {}, "MX scales and weight is e4m3 in blocks of 32"),
        (dynamic_quant(normal(0, (1, 2, 64))), {}, "weight is int8 without blocks"),
        (operand(0, (1, 2, 64), "e4m3")[0], {"bias": np.int32([[1, 1]])}, "bias has dtype int32"),
    ],
)
def test_bad_arguments(weight, options, message):
    with pytest.raises(ValueError, match=message):
        grouped_matmul(operand(0, (3, 64), "e4m3")[0], weight, counts=[3], **options)
