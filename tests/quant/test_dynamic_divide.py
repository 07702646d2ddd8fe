import numpy as np

import quant
from tests.quant.support import assert_same_bits, normal

X = normal(0, (512, 32))


def test_symmetric_rows_are_quantised_as_float32_rows_are():
    q, wide = quant.dynamic_quant(X, divide=True), quant.dynamic_quant(X.astype(np.float32))
    assert_same_bits(q.codes, wide.codes)
    assert_same_bits(q.scale, wide.scale)
    assert (q.scale != quant.dynamic_quant(X).scale).any()


def test_asymmetric_rows_equal_the_slow_twin():
    q = quant.dynamic_quant(X, symmetric=False, divide=True)
    for at, row in enumerate(X.astype(np.float32)):
        scale = (max(row) - min(row)) * np.float32(1 / 255)
        offset = np.float32(127) - max(row) / scale
        assert (q.scale[at], q.offset[at]) == (scale, offset)
        assert q.codes[at].tolist() == [round(float(value / scale + offset)) for value in row]
    assert (q.codes != quant.dynamic_quant(X, symmetric=False).codes).any()
