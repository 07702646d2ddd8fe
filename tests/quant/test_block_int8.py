from dataclasses import replace

import numpy as np
import pytest

from quant import block_quant, grouped_matmul, quant_matmul
from tests.quant.support import BF16, SIXTEEN_BIT, assert_same_bits, normal, wide_ranging
from tests.quant.twins import every_pattern_in_blocks, slow_block_int8

f32, inf, nan = np.float32, np.inf, np.nan


@np.errstate(all="ignore")
def assert_matches_twin(x, block=8):
    q = block_quant(x, format="int8", block=block)
    codes, scale = slow_block_int8(x, block)
    np.testing.assert_array_equal(q.codes, codes, strict=True)
    assert_same_bits(q.scale, scale)
    assert_same_bits(q.dequantize(), f32(codes) * f32(scale)[:, np.arange(x.shape[1]) // block])


@pytest.mark.parametrize(
    ("values", "codes", "scale"),
    [
        ([127, 2.5, -3.5], [127, 2, -4], 1),
        # 127 * 100 / 102 is 124.51, which float16 makes a tie.
        ([102, 100], [127, 124], 206 / 256),
        ([0, -0.0], [0, 0], 0),
        ([1, -inf], [0, 0], inf),
        ([1, nan], [0, 0], nan),
        ([2.0**-133, 0], [127, 0], 0),
    ],
)
def test_worked_examples(values, codes, scale):
    q = block_quant(np.array(values, BF16), format="int8", block=8)
    assert q.codes.tolist() == codes
    assert_same_bits(q.scale, np.array([scale], BF16))


@pytest.mark.parametrize("dtype", SIXTEEN_BIT)
def test_every_bit_pattern_matches_the_twin(dtype):
    assert_matches_twin(every_pattern_in_blocks(dtype, 8))


@pytest.mark.parametrize("dtype", SIXTEEN_BIT)
@pytest.mark.parametrize("block", [1, 3, 8, 128])
def test_any_size_block_length_and_layout(block, dtype):
    x = wide_ranging(block, (60, 101), dtype)
    x.flags.writeable = False
    for view in (x, x[::-2, ::2], x.T):
        assert_matches_twin(view, block)


@pytest.mark.parametrize("shape", [(40, 4099), (1, 140_001)])
def test_ragged_rows_across_tiles_match_the_twin(shape):
    assert_matches_twin(normal(1, shape), block=100)


def test_scales_of_the_wrong_shape_or_type_are_refused():
    q = block_quant(normal(0, (2, 20)), format="int8", block=8)
    with pytest.raises(ValueError, match=r"must be \(2, 3\): one per 8 elements"):
        replace(q, scale=q.scale[:, :2])
    with pytest.raises(ValueError, match="unless its scales are bfloat16 or float16"):
        replace(q, scale=f32(q.scale))


def test_no_matmul_takes_it():
    x, weight = (block_quant(normal(0, s), format="int8", block=8) for s in [(2, 16), (1, 2, 16)])
    with pytest.raises(ValueError, match=r"a is int8 in blocks of 8, but .*; use dynamic_quant"):
        quant_matmul(x, x, transpose_b=True)
    with pytest.raises(ValueError, match="x is int8 in blocks of 8"):
        grouped_matmul(x, weight, counts=[2], dtype=np.int32)
