import numpy as np
import pytest

from quant import Platform, add_rms_norm_mx_quant, plan_norm
from quant._norm_math import rsqrt
from tests.quant.support import BF16, SIXTEEN_BIT, assert_same_bits, every_value, normal
from tests.quant.twins import assert_mx_matches_twin

f32, inf, nan = np.float32, np.inf, np.nan


def pairs(w):
    return w[0] if len(w) == 1 else pairs(w[: len(w) // 2]) + pairs(w[len(w) // 2 :])


def fold(q):
    half = 64
    while 2 * half < len(q):
        half *= 2
    q = np.pad(q, (0, 2 * half - len(q)))
    f = list(q[:half] + q[half:])
    g = [pairs(f[start : start + 64]) for start in range(0, half, 64)]
    return pairs(g if half <= 4096 else [g[j] + g[j + 64] for j in range(64)])


def slow_sum(q, plan):
    if plan.mode == "full-load":
        return fold(q)
    half = plan.fold_tiles
    tiles = np.pad(q, (0, 2 * half * plan.tile_length - len(q))).reshape(2 * half, -1)
    return pairs([fold(tiles[r] + tiles[r + half]) for r in range(half)])


def exact_rstd(squares, width, epsilon):
    v = f32(squares) * (f32(1) / f32(width)) + f32(epsilon)
    return (1 / np.sqrt(v.astype(np.float64))).astype(f32)


def norm(x, **options):
    return add_rms_norm_mx_quant(x, np.zeros_like(x), np.ones(x.shape[-1], x.dtype), **options)


@pytest.mark.parametrize(
    ("width", "kept", "lost"),
    [
        (64, [2, 3], [1, 2]),
        (128, [1, 65], [1, 64]),
        (9000, [64, 4160], [64, 128]),
        (16500, [1, 16385], [1, 8193]),
    ],
)
def test_summation_probes(width, kept, lost):
    x = np.zeros((2, width), BF16)
    x[:, 0], x[0, kept], x[1, lost] = 4096, 1, 1
    # Only with some epsilons does the mean's last bit show in rstd.
    epsilons = np.arange(16) * np.spacing(f32(2**24 / width))
    expected = np.array([exact_rstd([2**24 + 2, 2**24], width, each) for each in epsilons])
    assert (expected[:, 0] != expected[:, 1]).any()
    assert_same_bits(np.array([norm(x, epsilon=each).rstd[:, 0] for each in epsilons]), expected)


@pytest.mark.parametrize(
    ("shape", "dtype", "format", "buffer_bytes", "key"),
    [
        ((5, 1), BF16, "e5m2", 245760, 0),
        ((9, 330), np.float16, "e1m2", 245760, 16),
        ((20, 8300), BF16, "e4m3", 245760, 0),
        ((3, 16384), BF16, "e4m3", 10**6, 0),
        ((9, 1001), np.float16, "e4m3", 8000, 1),
        ((9, 64), BF16, "e4m3", 3900, 1),
        ((3, 40000), BF16, "e2m1", 10**6, 17),
        ((10, 200000), BF16, "e4m3", 245760, 1),
        ((10, 200000), BF16, "e2m1", 245760, 17),
    ],
)
def test_matches_the_twin(shape, dtype, format, buffer_bytes, key):
    x1, x2, gamma, beta = (normal(i, s, dtype) for i, s in enumerate([shape] * 2 + [shape[1]] * 2))
    x2 = np.asfortranarray(x2)
    for array in (x1, x2, gamma, beta):
        array.flags.writeable = False
    options = {"format": format, "platform": Platform(buffer_bytes=buffer_bytes)}
    plan = plan_norm(*shape, has_beta=True, **options)
    assert plan.key == key
    got = add_rms_norm_mx_quant(x1, x2, gamma, beta, **options)

    x = x1.astype(f32) + x2.astype(f32)
    rstd = exact_rstd([[slow_sum(row * row, plan)] for row in x], shape[1], 1e-6)
    assert_same_bits(got.rstd, rstd)
    assert_same_bits(got.x, x.astype(dtype))
    assert_mx_matches_twin(got.y, (x * rstd * gamma.astype(f32) + beta.astype(f32)).astype(dtype))


@pytest.mark.parametrize("dtype", SIXTEEN_BIT)
def test_every_bit_pattern_matches_the_twin(dtype):
    x = every_value(dtype).reshape(-1, 64)
    got = norm(x)
    with np.errstate(all="ignore"):
        wide = x.astype(f32) + 0
        rstd = exact_rstd([[fold(row * row)] for row in wide], 64, 1e-6)
        assert_same_bits(got.rstd, rstd)
        assert_mx_matches_twin(got.y, (wide * rstd).astype(dtype))


def test_rsqrt_is_correctly_rounded_but_for_two_significands():
    wrong = []
    for start in range(0x3F800000, 0x40800000, 1 << 16):  # all of [1, 4)
        bits = np.arange(start, start + (1 << 16), dtype=np.uint32)
        exact = (1 / np.sqrt(bits.view(f32).astype(np.float64))).astype(f32)
        wrong += bits[rsqrt(bits.view(f32)) != exact].tolist()
    assert wrong == [0x4009F038, 0x407FFFFE]


@pytest.mark.parametrize(
    ("first", "epsilon", "rstd", "scales"),
    [
        (0, 1e-6, 1000, [0, 0, 0, 0]),
        (0, 0, inf, [255, 255, 255, 0]),
        (inf, 1e-6, 0, [255, 0, 0, 0]),
        (nan, 1e-6, nan, [255, 255, 255, 0]),
        (1e30, 1e-6, 0, [0, 0, 0, 0]),
    ],
)
def test_edge_rows(first, epsilon, rstd, scales):
    got = norm(np.array([first, *[0] * 69], BF16), epsilon=epsilon)
    assert_same_bits(got.rstd, f32([rstd]))
    assert (got.y.scale.ravel().tolist(), got.y.codes.tobytes()) == (scales, bytes(70))


def test_float16_overflows_to_inf():
    x = np.full(64, 60000, np.float16)
    got = add_rms_norm_mx_quant(x, x, f32([1e5, *[1.5] * 63]))
    assert (got.x.tolist(), got.y.scale.tolist()) == ([inf] * 64, [[255, 119]])


@pytest.mark.parametrize(("dtype", "other"), [(BF16, np.float16), (np.float16, BF16)])
def test_gamma_and_beta_may_have_the_other_16_bit_type(dtype, other):
    x, gamma, beta = normal(0, (3, 70), dtype), normal(1, 70, other), normal(2, 70, other)
    got = add_rms_norm_mx_quant(x, x, gamma, beta)
    textbook = 2 * x.astype(f32) * got.rstd * gamma.astype(f32) + beta.astype(f32)
    assert_mx_matches_twin(got.y, textbook.astype(dtype))


def test_minus_zero_survives_only_without_beta():
    x, gamma = np.array([-0.0, 1], BF16), np.ones(2, BF16)
    assert add_rms_norm_mx_quant(x, x, gamma).y.codes.tobytes()[0] == 0x80
    assert add_rms_norm_mx_quant(x, x, gamma, np.zeros(2, BF16)).y.codes.tobytes()[0] == 0


@pytest.mark.parametrize(("shape", "scales"), [((8, 0), (8, 0, 2)), ((2, 0, 6), (2, 0, 1, 2))])
def test_empty_input(shape, scales):
    got = norm(np.zeros(shape, BF16))
    assert (got.y.codes.shape, got.y.scale.shape, got.x.shape) == (shape, scales, shape)
    assert_same_bits(got.rstd, np.full((*shape[:-1], 1), nan, f32))


def test_leading_axes_are_rows():
    x = normal(0, (2, 1, 3, 1, 1, 2, 70))
    got, flat = norm(x), norm(x.reshape(12, 70))
    assert_same_bits(got.rstd, flat.rstd.reshape(*x.shape[:-1], 1))
    assert_same_bits(got.y.dequantize(), flat.y.dequantize().reshape(x.shape))


X = np.ones((2, 3), BF16)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x1": X[0, 0]}, "x1 has 0 axes, but must have 1 to 7"),
        ({"x2": np.ones((1,) * 8)}, "x2 has 8 axes"),
        ({"x2": np.ones(3)}, r"x2 has shape \(3,\), but must be \(2, 3\)"),
        ({"gamma": X}, r"gamma has shape \(2, 3\), but must be \(3,\)"),
        ({"beta": X}, "beta has shape"),
        ({"x1": X.astype(f32), "format": "int8"}, "x1 has dtype float32"),
        ({"x2": X.astype(np.float16)}, "x2 has dtype float16, but must be bfloat16"),
        ({"gamma": np.ones(3)}, "must be bfloat16, float16 or float32"),
        ({"beta": np.ones(3, f32)}, "beta has dtype float32, but must be bfloat16"),
        ({"format": "int8", "rounding": "up"}, "format is 'int8'"),
        ({"rounding": "floor", "scale_alg": 2}, "rounding is 'floor'"),
        ({"format": "e2m1", "scale_alg": "cublas"}, "scale_alg is 'cublas'"),
        ({"format": "e2m1"}, "3 elements.*even"),
        ({"epsilon": "1e-6"}, "epsilon is '1e-6', but must be a number"),
        ({"epsilon": nan}, "epsilon is nan, but must be 0 or more"),
        ({"epsilon": -1e-6}, "epsilon is -1e-06, but must be 0 or more"),
        ({"epsilon": BF16(-1)}, "must be 0 or more"),
        ({"epsilon": inf}, "epsilon is inf.*finite"),
        ({"epsilon": 1e39}, "finite in float32"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        add_rms_norm_mx_quant(**{"x1": X, "x2": X, "gamma": X[0]} | change)
