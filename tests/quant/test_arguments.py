"""Arguments in forms that are easy to reach for: they work, or the advice does."""

import ml_dtypes
import numpy as np
import pytest

import quant
from tests.quant.support import normal

ONES = np.ones((2, 2), np.int8)


def test_a_packed_word_as_a_python_int_is_never_a_factor():
    with pytest.raises(ValueError, match=r"packed word.*np\.uint64\(0x40003dccc000\)"):
        quant.quant_matmul(ONES, ONES, b_scale=0x40003DCCC000)
    out = quant.quant_matmul(ONES, ONES, b_scale=np.uint64(0x40003DCCC000), dtype=np.float32)
    assert (out == 2 * 1638 / 2**14).all()  # 0.1, cut to ten fraction bits
    assert (quant.quant_matmul(ONES, ONES, b_scale=3) == 6).all()


def test_mx_scales_may_have_their_own_float_type():
    codes = np.ones((1, 64), ml_dtypes.float8_e4m3fn)
    scale = np.array([[[2, 0.5]]], ml_dtypes.float8_e8m0fnu)
    out = quant.quant_matmul(codes, codes.T, a_scale=scale, b_scale=scale)
    assert out.item() == 32 * 4 + 32 / 4
    q = quant.Quantized(codes=codes, scale=scale, format="e4m3", shape=(1, 64), block=32)
    assert q.scale.tolist() == [[[128, 126]]]


def test_packed_codes_are_sent_back_to_their_quantized():
    q = quant.dynamic_quant(normal(0, (2, 4), ml_dtypes.bfloat16), format="int4")
    with pytest.raises(ValueError, match=r"a has dtype uint8.* as a Quantized$"):
        quant.quant_matmul(q.codes, ONES)
    with pytest.raises(ValueError, match=r"brings its own; leave it out$"):
        quant.quant_matmul(q, q, a_scale=1.0, transpose_b=True)


def test_mistyped_options_name_what_is_allowed():
    with pytest.raises(ValueError, match="gamma_dtype is 'bf16', but must be bfloat16, float16"):
        quant.plan_norm(1, 64, gamma_dtype="bf16")
    with pytest.raises(ValueError, match="shape is 3, but must be a tuple of integers"):
        quant.Quantized(codes=np.ones(3, np.int8), scale=np.float32(1), format="int8", shape=3)
    with pytest.raises(ValueError, match="split is 'Auto', but must be \"auto\" or a pair"):
        quant.plan_matmul(256, 256, tile=(128, 128), split="Auto")
