import ml_dtypes
import numpy as np
import pytest

from quant import block_quant
from tests.quant.support import (
    BF16,
    SIXTEEN_BIT,
    assert_same_bits,
    every_value,
    normal,
    wide_ranging,
)
from tests.quant.twins import every_pattern_in_blocks, slow_block_fp8

f32 = np.float32


def assert_matches_twin(x, format="e4m3", block=128, round_scale=False):
    q = block_quant(x, format=format, block=block, round_scale=round_scale)
    codes, scale = slow_block_fp8(x, format, block, round_scale)
    np.testing.assert_array_equal(q.codes.view(np.uint8), codes, strict=True)
    assert_same_bits(q.scale, scale)


def test_worked_example():
    q = block_quant(np.array([7, -1, 17 / 64, 19 / 64, -0.0], BF16), block=4)
    assert q.codes.dtype == ml_dtypes.float8_e4m3fn
    assert_same_bits(q.codes.astype(f32), f32([448, -64, 16, 20, -0.0]))
    assert_same_bits(q.scale, f32([7, 1e-4]) / f32(448))


def test_a_rounded_scale_is_the_least_power_of_two_that_saturates_nothing():
    q = block_quant(np.array([448, 1, 450, 1, 0, -0.0], BF16), block=2, round_scale=True)
    assert_same_bits(q.scale, f32([1, 2, 2**-22]))
    assert_same_bits(q.codes.astype(f32), f32([448, 1, 224, 0.5, 0, -0.0]))


@pytest.mark.parametrize("format", ["e4m3", "e5m2"])
@pytest.mark.parametrize("dtype", SIXTEEN_BIT)
def test_rounded_scales_match_the_twin(dtype, format):
    assert_matches_twin(every_value(dtype).reshape(-1, 64), format, 1, round_scale=True)
    assert_matches_twin(every_pattern_in_blocks(dtype, 16), format, 16, round_scale=True)
    for seed, block in enumerate([3, 32, 128]):
        assert_matches_twin(wide_ranging(seed, (100, 200), dtype), format, block, round_scale=True)


@pytest.mark.parametrize("round_scale", [False, True])
@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_inf_or_nan_spoils_only_its_own_block(bad, round_scale):
    q = block_quant(np.array([1, bad, 7, -1], BF16), block=2, round_scale=round_scale)
    assert_same_bits(q.scale, f32([bad, 1 / 64]))
    assert_same_bits(q.dequantize(), f32([np.nan, np.nan, 7, -1]))


@pytest.mark.parametrize("format", ["e4m3", "e5m2"])
@pytest.mark.parametrize("dtype", SIXTEEN_BIT)
def test_every_bit_pattern_matches_the_twin(dtype, format):
    assert_matches_twin(every_pattern_in_blocks(dtype, 16), format, 16)


@pytest.mark.parametrize("block", [1, 2, 3, 12, 32, 128, 1000])
def test_any_block_length_and_layout(block):
    x = normal(0, (6, 301))
    x.flags.writeable = False
    for view in (x, x[::-2, ::2], x.T):
        assert_matches_twin(view, block=block)


@pytest.mark.parametrize("shape", [(40, 4099), (1, 140_001)])
def test_ragged_rows_across_tiles_match_the_twin(shape):
    assert_matches_twin(normal(1, shape), block=100)


@pytest.mark.parametrize(("shape", "scales"), [((0, 130), (0, 2)), ((8, 0), (8, 0))])
@pytest.mark.parametrize("options", [{}, {"round_scale": True}, {"format": "int8"}])
def test_empty_input(options, shape, scales):
    q = block_quant(np.zeros(shape, BF16), **options)
    assert (q.scale.shape, q.dequantize().shape) == (scales, shape)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "e2m1"}, "'e2m1', but must be 'int8', 'e4m3' or 'e5m2'"),
        ({"format": "int8", "round_scale": True}, "int8 has no rounded scales; leave it out"),
        ({"block": 0}, "block is 0, but must be an integer, 1 or more"),
        ({"block": 32.0}, "block is 32.0"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        block_quant(np.ones(4, BF16), **options)
