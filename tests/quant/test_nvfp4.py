from dataclasses import replace
from math import fsum

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file

from quant import grouped_matmul, mx_quant, nvfp4_quant, quant_matmul
from tests.moecomm.command import SHARED_DATA
from tests.quant.support import BF16, SIXTEEN_BIT, assert_same_bits, normal, wide_ranging
from tests.quant.test_quantized import slow_values
from tests.quant.twins import MAGNITUDES, element_codes, every_pattern_in_blocks, slow_nvfp4

f32, inf, nan = np.float32, np.inf, np.nan
RECORDING = SHARED_DATA / "granite-layer10.safetensors"


def scale_of_each_element(q):
    steps = f32(MAGNITUDES["e4m3"])[q.scale.view(np.uint8)]
    return steps[..., np.arange(q.shape[-1]) // 16]


@np.errstate(all="ignore")
def assert_matches_twin(x):
    q = nvfp4_quant(x)
    codes, scale, row_scale = slow_nvfp4(x)
    np.testing.assert_array_equal(element_codes(q), codes, strict=True)
    np.testing.assert_array_equal(q.scale.view(np.uint8), scale, strict=True)
    assert_same_bits(q.row_scale, row_scale)
    factors = row_scale[:, None] * scale_of_each_element(q)
    assert_same_bits(q.dequantize(), f32(slow_values(q)) * factors)


def test_worked_example():
    x = np.zeros(34, BF16)
    x[:2], x[16:20] = [2688, -448], [12, 5, -0.25, 7]
    q = nvfp4_quant(x)
    assert (q.scale.dtype, q.block, q.row_scale.tolist()) == (ml_dtypes.float8_e4m3fn, 16, 1)
    assert q.scale.astype(f32).tolist() == [448, 2, 2**-6]
    assert q.codes.tobytes().hex() == "a7" + "00" * 7 + "4768" + "00" * 7
    assert_same_bits(q.dequantize()[16:20], f32([12, 4, -0.0, 8]))


@pytest.mark.parametrize(
    ("value", "row_scale", "back"), [(0, 0, 0), (inf, inf, nan), (-inf, inf, nan), (nan, nan, nan)]
)
def test_a_row_of_zeros_or_with_inf_or_nan_touches_no_other(value, row_scale, back):
    x = np.zeros((2, 32), BF16)
    x[0, 3], x[1] = value, 2688
    q = nvfp4_quant(x)
    assert_same_bits(q.row_scale, f32([row_scale, 1]))
    assert not q.codes[0].any() and (q.scale[0].astype(f32) == 2**-6).all()
    assert_same_bits(q.dequantize(), f32([[back] * 32, [2688] * 32]))


@pytest.mark.parametrize("dtype", SIXTEEN_BIT)
def test_every_bit_pattern_matches_the_twin(dtype):
    blocks = every_pattern_in_blocks(dtype, 16)
    assert_matches_twin(np.resize(blocks, (-(-len(blocks) // 3), 48)))


@pytest.mark.parametrize("dtype", SIXTEEN_BIT)
@pytest.mark.parametrize("seed", range(6))
def test_rows_of_any_size_and_layout_match_the_twin(seed, dtype):
    x = wide_ranging(seed, (200, 4 * np.random.default_rng(seed).integers(1, 30)), dtype)
    x.flags.writeable = False
    for view in (x, x[::-2, ::2], x.T):
        assert_matches_twin(view)


@pytest.mark.parametrize("shape", [(40, 4098), (2, 140_002)])
def test_ragged_rows_across_tiles_match_the_twin(shape):
    assert_matches_twin(normal(1, shape))


def test_leading_axes_are_rows():
    x = normal(2, (3, 5, 40))[:, :4]
    q, flat = nvfp4_quant(x), nvfp4_quant(x.reshape(12, 40))
    assert (q.scale.shape, q.row_scale.shape) == ((3, 4, 3), (3, 4))
    assert_same_bits(q.dequantize().reshape(12, 40), flat.dequantize())


@pytest.mark.parametrize(("shape", "scales"), [((0, 18), (0, 2)), ((8, 0), (8, 0))])
def test_empty_input(shape, scales):
    q = nvfp4_quant(np.zeros(shape, BF16))
    assert (q.scale.shape, q.dequantize().shape) == (scales, shape)
    assert_same_bits(q.row_scale, np.zeros(shape[0], f32))


def real_activations():
    if not RECORDING.exists():
        pytest.skip(f"{RECORDING.name} is not part of the project, and is absent")
    return load_file(RECORDING)["hidden_states"]


def seeded_rows(dtype):
    """Without the rows in which torchao casts a NaN: zeros, inf, NaN and the very smallest."""
    x = wide_ranging(0, (2000, 256), dtype)
    largest = np.abs(f32(x)).max(axis=1)
    return x[np.isfinite(largest) & (largest > 1e-33)]


@pytest.mark.parametrize(
    "make",
    [real_activations, lambda: seeded_rows(BF16), lambda: seeded_rows(np.float16)],
    ids=["granite", "bfloat16", "float16"],
)
def test_equals_torchao(make):
    torch = pytest.importorskip("torch")
    torchao = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
    x = make()
    q = nvfp4_quant(x)
    values = q.dequantize()
    assert len(x) >= 256
    for at, row in enumerate(torch.tensor(f32(x))):
        outer = torchao.per_tensor_amax_to_scale(row.abs().max())
        theirs = torchao.NVFP4Tensor.to_nvfp4(row[None], per_tensor_scale=outer)
        assert q.row_scale[at] == outer.item()
        assert q.scale[at].tobytes() == theirs.scale.view(torch.uint8).numpy().tobytes()
        assert q.codes[at].tobytes() == theirs.qdata.view(torch.uint8).numpy().tobytes()
        assert values[at].tobytes() == theirs.dequantize(torch.float32).numpy().tobytes()


def test_received_bytes_are_wrapped_without_a_copy():
    q = nvfp4_quant(normal(3, (4, 40)))
    parts = {"codes": q.codes, "scale": q.scale.view(np.uint8), "row_scale": q.row_scale}
    got = replace(q, shape=(2, 40), **{name: part[::2] for name, part in parts.items()})
    assert all(np.shares_memory(getattr(got, name), part) for name, part in parts.items())
    assert_same_bits(got.dequantize(), q.dequantize()[::2])


@pytest.mark.parametrize("depth", [0, 2, 16, 70, 2086])
def test_both_matmuls_match_exact_sums(depth):
    counts, bias = [2, 0, 3], normal(0, (3, 4), f32)
    x, weights = nvfp4_quant(normal(1, (5, depth)) ** 3), normal(2, (3, 4, depth)) ** 3
    weight = nvfp4_quant(weights)
    left, right = (slow_values(q) * scale_of_each_element(q) for q in (x, weight))
    out = grouped_matmul(x, weight, counts=counts, bias=bias, dtype=f32)
    for row, group in enumerate(np.repeat(range(3), counts)):
        sums = f32([fsum(left[row] * channel) for channel in right[group]])
        expected = (sums * weight.row_scale[group]) * x.row_scale[row] + bias[group]
        assert_same_bits(out[row], expected)
        b = nvfp4_quant(weights[group])
        dense = quant_matmul(x, b, bias=bias[group], transpose_b=True, dtype=f32)
        assert_same_bits(dense[row], expected)


def test_a_matmul_does_not_mix_it_with_mx():
    x = normal(0, (2, 32))
    with pytest.raises(ValueError, match="a is e2m1 with NVFP4 scales and b is e2m1 with MX"):
        quant_matmul(nvfp4_quant(x), mx_quant(x, format="e2m1"), transpose_b=True)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.ones(4, f32), {}, "x has dtype float32, but must be bfloat16 or float16"),
        (np.ones((), BF16), {}, "needs at least one axis"),
        (np.ones(17, BF16), {}, "17 elements.*even number; pad it"),
        (np.ones(4, BF16), {"format": "e1m2"}, "format is 'e1m2', but must be 'e2m1'"),
    ],
)
def test_bad_arguments(x, options, message):
    with pytest.raises(ValueError, match=message):
        nvfp4_quant(x, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"row_scale": None}, "row_scale is None; NVFP4 needs both"),
        ({"row_scale": None, "scale": np.ones((2, 3), np.uint8)}, "NVFP4's need a row_scale"),
        ({"row_scale": np.ones(2)}, "row_scale has dtype float64"),
        ({"row_scale": np.ones((2, 1), f32)}, r"must be \(2,\): one per row"),
        ({"block": None}, "block is None, but must be 16 with a row_scale"),
        ({"format": "e1m2"}, "format is 'e1m2', but must be 'e2m1' with a row_scale"),
        ({"offset": np.ones(2, f32)}, "offset is given"),
        ({"scale": np.ones((2, 3), f32)}, "scale has dtype float32"),
        ({"scale": np.ones((2, 2), np.uint8)}, r"must be \(2, 3\): one per 16"),
    ],
)
def test_inconsistent_parts_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        replace(nvfp4_quant(normal(2, (2, 40))), **change)
