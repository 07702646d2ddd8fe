import numpy as np
import pytest

from quant import mx_quant
from tests.marks import first_quick
from tests.quant.support import BF16, SIXTEEN_BIT, every_value, normal
from tests.quant.twins import (
    MX_RULES,
    assert_mx_matches_twin,
    element_codes,
    every_pattern_in_blocks,
)

each_rule = pytest.mark.parametrize(("format", "scale_alg", "rounding"), MX_RULES)


@pytest.mark.parametrize(
    ("format", "scale_alg", "rounding", "scale", "first", "last"),
    [
        ("e4m3", "ocp", "rint", [121, 117], "7e ea 58 cd 72", "7a da"),
        ("e4m3", "cublas", "rint", [122, 117], "77 e2 50 c5 6a", "7a da"),
        ("e5m2", "ocp", "rint", [114, 110], "7b f1 68 e2 75", "79 e9"),
        ("e5m2", "cublas", "rint", [115, 110], "78 ed 64 de 71", "79 e9"),
        ("e2m1", "ocp", "rint", [127, 123], "a7 80 04", "96"),
        ("e2m1", "ocp", "round", [127, 123], "b7 81 05", "96"),
        ("e2m1", "ocp", "floor", [127, 123], "b7 90 04", "96"),
        ("e1m2", "ocp", "rint", [129, 125], "97 80 02", "85"),
        ("e1m2", "ocp", "round", [129, 125], "97 80 03", "85"),
        ("e1m2", "ocp", "floor", [129, 125], "a7 90 02", "94"),
    ],
)
def test_worked_example(format, scale_alg, rounding, scale, first, last):
    x = np.array([7.5, -1.25, 0.25, -0.1, 2.5, *[0] * 27, 0.3, -0.02], BF16)
    q = mx_quant(x, format=format, scale_alg=scale_alg, rounding=rounding)
    assert (q.scale.tolist(), q.block) == ([scale], 32)
    assert q.codes.tobytes().startswith(bytes.fromhex(first))
    assert q.codes.tobytes().endswith(bytes.fromhex(last))


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        ("rint", [0, 1, 2, 4, -1, -0.0]),
        ("round", [0.5, 1, 3, 6, -1.5, -0.0]),
        ("floor", [0, 0.5, 2, 4, -1.5, -0.5]),
    ],
)
def test_fp4_roundings(rounding, expected):
    x = np.array([0.25, 0.75, 2.5, 5, -1.25, -0.1], BF16)
    values = mx_quant(x, format="e2m1", rounding=rounding).dequantize()
    assert values.tobytes() == np.float32(expected).tobytes()


@pytest.mark.parametrize(
    ("block", "options", "scale", "codes"),
    [
        ([0, -0.0], {}, 0, [0, 0x80]),
        ([-1, np.inf], {}, 255, [0, 0]),
        ([-1, np.nan], {"format": "e2m1"}, 255, [0, 0]),
        ([2.0**-127, -(2.0**-127)], {}, 0, [0, 0x80]),
        ([2.0**-127, -(2.0**-127)], {"scale_alg": "cublas"}, 0, [0x38, 0xB8]),
        ([2.0**-126, 2.0**-127], {}, 0, [0x40, 0x38]),
        ([2.0**127, -(2.0**126)], {"format": "e1m2"}, 254, [4, 10]),
        ([2.0**102, -(2.0**-34)], {"format": "e2m1", "rounding": "floor"}, 227, [6, 8]),
        ([2.0**102, -(2.0**-33)], {"format": "e2m1", "rounding": "floor"}, 227, [6, 9]),
    ],
)
def test_edge_blocks(block, options, scale, codes):
    q = mx_quant(np.array(block, BF16), **options)
    assert (q.scale.tolist(), element_codes(q).tolist()) == ([[scale, 0]], codes)


