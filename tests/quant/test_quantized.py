from dataclasses import replace

import numpy as np
import pytest

from quant import Quantized, block_quant, mx_quant
from tests.quant.support import assert_same_bits, normal
from tests.quant.twins import MAGNITUDES, SIGN_BIT, element_codes


def slow_values(q):
    steps, sign_bit = MAGNITUDES[q.format], SIGN_BIT[q.format]
    codes = element_codes(q)
    return np.float64(steps)[codes % sign_bit] * np.where(codes >= sign_bit, -1, 1)


@pytest.mark.parametrize("format", MAGNITUDES)
def test_every_mx_code_under_every_scale(format):
    indices = np.arange(len(MAGNITUDES[format]), dtype=np.uint8)
    row = np.resize(np.concatenate([indices, indices + SIGN_BIT[format]]), 258)
    packed = row if SIGN_BIT[format] == 128 else row[0::2] + 16 * row[1::2]
    scale = (np.arange(256)[:, None] + np.arange(10)).astype(np.uint8)
    q = Quantized(
        codes=np.broadcast_to(packed, (256, len(packed))),
        scale=scale.reshape(256, 5, 2),
        format=format,
        shape=(256, 258),
        block=32,
    )
    factors = np.where(scale == 255, np.nan, 2.0 ** (scale - 127.0))[:, np.arange(258) // 32]
    with np.errstate(over="ignore"):
        assert_same_bits(q.dequantize(), (slow_values(q) * factors).astype(np.float32))


@pytest.mark.parametrize("shape", [(5,), (2, 3, 301), (70, 4096)])
def test_block_fp8_is_code_times_scale(shape):
    q = block_quant(normal(0, shape), format="e5m2")
    expected = slow_values(q) * q.scale[..., np.arange(shape[-1]) // 128]
    assert_same_bits(q.dequantize(), expected.astype(np.float32))


@pytest.mark.parametrize("quantize", [mx_quant, block_quant])
def test_rows_can_be_taken_as_bytes(quantize):
    q = quantize(normal(1, (4, 200)))
    part = replace(q, codes=q.codes.view(np.uint8)[::2], scale=q.scale[::2], shape=(2, 200))
    assert_same_bits(part.dequantize(), q.dequantize()[::2])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"block": None}, "pass block=32"),
        ({"block": 64}, "block is 64, but must be 32"),
        ({"scale": np.ones((2, 3), np.uint8)}, r"must be \(2, 2, 2\)"),
        ({"scale": np.ones((2, 4), np.float32)}, r"must be \(2, 3\)"),
        ({"offset": np.ones(2, np.float32)}, "offset is given"),
        ({"format": "e5m2"}, "codes has dtype float8_e4m3fn"),
        ({"format": "int8", "codes": np.ones((2, 70), np.int8)}, "int8 is scaled by row"),
    ],
)
def test_inconsistent_parts_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        replace(mx_quant(normal(2, (2, 70))), **change)
