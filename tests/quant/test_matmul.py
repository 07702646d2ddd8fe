import math

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from quant import Quantized, dynamic_quant, grouped_matmul
from tests.quant.support import BF16, SIXTEEN_BIT, assert_same_bits, integer_codes, normal

f32 = np.float32
COUNTS = [0, 3, 0, 1, 5, 0]
GROUP_OF_ROW = np.repeat(range(6), COUNTS)
each_kind = pytest.mark.parametrize("prepare", [np.asarray, dynamic_quant])


def int8(codes, scale):
    codes = np.array(codes, np.int8)
    return Quantized(codes=codes, scale=f32(scale), format="int8", shape=codes.shape)


@pytest.mark.parametrize(
    ("bias", "expected"),
    [
        (None, [[11], [-28]]),
        (np.int32([[1], [2]]), [[12], [-20]]),
        (f32([[1], [2]]), [[12], [-26]]),
    ],
)
def test_worked_example(bias, expected):
    x, weight = int8([[1, 2], [3, -2]], [0.5, 1]), int8([[[3, 4]], [[1, 5]]], [[2], [4]])
    assert grouped_matmul(x, weight, counts=[1, 1], bias=bias).tolist() == expected


@pytest.mark.parametrize("formats", [("int8", "int8"), ("int4", "int4"), ("int8", "int4")])
@pytest.mark.parametrize("bias_dtype", [np.int32, BF16, f32])
@pytest.mark.parametrize("dtype", [BF16, f32])
def test_integer_products_match_the_twin(formats, bias_dtype, dtype):
    x = dynamic_quant(normal(0, (9, 2050)), format=formats[0])
    weight = dynamic_quant(normal(1, (6, 130, 2050)), format=formats[1])
    bias = (normal(2, (6, 130), f32) * 99).astype(bias_dtype)
    out = grouped_matmul(x, weight, counts=COUNTS, bias=bias, dtype=dtype)
    left, right = integer_codes(x), integer_codes(weight)
    for row, group in enumerate(GROUP_OF_ROW):
        early, late = (bias[group], 0) if bias_dtype is np.int32 else (0, bias[group].astype(f32))
        total = (right[group] @ left[row] + early).astype(f32)
        expected = (total * weight.scale[group]) * x.scale[row] + late
        assert_same_bits(out[row], expected.astype(dtype))


def test_integer_sums_are_exact_past_the_precision_of_float32():
    codes = np.random.default_rng(3).integers(-128, -120, 20001)
    bias = np.int32([[5 - codes @ codes]])
    out = grouped_matmul(int8([codes], [1]), int8([[codes]], [[1]]), counts=[1], bias=bias)
    assert out.tolist() == [[5]]


@pytest.mark.parametrize("dtype", SIXTEEN_BIT)
def test_float_products_match_exact_sums(dtype):
    x, weight = normal(4, (9, 300), dtype), normal(5, (6, 7, 300), dtype)
    bias = normal(6, (6, 7), dtype)
    products = x.astype(float)[:, None] * weight.astype(float)[GROUP_OF_ROW]
    expected = np.apply_along_axis(math.fsum, 2, products).astype(f32)
    expected += bias[GROUP_OF_ROW].astype(f32)
    out = grouped_matmul(np.asfortranarray(x), weight, counts=COUNTS, bias=bias, dtype=f32)
    assert_same_bits(out, expected)


@each_kind
def test_a_row_depends_on_neither_its_neighbours_nor_threads(prepare):
    x, weight = normal(7, (520, 4096)), prepare(normal(8, (1, 70, 4096)))
    x[1] = -0.0
    whole = grouped_matmul(prepare(x), weight, counts=[520], dtype=f32)
    with threadpool_limits(1):
        for row in (0, 1, 511, 512, 519):
            alone = grouped_matmul(prepare(x[row, None]), weight, counts=[1], dtype=f32)
            assert_same_bits(alone[0], whole[row])


@each_kind
@pytest.mark.parametrize(("counts", "depth"), [([], 4), ([0, 0], 4), ([2], 0)])
def test_empty_operands(prepare, counts, depth):
    x, weight = np.ones((sum(counts), depth), BF16), np.ones((len(counts), 3, depth), BF16)
    out = grouped_matmul(prepare(x), prepare(weight), counts=counts)
    assert_same_bits(out, np.zeros((sum(counts), 3), BF16))


@each_kind
def test_overflow_and_nan_stay_in_their_rows(prepare):
    x, weight = np.array([[6e4, 6e4], [np.nan, 1], [1, 1]], BF16), np.ones((1, 1, 2), BF16)
    out = grouped_matmul(prepare(x), prepare(weight), counts=[3], dtype=np.float16)
    assert_same_bits(out, np.float16([[np.inf], [np.nan], [2]]))


X, W = np.ones((3, 4), BF16), np.ones((2, 5, 4), BF16)


@pytest.mark.parametrize(
    ("x", "weight", "options", "message"),
    [
        (X, dynamic_quant(W), {}, "x is not quantised"),
        (dynamic_quant(X, symmetric=False), dynamic_quant(W), {}, "must be symmetric"),
        (X.astype(f32), W, {}, "x has dtype float32"),
        (X, W[0], {}, r"must be \[G, N, K\]"),
        (X, W.swapaxes(1, 2), {}, "last axes must agree"),
        (X, W, {"counts": [3]}, "one per group"),
        (X, W, {"counts": [1, 3]}, "sum to 4, but x has 3 rows"),
        (X, W, {"counts": [4, -1]}, r"counts\[1\] is -1"),
        (X, W, {"bias": np.ones((2, 5), np.int32)}, "bias has dtype int32"),
        (X, W, {"bias": np.ones(5, f32)}, r"must be \(2, 5\)"),
        (X, W, {"dtype": np.int8}, "dtype is int8"),
    ],
)
def test_bad_arguments(x, weight, options, message):
    with pytest.raises(ValueError, match=message):
        grouped_matmul(x, weight, **{"counts": [1, 2]} | options)
