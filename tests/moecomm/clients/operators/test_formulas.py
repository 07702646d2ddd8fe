import numpy as np
import pytest

import quant
from moecomm._clients.npu.formulas import dequantized_sums, int8_by_int4, static_codes
from tests.quant.support import BF16, every_value, normal


def slow_static(value, scale, offset, divide):
    step = (np.float32(value) / scale if divide else np.float32(value) * scale) + offset
    return 0 if np.isnan(step) else round(min(max(float(step), -128), 127))


@pytest.mark.parametrize(("dtype", "divide"), [(BF16, True), (np.float16, False)])
def test_static_codes_equal_the_slow_twin_on_every_value(dtype, divide):
    x, scale, offset = every_value(dtype), np.float32(0.3), np.float32(-1.5)
    codes = static_codes(x, scale, offset, divide=divide)
    assert codes.dtype == np.int8
    with np.errstate(all="ignore"):
        assert codes.tolist() == [slow_static(value, scale, offset, divide) for value in x]


def test_static_scales_broadcast_and_the_input_is_left_alone():
    x, offset = np.float32([[6, 6], [6, 6]]), np.float32([0, 10])
    codes = static_codes(x, np.float32([[2], [3]]), offset, divide=True)
    assert codes.tolist() == [[3, 13], [2, 12]]
    assert static_codes(x, None, offset, divide=True).tolist() == [[6, 16]] * 2
    assert (x == 6).all()


@pytest.mark.parametrize("bias", [np.int32([7, -(2**24), 1]), np.float32([0.1, 2, -3])])
def test_dequantized_sums_equal_the_slow_twin_and_the_matmul_that_scales_at_once(bias):
    x, weight = quant.dynamic_quant(normal(0, (4, 64))), quant.dynamic_quant(normal(1, (1, 3, 64)))
    sums = quant.grouped_matmul(x, weight, counts=[4], dtype=np.int32)
    out = dequantized_sums(sums, weight.scale[0], x.scale, bias)
    early, late = (bias, 0 * bias) if bias.dtype == np.int32 else (0 * bias, bias)
    for m, n in np.ndindex(4, 3):
        total = np.float32(int(sums[m, n]) + int(early[n]))
        assert out[m, n] == total * weight.scale[0, n] * x.scale[m] + np.float32(late[n])
    at_once = quant.grouped_matmul(x, weight, counts=[4], bias=bias[None], dtype=np.float32)
    assert out.tobytes() == at_once.tobytes()


def slow_element(row, column, scales, bias, token_scale):
    size, totals = len(row) // len(scales), []
    for nibbles in ([value // 16 for value in row], [value % 16 - 8 for value in row]):
        total = np.float16(0)
        for group, scale in enumerate(scales):
            exact = sum(nibbles[k] * column[k] for k in range(group * size, (group + 1) * size))
            total += np.float16(np.float32(exact) * scale)
        totals.append(np.float32(total))
    return (totals[0] * np.float32(16) + totals[1] + bias) * token_scale


@pytest.fixture
def operands():
    rng = np.random.default_rng(0)
    a, b = rng.integers(-128, 128, (3, 96), np.int8), rng.integers(-8, 8, (96, 5), np.int8)
    return a, b, rng.uniform(0.1, 1, (4, 5)).astype(np.float16).astype(np.float32)


def test_int8_by_int4_equals_the_slow_twin(operands):
    a, b, scales = operands
    bias, tokens = np.float32([1, -2, 3, 0.1, 0]), np.float32([0.3, 2, -1])
    out = int8_by_int4(
        a, b, words=quant.pack_scale(scales), token_scale=tokens, bias=bias, dtype=np.float32
    )
    for m, n in np.ndindex(3, 5):
        slow = slow_element(a[m].tolist(), b[:, n].tolist(), scales[:, n], bias[n], tokens[m])
        assert out[m, n] == slow


def test_the_usual_bias_restores_the_plain_product(operands):
    a, b, _ = operands  # with scales of 1, every sum is small enough for float16 to hold
    words, bias = quant.pack_scale(np.ones((4, 5), np.float32)), 8 * b.sum(0, np.float32)
    tokens = np.ones(3, np.float32)
    out = int8_by_int4(a, b, words=words, token_scale=tokens, bias=bias, dtype=np.float32)
    assert out.tolist() == (a.astype(int) @ b.astype(int)).tolist()
