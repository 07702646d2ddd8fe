import itertools

import ml_dtypes
import numpy as np
import pytest

from quant import Platform, dynamic_quant, grouped_matmul, pack_scale, plan_matmul, quant_matmul
from tests.quant.support import BF16, assert_same_bits, normal
from tests.quant.test_matmul_blocks import operand

f32 = np.float32
E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
M, K, N = 5, 70, 6
RNG = np.random.default_rng(0)
A, B = RNG.integers(-128, 128, (M, K), np.int8), RNG.integers(-128, 128, (K, N), np.int8)
TOKEN, CHANNEL = f32(RNG.uniform(0.01, 0.1, M)), f32(RNG.uniform(0.001, 0.01, N))
INT_BIAS, BIAS = RNG.integers(-9999, 9999, N, np.int32), normal(1, N, f32)
for shared in (A, B, TOKEN, CHANNEL, INT_BIAS, BIAS):
    shared.flags.writeable = False
TENTH, CUT_TENTH = f32(0.1), f32(0.0999755859375)


def cut(scale):
    fraction, exponent = np.frexp(scale)
    return f32(np.ldexp(np.trunc(fraction * 2048) / 2048, exponent))


@pytest.mark.parametrize(
    ("scale", "options", "word"),
    [
        (0.1, {}, 0x00004000_3DCCC000),
        (0.1, {"offset": -3}, 0x00007FA0_3DCCC000),
        (-1.0, {"offset": 999}, 0x00005FE0_BF800000),
        (1.0, {"offset": -999}, 0x00006000_3F800000),
        (1.0, {"offset": 2.5}, 0x00004040_3F800000),
        (1 + 3 / 2048, {}, 0x00004000_3F802000),
        (1 + 3 / 2048, {"truncate": False}, 0x00004000_3F804000),
        (1 + 1 / 2048, {"truncate": False}, 0x00004000_3F800000),
        (2.0**-127, {}, 0x00004000_00400000),
        (2.0**-127, {"truncate": False}, 0x00004000_00000000),
    ],
)
def test_packed_words(scale, options, word):
    assert pack_scale(scale, **options).tolist() == word


def test_rounded_words_keep_the_precision_of_float16():
    scale = f32(np.random.default_rng(2).uniform(0.001, 1000, 9999))
    kept = pack_scale(scale, truncate=False).astype(np.uint32).view(f32)
    assert_same_bits(kept, scale.astype(np.float16).astype(f32))


# Options, then the result from the exact product.
EITHER = {
    "unscaled": ({}, f32),
    "tensor": ({"b_scale": 0.1}, lambda p: f32(p) * CUT_TENTH),
    "bf16 tensor": ({"b_scale": BF16(0.1)}, lambda p: f32(p) * f32(BF16(0.1))),
    "double": ({"a_scale": 0.3, "b_scale": 0.1}, lambda p: f32(p) * cut(f32(0.3) * TENTH)),
    "one word": ({"b_scale": pack_scale(0.1)}, lambda p: f32(p) * CUT_TENTH),
    "words": ({"b_scale": pack_scale(CHANNEL)}, lambda p: f32(p) * cut(CHANNEL)),
    "channel": ({"b_scale": CHANNEL}, lambda p: f32(p) * CHANNEL),
    "token": ({"a_scale": TOKEN, "b_scale": 0.1}, lambda p: f32(p) * TENTH * TOKEN[:, None]),
    "token, bias": (
        {"a_scale": TOKEN, "b_scale": CHANNEL, "bias": BIAS},
        lambda p: f32(p) * CHANNEL * TOKEN[:, None] + BIAS,
    ),
}
INTEGER = {
    "int bias": ({"b_scale": 0.1, "bias": INT_BIAS}, lambda p: f32(p + INT_BIAS) * CUT_TENTH),
    "token, int bias": (
        {"a_scale": TOKEN, "b_scale": CHANNEL, "bias": INT_BIAS},
        lambda p: f32(p + INT_BIAS) * CHANNEL * TOKEN[:, None],
    ),
    "float32 bias": ({"b_scale": 0.1, "bias": BIAS}, lambda p: f32(p) * TENTH + BIAS),
    "float16 bias": (
        {"b_scale": 0.1, "bias": np.float16(BIAS)},
        lambda p: f32(p) * CUT_TENTH + np.float16(BIAS),
    ),
}
FP8 = {"early bias": ({"b_scale": 0.1, "bias": BIAS}, lambda p: f32(p + BIAS) * CUT_TENTH)}