@each_rule
@pytest.mark.parametrize("dtype", SIXTEEN_BIT)
def test_every_bit_pattern_matches_the_twin(dtype, format, scale_alg, rounding):
    x = every_pattern_in_blocks(dtype, 32).reshape(-1, 64)
    q = mx_quant(x, format=format, scale_alg=scale_alg, rounding=rounding)
    assert_mx_matches_twin(q, x, scale_alg, rounding)


@pytest.mark.parametrize("share", [-1, 1], ids=["by table", "by rounding"])
@pytest.mark.parametrize(("format", "scale_alg", "rounding"), MX_RULES[:4])
@pytest.mark.parametrize("dtype", SIXTEEN_BIT)
def test_both_routes_to_fp8_match_the_twin(dtype, format, scale_alg, rounding, share, monkeypatch):
    monkeypatch.setattr("quant._mx._MOST_SUBNORMAL", share)
    x = every_pattern_in_blocks(dtype, 32).reshape(-1, 64)
    q = mx_quant(x, format=format, scale_alg=scale_alg, rounding=rounding)
    assert_mx_matches_twin(q, x, scale_alg, rounding)


@pytest.mark.parametrize(
    ("format", "scale_alg", "rounding"), first_quick(MX_RULES[:5] + MX_RULES[7:8], 2)
)
@pytest.mark.parametrize("dtype", SIXTEEN_BIT)
def test_every_block_maximum_matches_the_twin(dtype, format, scale_alg, rounding):
    x = np.zeros((1 << 15, 34), dtype)
    x[:, 31], x[:, 32] = every_value(dtype).reshape(2, -1)
    q = mx_quant(x, format=format, scale_alg=scale_alg, rounding=rounding)
    assert_mx_matches_twin(q, x, scale_alg, rounding)


@pytest.mark.parametrize("format", ["e4m3", "e2m1"])
@pytest.mark.parametrize("shape", [(3, 2), (2, 66), (70, 4098), (2, 300_010)])
def test_ragged_rows_across_tiles_match_the_twin(shape, format):
    x = normal(0, shape)
    assert_mx_matches_twin(mx_quant(x, format=format), x)


@each_rule
@pytest.mark.parametrize("dtype", SIXTEEN_BIT)
def test_memory_layout_changes_nothing(dtype, format, scale_alg, rounding):
    x = normal(1, (64, 128), dtype)
    x.flags.writeable = False
    for view in (x, np.asfortranarray(x), x[::-2, ::2], x.T, np.broadcast_to(x[0, 0], (2, 64))):
        q = mx_quant(view, format=format, scale_alg=scale_alg, rounding=rounding)
        assert_mx_matches_twin(q, view, scale_alg, rounding)


@pytest.mark.parametrize("format", ["e4m3", "e2m1"])
@pytest.mark.parametrize(("shape", "scales"), [((0, 66), (0, 2, 2)), ((8, 0), (8, 0, 2))])
def test_empty_input(shape, scales, format):
    q = mx_quant(np.zeros(shape, BF16), format=format)
    assert (q.scale.shape, q.dequantize().shape) == (scales, shape)


X = np.ones((2, 4), BF16)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X.astype(np.float32), {}, "float32, but must be bfloat16 or float16"),
        (X[0, 0], {}, "at least one axis"),
        (X, {"format": "int8"}, "'int8', but must be 'e4m3', 'e5m2', 'e2m1' or 'e1m2'"),
        (X, {"rounding": "floor"}, "'floor', but must be 'rint' for e4m3"),
        (X, {"format": "e2m1", "rounding": "up"}, "'rint', 'round' or 'floor'"),
        (X, {"scale_alg": 1}, "scale_alg is 1, but must be 'ocp' or 'cublas'"),
        (X, {"format": "e2m1", "scale_alg": "cublas"}, "'cublas', but must be 'ocp' for e2m1"),
        (X[:, :3], {"format": "e1m2"}, "3 elements.*even"),
    ],
)
def test_bad_arguments(x, options, message):
    with pytest.raises(ValueError, match=message):
        mx_quant(x, **options)
