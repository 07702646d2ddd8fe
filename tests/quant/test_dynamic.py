import numpy as np
import pytest

from quant import Quantized, dynamic_quant, grouped_matmul, quant_matmul
from tests.quant.support import (
    BF16,
    SIXTEEN_BIT,
    VECTORS,
    assert_same_bits,
    every_value,
    integer_codes,
    load_vectors,
    normal,
    wide_ranging,
)
from tests.quant.twins import MAGNITUDES, slow_codes

f32, inf, nan = np.float32, np.inf, np.nan
INTEGER_MODES = [("int8", True), ("int8", False), ("int4", True), ("int4", False)]
each_integer_mode = pytest.mark.parametrize(("format", "symmetric"), INTEGER_MODES)
each_mode = pytest.mark.parametrize(
    ("format", "symmetric"), [*INTEGER_MODES, ("e4m3", True), ("e5m2", True)]
)


def slow_row(v, top, symmetric, divides):
    """The row's codes before they are rounded, its scale and its offset."""
    if symmetric and divides:
        scale = np.abs(v).max() * (f32(1) / f32(top))
        real, offset = v / scale, f32(0)
    elif symmetric:
        multiplier = f32(top) / np.abs(v).max()
        real, scale, offset = v * multiplier, f32(1) / multiplier, f32(0)
    else:
        step = (v.max() - v.min()) / f32(2 * top + 1)
        scale = step if step > f32(1e-12) else f32(1e-12)
        offset = f32(top) - v.max() / scale
        real = v * (f32(1) / scale) + offset
    return real, scale, offset


def assert_matches_twin(q, x, factors=1):
    top = {"int8": 127, "int4": 7, "e4m3": 448, "e5m2": 57344}[q.format]
    recipe = top, q.offset is None, x.dtype == f32
    with np.errstate(all="ignore"):
        rows = [slow_row(v, *recipe) for v in x.astype(f32) * f32(factors)]
    real, scale, offset = map(np.array, zip(*rows, strict=True))
    if q.format in MAGNITUDES:
        np.testing.assert_array_equal(q.codes.view(np.uint8), slow_codes(real, q.format))
    else:
        codes = [0 if r != r else round(min(max(r, -top - 1), top)) for r in real.ravel().tolist()]
        np.testing.assert_array_equal(integer_codes(q), np.reshape(codes, real.shape))
    assert_same_bits(q.scale, scale)
    if q.offset is not None:
        assert_same_bits(q.offset, offset)


@each_integer_mode
@pytest.mark.parametrize("file", ["dq_bf16.npz", "dq_fp16.npz"])
def test_matches_the_vendor_references(file, format, symmetric):
    data = load_vectors(VECTORS / file)
    ties = [{"int8": "c3", "int4": "c4"}[format]] if symmetric else []
    for case in ("c0", "c1", "c2", *ties):
        q = dynamic_quant(
            data[f"{case}_x"],
            smooth=data.get(f"{case}_smooth"),
            group_index=data.get(f"{case}_group_index"),
            format=format,
            symmetric=symmetric,
        )
        key = f"{case}_{format}_{'sym' if symmetric else 'asym'}"
        assert (np.abs(integer_codes(q) - data[f"{key}_y"]) <= (data[f"{key}_ok"] == 0)).all()
        ulps = 2 if symmetric and case < "c3" else 0
        np.testing.assert_array_max_ulp(q.scale, data[f"{key}_scale"], ulps)
        if not symmetric:
            assert_same_bits(q.offset, data[f"{key}_offset"])


def test_worked_example():
    x = np.array([[1, -2, 0.5, 4]], BF16)
    q = dynamic_quant(x)
    assert q.codes.tolist() == [[32, -64, 16, 127]]
    assert (q.scale.view(np.uint32).tolist(), q.offset) == ([0x3D010204], None)
    q = dynamic_quant(x, symmetric=False)
    assert q.codes.tolist() == [[0, -128, -22, 127]]
    assert (q.scale[0], q.offset[0]) == (f32(6) / f32(255), -43)


def test_int4_puts_the_even_element_in_the_low_nibble():
    q = dynamic_quant(np.array([[1, -2, -7, 4]], BF16), format="int4")
    assert q.codes.tobytes() == bytes([0xE1, 0x49])