@pytest.mark.parametrize("dtype", [f32, BF16, np.float16])
@pytest.mark.parametrize(
    ("types", "options", "formula"),
    [
        pytest.param(types, *case, id=f"{np.dtype(types[1])}, {name}")
        for types, cases in [((np.int8, np.int8), INTEGER), ((E4M3, E5M2), FP8)]
        for name, case in (EITHER | cases).items()
    ],
)
def test_scales_and_bias(types, options, formula, dtype):
    a, b = f32(A).astype(types[0]), f32(B).astype(types[1])
    # These FP8 values are all whole numbers.
    with np.errstate(over="ignore"):
        expected = formula(f32(a).astype(np.int64) @ f32(b).astype(np.int64)).astype(dtype)
    assert_same_bits(quant_matmul(a, b, dtype=dtype, **options), expected)
    stored = {"a": a.T.copy(), "b": b.T.copy(), "transpose_a": True, "transpose_b": True}
    assert_same_bits(quant_matmul(**stored, dtype=dtype, **options), expected)


def test_an_int8_result_is_rounded_clamped_offset_and_clamped_again():
    a, b = np.int8([[1], [3], [5], [-127], [127]]), np.int8([[1, 8, 8, 1]])
    words = pack_scale(f32([0.5, 0.5, 0.5, np.nan]), offset=[0, -200, 200, 7])
    assert quant_matmul(a, b, b_scale=words, dtype=np.int8).T.tolist() == [
        [0, 2, 2, -64, 64],
        [-128, -128, -128, -128, 55],
        [127, 127, 127, -56, 127],
        [7, 7, 7, 7, 7],
    ]
    out = quant_matmul(a, b[:, :1], b_scale=2.0, bias=np.int32([1]), dtype=np.int8)
    assert out.T.tolist() == [[4, 8, 12, -128, 127]]


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_mx_scales_in_each_layout(transpose_a, transpose_b):
    def stored(q, k_first):
        if k_first:
            return q.codes.T.copy(), q.scale.transpose(1, 0, 2).copy()
        return q.codes, q.scale

    (left, x), (right, w) = operand(0, (M, 133), "e4m3"), operand(1, (N, 133), "e5m2")
    (a, a_scale), (b, b_scale) = stored(left, transpose_a), stored(right, not transpose_b)
    layout = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    out = quant_matmul(a, b, a_scale=a_scale, b_scale=b_scale, bias=BIAS, dtype=f32, **layout)
    assert_same_bits(out, f32((x[:, None] * w).sum(axis=2)) + BIAS)


@pytest.mark.parametrize(
    "make",
    [
        lambda seed, shape: dynamic_quant(normal(seed, shape), format="int4"),
        lambda seed, shape: operand(seed, shape, "e2m1")[0],
        lambda seed, shape: operand(seed, shape, "e4m3", 16)[0],
    ],
)
def test_quantized_operands_give_what_one_group_does(make):
    x = make(0, (M, K))
    out = quant_matmul(x, make(1, (N, K)), bias=BIAS, transpose_b=True)
    assert_same_bits(out, grouped_matmul(x, make(1, (1, N, K)), counts=[M], bias=BIAS[None]))


