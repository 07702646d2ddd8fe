import numpy as np
import pytest

from quant import dynamic_quant, grouped_matmul, mx_quant, quant_matmul
from tests.quant.support import BF16, assert_same_bits, integer_codes, normal

i32 = np.int32


def slow_sums(left, right, bias):
    """In Python's integers."""
    sums = [
        [sum(a * b for a, b in zip(row, column, strict=True)) for column in right.tolist()]
        for row in left.tolist()
    ]
    return i32(sums).reshape(len(left), len(right)) + bias


@pytest.mark.parametrize("seed", range(16))
def test_both_matmuls_match_the_twin(seed):
    rng = np.random.default_rng(seed)
    counts, channels, depth = rng.integers(0, 4, 3), rng.integers(1, 6), 2 * rng.integers(1, 1200)
    formats = rng.choice(["int8", "int4"], 2).tolist()
    x = dynamic_quant(normal(seed, (counts.sum(), depth)), format=formats[0])
    weights = normal(seed + 99, (3, channels, depth))
    weight = dynamic_quant(weights, format=formats[1])
    bias = rng.integers(-(2**30), 2**30, (3, channels), i32) * i32(seed % 2)
    out = grouped_matmul(x, weight, counts=counts, bias=bias if seed % 2 else None, dtype=i32)
    for group in range(3):
        expected = slow_sums(integer_codes(x), integer_codes(weight)[group], bias[group])
        rows = np.repeat(range(3), counts) == group
        assert_same_bits(out[rows], expected[rows])
        b = dynamic_quant(weights[group], format=formats[1])
        dense = quant_matmul(x, b, bias=bias[group], transpose_b=True, dtype=i32)
        assert_same_bits(dense, expected)


def test_scaling_the_sums_afterwards_gives_the_float_result():
    x, weight = dynamic_quant(normal(0, (5, 300))), dynamic_quant(normal(1, (1, 7, 300)))
    sums = grouped_matmul(x, weight, counts=[5], dtype=i32).astype(np.float32)
    expected = grouped_matmul(x, weight, counts=[5], dtype=np.float32)
    assert_same_bits((sums * weight.scale) * x.scale[:, None], expected)


def test_sums_match_torch():
    torch = pytest.importorskip("torch")
    a, b = np.random.default_rng(0).integers(100, 128, (2, 24, 4096), np.int8)
    expected = torch._int_mm(torch.tensor(a), torch.tensor(b.T.copy())).numpy()
    assert expected.min() > 2**24  # past float32
    assert_same_bits(quant_matmul(a, b.T, dtype=i32), expected)


@pytest.mark.parametrize(("sign", "end"), [(1, 2**31 - 1), (-1, -(2**31))])
def test_a_sum_may_reach_the_end_of_int32_but_not_pass_it(sign, end):
    a, b = np.int8([[sign]]), np.int8([[1]])
    assert quant_matmul(a, b, bias=i32([end - sign]), dtype=i32).item() == end
    with pytest.raises(ValueError, match=f"a sum is {end + sign}, but .*; choose a float dtype"):
        quant_matmul(a, b, bias=i32([end]), dtype=i32)


def test_rows_of_zeros_inf_or_nan_have_zero_codes_and_so_zero_sums():
    x = dynamic_quant(np.array([[0, 0], [np.inf, 1], [np.nan, 1], [1, 1]], BF16))
    out = grouped_matmul(x, dynamic_quant(np.ones((1, 1, 2), BF16)), counts=[4], dtype=i32)
    assert out.tolist() == [[0], [0], [0], [2 * 127 * 127]]


@pytest.mark.parametrize(("m", "k", "n"), [(0, 4, 3), (2, 0, 3), (2, 4, 0)])
def test_empty_operands(m, k, n):
    out = quant_matmul(np.ones((m, k), np.int8), np.ones((k, n), np.int8), dtype=i32)
    assert_same_bits(out, np.zeros((m, n), i32))


@pytest.mark.parametrize("name", ["a_scale", "b_scale"])
def test_a_scale_is_refused(name):
    ones = np.ones((2, 2), np.int8)
    with pytest.raises(ValueError, match=f"{name} is given, but an int32 result is not scaled"):
        quant_matmul(ones, ones, dtype=i32, **{name: 0.5})


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (np.asarray, "needs integer operands, not bfloat16"),
        (mx_quant, "needs integer operands, not e4m3"),
        (dynamic_quant, "bias has dtype bfloat16, but must be int32 for an int32 result"),
    ],
)
def test_floats_are_refused(prepare, message):
    x, bias = np.ones((2, 2), BF16), np.ones(2, BF16)
    with pytest.raises(ValueError, match=message):
        grouped_matmul(prepare(x[:0]), prepare(x[None]), counts=[0], bias=bias[None], dtype=i32)
    if prepare is not np.asarray:
        with pytest.raises(ValueError, match=message):
            quant_matmul(prepare(x), prepare(x), bias=bias, transpose_b=True, dtype=i32)
