import numpy as np
import pytest

import quant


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


def test_equals_the_slow_twin(operands):
    a, b, scales = operands
    bias, tokens = np.float32([1, -2, 3, 0.1, 0]), np.float32([0.3, 2, -1])
    out = quant.a8w4_matmul(
        a, b, b_scale=quant.pack_scale(scales), a_scale=tokens, bias=bias, dtype=np.float32
    )
    for m, n in np.ndindex(3, 5):
        slow = slow_element(a[m].tolist(), b[:, n].tolist(), scales[:, n], bias[n], tokens[m])
        assert out[m, n] == slow


def test_the_usual_bias_restores_the_plain_product(operands):
    a, b, _ = operands  # with scales of 1, every sum is small enough for float16 to hold
    words, bias = quant.pack_scale(np.ones((4, 5), np.float32)), 8 * b.sum(0, np.float32)
    out = quant.a8w4_matmul(a, b, b_scale=words, bias=bias, dtype=np.float32)
    assert out.tolist() == (a.astype(int) @ b.astype(int)).tolist()


def test_refusals(operands):
    a, b, scales = operands
    words = quant.pack_scale(scales)
    for left, right, scale, message in [
        (a, b, scales, "pass the words of pack_scale"),
        (a, b[:-1], words, r"must be \[M, K\], \[K, N\]"),
        (a, b, words[0], "where G divides K = 96"),
        (a[:, 1:], b[1:], words, "where G divides K = 95"),
        (a, b + 1, words, "holds -7 to 8"),
    ]:
        with pytest.raises(ValueError, match=message):
            quant.a8w4_matmul(left, right, b_scale=scale)
