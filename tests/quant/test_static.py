import numpy as np
import pytest

import quant
from tests.quant.support import BF16, every_value


def slow_static(value, scale, offset, divide, highest):
    with np.errstate(all="ignore"):
        step = (np.float32(value) / scale if divide else np.float32(value) * scale) + offset
    return 0 if np.isnan(step) else round(min(max(float(step), -highest - 1), highest))


@pytest.mark.parametrize(("dtype", "divide"), [(BF16, True), (np.float16, False)])
def test_int8_equals_the_slow_twin_on_every_value(dtype, divide):
    x, scale, offset = every_value(dtype).ravel(), np.float32(0.3), np.float32(-1.5)
    codes = quant.static_quant(x, scale=scale, offset=offset, divide=divide)
    assert codes.dtype == np.int8
    assert codes.tolist() == [slow_static(value, scale, offset, divide, 127) for value in x]


def test_int4_is_clamped_and_packed_low_nibble_first():
    x = np.float32([[1, -2, 100, -100], [2.5, 3.5, np.nan, 0]])
    assert quant.static_quant(x, format="int4").tolist() == [[0xE1, 0x87], [0x42, 0x00]]


def test_scales_broadcast_and_the_input_is_left_alone():
    x = np.float32([[6, 6], [6, 6]])
    codes = quant.static_quant(x, scale=np.float32([[2], [3]]), offset=np.float32([0, 10]))
    assert codes.tolist() == [[3, 13], [2, 12]]
    assert (x == 6).all()


@pytest.mark.parametrize(
    ("x", "keywords", "message"),
    [
        (np.ones(3), {}, "x has dtype float64"),
        (np.float32(1), {}, "needs one axis"),
        (np.ones(3, BF16), {"format": "int4"}, "needs an even number"),
        (np.ones(3, BF16), {"format": "e4m3"}, "must be 'int8' or 'int4'"),
        (np.ones(3, BF16), {"scale": np.ones(2, BF16)}, r"must broadcast to x's \(3,\)"),
    ],
)
def test_refusals(x, keywords, message):
    with pytest.raises(ValueError, match=message):
        quant.static_quant(x, **keywords)