@pytest.mark.parametrize("kind", ["int8", "mx"])
def test_tile_by_tile_equals_the_whole(kind):
    if kind == "mx":
        left, right = operand(0, (42, 1100), "e4m3")[0], operand(1, (19, 1100), "e4m3")[0]
    else:
        left, right = dynamic_quant(normal(0, (42, 1100))), dynamic_quant(normal(1, (19, 1100)))
    bias = normal(2, 19)

    def product(rows, columns):
        options = {"a_scale": left.scale[rows], "b_scale": right.scale[columns], "dtype": f32}
        a, b = left.codes[rows], right.codes[columns]
        return quant_matmul(a, b, bias=bias[columns], transpose_b=True, **options)

    slicing = {"ranks": 2, "head_slices": 2, "tail_slices": 1, "tail_rows": 3}
    plan = plan_matmul(21, 19, tile=(4, 8), platform=Platform(cores=5), split=(2, 2), **slicing)
    assert plan.slices[-1].split == (2, 2)
    out = np.full(plan.shape, np.nan, f32)
    for tile in plan.tiles:
        out[tile.rows, tile.columns] = product(tile.rows, tile.columns)
    assert_same_bits(out, product(slice(None), slice(None)))


def test_int8_products_match_torch():
    torch = pytest.importorskip("torch")
    left, right = torch.tensor(A), torch.tensor(B)
    assert_same_bits(quant_matmul(A, B, dtype=f32), torch._int_mm(left, right).float().numpy())


def test_float8_products_match_torch():
    torch = pytest.importorskip("torch", minversion="2.13")  # 2.6 has no _scaled_mm for the CPU
    left, right = (torch.tensor(each).to(torch.float8_e4m3fn) for each in (A, B))
    # Powers of two, which the cut leaves alone: torch has no cut.
    scales = torch.tensor(0.25), torch.tensor(0.5)
    expected = torch._scaled_mm(left, right, *scales, out_dtype=torch.float32).numpy()
    a, b = f32(A).astype(E4M3), f32(B).astype(E4M3)
    assert_same_bits(quant_matmul(a, b, a_scale=0.25, b_scale=0.5, dtype=f32), expected)


@pytest.mark.parametrize("type", [np.int8, E4M3])
@pytest.mark.parametrize(("m", "k", "n"), [(0, 4, 3), (2, 0, 3), (2, 4, 0)])
def test_empty_operands(type, m, k, n):
    a, b = np.ones((m, k), type), np.ones((k, n), type)
    assert_same_bits(quant_matmul(a, b, b_scale=pack_scale(CHANNEL[:n])), np.zeros((m, n), BF16))


def test_inf_and_nan_stay_in_their_rows():
    a = np.array([[np.inf, 1], [np.nan, 1], [57344, 0], [1, 1]], E5M2)
    out = quant_matmul(a, np.array([[2, 0], [1, 1]], E5M2), dtype=np.float16)
    assert_same_bits(out, np.float16([[np.inf, np.nan], [np.nan, np.nan], [np.inf, 0], [3, 1]]))


F8 = {"a": f32(A).astype(E4M3), "b": f32(B).astype(E4M3)}
MX = {"a_scale": np.zeros((M, 2, 2), np.uint8), "b_scale": np.zeros((2, N, 2), np.uint8)}
QUANTIZED = dynamic_quant(normal(0, (N, K)))
HALVES = {"a": f32(A).astype(BF16), "b": np.float16(B)}