@pytest.mark.parametrize(
    ("row", "symmetric", "codes", "scale", "offset"),
    [
        ([0, -0.0], True, [0, 0], 0, None),
        ([-0.0, -0.0], True, [0, 0], 0, None),
        ([2, 2], True, [127, 127], 1 / 63.5, None),
        ([1, -inf], True, [0, 0], inf, None),
        ([1, nan], True, [0, 0], nan, None),
        ([1e-38, -1e-38, 0], True, [127, -128, 0], 0, None),
        ([0, 0], False, [127, 127], 1e-12, 127),
        ([2, 2], False, [0, 0], 1e-12, -2e12),
        ([1, inf], False, [0, 0], inf, nan),
        ([1, -inf], False, [127, 0], inf, 127),
        ([1, nan], False, [0, 0], 1e-12, nan),
    ],
)
def test_edge_rows(row, symmetric, codes, scale, offset):
    q = dynamic_quant(np.array([row], BF16), symmetric=symmetric)
    assert q.codes.tolist() == [codes]
    assert_same_bits(q.scale, f32([scale]))
    if not symmetric:
        assert_same_bits(q.offset, f32([offset]))
    assert np.isfinite(q.dequantize()).any() == np.isfinite(row).all()


@each_mode
@pytest.mark.parametrize("dtype", SIXTEEN_BIT)
def test_every_bit_pattern_matches_the_twin(dtype, format, symmetric):
    values = every_value(dtype)
    x = np.concatenate([values, np.random.default_rng(0).permutation(values)]).reshape(-1, 64)
    assert_matches_twin(dynamic_quant(x, format=format, symmetric=symmetric), x)


@each_mode
def test_groups_that_straddle_row_blocks_match_the_twin(format, symmetric):
    counts = [0, 3, 0, 30, 7, 0]
    x, smooth = normal(1, (40, 4098)), normal(2, (6, 4098), f32)
    q = dynamic_quant(
        x, smooth=smooth, group_index=np.cumsum(counts), format=format, symmetric=symmetric
    )
    assert_matches_twin(q, x, np.repeat(smooth, counts, axis=0))


@each_mode
def test_memory_layout_changes_nothing(format, symmetric):
    x = normal(3, (6, 16))
    x.flags.writeable = False
    for view in (x, np.asfortranarray(x), x[::-2, ::2], x.T):
        assert_matches_twin(dynamic_quant(view, format=format, symmetric=symmetric), view)


@each_mode
@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (0, 4, 8)])
@pytest.mark.parametrize("dtype", [BF16, f32])
def test_empty_input(dtype, shape, format, symmetric):
    q = dynamic_quant(np.zeros(shape, dtype), format=format, symmetric=symmetric)
    assert (q.scale.shape, q.dequantize().shape) == (shape[:-1], shape)


@each_integer_mode
def test_received_bytes_dequantize_to_within_half_a_step(format, symmetric):
    x = normal(4, (2, 5, 256))
    q = dynamic_quant(x, format=format, symmetric=symmetric)
    wire = np.asfortranarray(q.codes.view(np.uint8))
    got = Quantized(codes=wire, scale=q.scale, offset=q.offset, format=format, shape=x.shape)
    values = got.dequantize()
    assert values.dtype == f32
    assert (np.abs(values - x.astype(f32)) <= 0.5001 * q.scale[..., None]).all()


@each_mode
@pytest.mark.parametrize("dtype", [*SIXTEEN_BIT, f32])
@pytest.mark.parametrize("seed", range(4))
def test_rows_of_any_size_match_the_twin(seed, dtype, format, symmetric):
    rng = np.random.default_rng(seed)
    x = wide_ranging(seed, (300, 2 * rng.integers(1, 20)), dtype)
    x.flags.writeable = False
    counts, smooth = rng.multinomial(300, [0.3, 0, 0.7]), normal(seed, (3, x.shape[1]), f32)
    mode = {"format": format, "symmetric": symmetric}
    assert_matches_twin(dynamic_quant(x, **mode), x)
    q = dynamic_quant(x, smooth=smooth, group_index=np.cumsum(counts), **mode)
    assert_matches_twin(q, x, np.repeat(smooth, counts, axis=0))


@pytest.mark.parametrize("format", ["int8", "int4"])
@pytest.mark.parametrize("file", ["dq_bf16.npz", "dq_fp16.npz"])
def test_float32_input_gives_the_bits_of_the_vendor_reference(file, format):
    stored = load_vectors(VECTORS / file)
    data = {k: f32(v) if v.dtype in SIXTEEN_BIT else v for k, v in stored.items()}
    for case in ("c0", "c1", "c2"):
        smoothing = {name: data.get(f"{case}_{name}") for name in ("smooth", "group_index")}
        q = dynamic_quant(data[f"{case}_x"], format=format, **smoothing)
        np.testing.assert_array_equal(integer_codes(q), data[f"{case}_{format}_sym_y"])
        assert_same_bits(q.scale, data[f"{case}_{format}_sym_scale"])