@pytest.mark.parametrize("dtype", [f32, BF16])
def test_sixteen_bit_operands_give_the_exact_sum_and_a_late_bias(dtype):
    expected = (f32(np.int64(A) @ np.int64(B)) + BIAS).astype(dtype)
    assert_same_bits(quant_matmul(**HALVES, bias=BIAS, dtype=dtype), expected)
    swapped = {name: matrix.T.copy() for name, matrix in HALVES.items()}
    out = quant_matmul(**swapped, bias=BIAS, transpose_a=True, transpose_b=True, dtype=dtype)
    assert_same_bits(out, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"a_scale": TOKEN, "b_scale": CHANNEL, "bias": BIAS},
        {"b_scale": pack_scale(CHANNEL, offset=np.arange(N)), "bias": INT_BIAS, "dtype": np.int8},
        F8 | {name: RNG.integers(120, 130, zeros.shape, np.uint8) for name, zeros in MX.items()},
        HALVES | {"bias": BIAS},
    ],
    ids=["per token", "packed", "MX", "16-bit"],
)
def test_rows_and_columns_give_that_part_of_the_result(options):
    options = {"a": A, "b": B} | options
    whole = quant_matmul(**options)
    parts = slice(None), slice(1, 4), slice(3, 99), slice(0), slice(None, None, -2)
    for rows, columns in itertools.product(parts, parts):
        assert_same_bits(quant_matmul(**options, rows=rows, columns=columns), whole[rows, columns])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"a": f32(A)}, "a has dtype float32"),
        ({"a": A[None]}, "must have two axes"),
        ({"b": B.T}, "a has K = 70 and b has K = 6"),
        ({"b": F8["b"]}, "a is int8 .* b is e4m3 .* both must be integer or both float"),
        ({"b": QUANTIZED}, "pass transpose_b=True"),
        ({"a": QUANTIZED, "a_scale": 1.0}, "a brings its own"),
        ({"a_scale": CHANNEL}, r"must be \(5,\): one per token"),
        ({"b_scale": f32([1])}, "one per output channel, unless it is a scalar"),
        ({"b_scale": np.ones(N)}, "b_scale has dtype float64"),
        ({"a_scale": pack_scale(1.0)}, "a_scale has dtype uint64"),
        ({"a_scale": 1.0, "b_scale": CHANNEL}, "b_scale must be a float scalar"),
        (MX, "MX needs FP8"),
        (F8 | {"a_scale": MX["a_scale"]}, "with MX scales and b is e4m3 without blocks"),
        (F8 | MX | {"b_scale": np.zeros((4, N), np.uint8)}, r"must be \(2, 6, 2\)"),
        (F8 | {"bias": INT_BIAS}, "bias has dtype int32"),
        ({"bias": TOKEN}, r"bias has shape \(5,\)"),
        ({"dtype": np.int16}, "dtype is int16"),
        ({"dtype": "bf16"}, "dtype is 'bf16'"),
        (F8 | MX | {"dtype": np.int8}, "cannot go with block scales"),
        ({"a_scale": TOKEN, "dtype": np.int8}, "cannot go with a scale per token"),
        ({"bias": BIAS, "dtype": np.int8}, "cannot go with a float bias"),
        ({"b_scale": pack_scale(1.0, offset=1)}, "only an int8 result takes them"),
        ({"a": HALVES["a"]}, "a holds 16-bit floats, but the other operand is quantised"),
        ({"b": HALVES["b"]}, "b holds 16-bit floats, but the other operand is quantised"),
        (HALVES | {"b_scale": 0.5}, "b is float16, which takes none"),
        (HALVES | {"bias": INT_BIAS}, "bias has dtype int32"),
        (HALVES | {"dtype": np.int8}, "cannot go with 16-bit operands"),
        (HALVES | {"dtype": np.int32}, "needs integer operands, not bfloat16"),
        ({"rows": 3}, "rows is 3, but must be a slice"),
        ({"columns": slice(0.5)}, "columns is slice.*, but must be a slice of integers"),
        ({"a_scale": TOKEN[:2], "rows": slice(2)}, r"must be \(5,\): one per token"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        quant_matmul(**{"a": A, "b": B} | options)


@pytest.mark.parametrize(
    ("offset", "message"), [([1, 2], r"shape \(2,\)"), (np.nan, "holds NaN"), ("1", "has dtype")]
)
def test_bad_offsets(offset, message):
    with pytest.raises(ValueError, match=message):
        pack_scale(CHANNEL, offset=offset)