TINY = 2.0**-149


@pytest.mark.parametrize(
    ("row", "codes", "scale"),
    [
        ([-0.0, -0.0], [0, 0], 0),
        ([1, -inf], [0, 0], inf),
        ([1, nan], [0, 0], nan),
        ([180 * TINY, -180 * TINY, 5 * TINY], [127, -128, 5], TINY),
        ([TINY, -TINY, 0], [127, -128, 0], 0),
    ],
)
def test_float32_edge_rows(row, codes, scale):
    q = dynamic_quant(f32([row]))
    assert q.codes.tolist() == [codes]
    assert_same_bits(q.scale, f32([scale]))


@pytest.mark.parametrize(
    ("row", "codes", "scale"),
    [
        ([7, -1, 17 / 64, 19 / 64, -0.0], [448, -64, 16, 20, -0.0], 1 / 64),
        ([0, -0.0], [0, 0], 0),
        ([-1, inf], [-0.0, 0], inf),
        ([1, nan], [0, 0], nan),
        ([1e-38, -1e-38, 0], [448, -448, 0], 0),
    ],
)
def test_fp8_rows(row, codes, scale):
    q = dynamic_quant(np.array([row], BF16), format="e4m3")
    assert_same_bits(q.codes.astype(f32), f32([codes]))
    assert_same_bits(q.scale, f32([scale]))
    with np.errstate(invalid="ignore"):
        assert_same_bits(q.dequantize(), f32([codes]) * f32(scale))


def test_fp8_rows_multiply_by_channel_and_then_by_token():
    x, weights = dynamic_quant(normal(0, (5, 71)), format="e4m3"), normal(1, (3, 71))
    weight = dynamic_quant(weights, format="e4m3")
    sums = (x.codes.astype(float)[:, None] * weight.codes.astype(float)).sum(axis=2)
    expected = (f32(sums) * weight.scale) * x.scale[:, None]
    assert_same_bits(quant_matmul(x, weight, transpose_b=True, dtype=f32), expected)
    weight = dynamic_quant(weights[None], format="e4m3")
    assert_same_bits(grouped_matmul(x, weight, counts=[5], dtype=f32), expected)


X, SMOOTH = np.ones((3, 4), BF16), np.ones((2, 4), BF16)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X.astype(float), {}, "x has dtype float64, but must be bfloat16, float16 or float32"),
        (X.astype(f32), {"smooth": SMOOTH[0]}, "smooth has dtype bfloat16, but must be float32;"),
        (X, {"format": "e4m3", "symmetric": False}, "e4m3 takes no offset; choose int8 or int4"),
        (X[0], {}, "two axes or more"),
        (X, {"format": "int2"}, "'int2', but must be 'int8', 'int4', 'e4m3' or 'e5m2'"),
        (X[:, :3], {"format": "int4"}, "3 elements.*even"),
        (X, {"smooth": SMOOTH}, "several rows need group_index"),
        (X[:0], {"smooth": np.ones(4, np.float16)}, "smooth has dtype float16"),
        (X, {"group_index": [3]}, "pass both"),
        (X, {"smooth": SMOOTH, "group_index": [3]}, r"must be \(1, 4\)"),
        (X, {"smooth": SMOOTH, "group_index": [4, 3]}, r"\[1\] is 3, after 4"),
        (X, {"smooth": SMOOTH, "group_index": [-1, 3]}, r"\[0\] is -1"),
        (X, {"smooth": SMOOTH, "group_index": [1, 2]}, "ends at 2.*3 rows"),
        (X, {"smooth": SMOOTH, "group_index": [1.0, 3.0]}, "one integer per group"),
        (X, {"smooth": SMOOTH, "group_index": [3] * 1025}, "1025 groups"),
    ],
)
def test_bad_arguments(x, options, message):
    with pytest.raises(ValueError, match=message):
        dynamic_quant(x, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "int4"}, r"codes has shape \(3, 4\), but must be \(3, 2\)"),
        ({"codes": X}, "codes has dtype bfloat16"),
        ({"scale": np.ones((3, 1), f32)}, "scale has shape"),
        ({"offset": np.ones(3)}, "offset has dtype float64"),
    ],
)
def test_inconsistent_parts_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        Quantized(**vars(dynamic_quant(X)) | change)
