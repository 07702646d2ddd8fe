import numpy as np
import pytest

import quant
from moecomm._clients.npu.formulas import int8_by_int4
from tests.moecomm.clients.operators.support import (
    BF16,
    E2M1,
    E4M3,
    E8M0,
    FP16,
    FP32,
    array,
    assert_refused,
    assert_same,
    integers,
    nibbles,
    normal,
    npu,
    ones,
    torch,
)

A, B = integers(5, 32), integers(32, 8)
SCALE, TOKENS = normal(8, dtype=FP32) / 300, normal(5, dtype=FP32)
WORDS = npu.npu_trans_quant_param(SCALE)
BIAS = integers(8, dtype=torch.int32)
MX = {"scale_dtype": E8M0, "pertoken_scale_dtype": E8M0, "output_dtype": FP32}


@pytest.mark.parametrize("bias", [BIAS, normal(8, dtype=FP32)])
@pytest.mark.parametrize("dtype", [BF16, FP16])
def test_per_token_equals_quant(bias, dtype):
    out = npu.npu_quant_matmul(A, B, SCALE, pertoken_scale=TOKENS, bias=bias, output_dtype=dtype)
    expected = quant.quant_matmul(
        array(A),
        array(B),
        a_scale=array(TOKENS),
        b_scale=array(SCALE),
        bias=array(bias),
        dtype=array(out).dtype,
    )
    assert out.dtype == dtype
    assert_same(out, expected)


def test_a_float_scale_is_cut_for_float16_but_not_for_bfloat16():
    a, b = integers(64, 32), array(B)
    cut = quant.quant_matmul(array(a), b, b_scale=quant.pack_scale(array(SCALE)), dtype=np.float16)
    for scale in (SCALE, WORDS):
        assert_same(npu.npu_quant_matmul(a, B, scale, output_dtype=FP16), cut)
    whole = ((a.int() @ B.int()) * SCALE).to(BF16)
    assert_same(npu.npu_quant_matmul(a, B, SCALE, output_dtype=BF16), whole)


def test_an_offset_is_added_once_however_it_is_given():
    a, b = torch.tensor([[1, 2]], dtype=torch.int8), torch.tensor([[3], [4]], dtype=torch.int8)
    half, offset = torch.tensor([0.5]), torch.tensor([-3.0])
    bare, both = npu.npu_trans_quant_param(half), npu.npu_trans_quant_param(half, offset)
    for scale, beside in [(half, offset), (bare, offset), (both, offset), (both, None)]:
        assert_same(npu.npu_quant_matmul(a, b, scale, offset=beside), np.int8([[3]]))


def test_batches_broadcast_with_a_bias_for_each():
    a, bias = integers(3, 5, 32), integers(3, 1, 8, dtype=torch.int32)
    out = npu.npu_quant_matmul(a, B[None], SCALE, bias=bias, output_dtype=torch.int32)
    assert_same(out, a.int() @ B.int() + bias)


def test_int4_is_packed_along_the_last_axis_in_memory():
    a, b = integers(5, 32, below=8), integers(32, 8, below=8)
    for packed in (nibbles(b), nibbles(b.T).T):
        out = npu.npu_quant_matmul(nibbles(a), packed, ones(1), output_dtype=FP16)
        assert_same(out, (a.int() @ b.int()).to(FP16))


def test_int8_by_int4_equals_its_formula():
    a, b, words = integers(5, 512), integers(512, 8, below=8), torch.stack([WORDS, WORDS.flip(0)])
    out = npu.npu_quant_matmul(
        a,
        nibbles(b),
        words,
        offset=SCALE,
        pertoken_scale=TOKENS[:, None],
        output_dtype=BF16,
        group_sizes=[0, 0, 256],
    )
    expected = int8_by_int4(
        array(a),
        array(b),
        words=array(words).view(np.uint64),
        token_scale=array(TOKENS),
        bias=array(SCALE),
        dtype="bfloat16",
    )
    assert_same(out, expected)


def test_fp8_with_two_scalars_cuts_their_product(ascend950):
    a, b = ones(2, 1).to(E4M3), ones(1, 2).to(torch.float8_e5m2)
    out = npu.npu_quant_matmul(a, b, ones(1) / 5, pertoken_scale=ones(1) / 2, output_dtype=FP32)
    assert out.tolist() == [[0.0999755859375] * 2] * 2


@pytest.mark.parametrize(("code", "format"), [(292, "e4m3"), (E2M1, "e2m1")])
def test_mx_takes_the_quantisers_results_and_equals_quant(ascend950, code, format):
    x, weight = normal(5, 96), normal(8, 96)
    (a, a_scale), (b, b_scale) = (npu.npu_dynamic_mx_quant(t, dst_type=code) for t in (x, weight))
    out = npu.npu_quant_matmul(
        a,
        b.T,
        b_scale.transpose(0, 1),
        pertoken_scale=a_scale,
        x1_dtype=code,
        x2_dtype=code,
        group_sizes=[1, 1, 32],
        **MX,
    )
    operands = (quant.mx_quant(array(t), format=format) for t in (x, weight))
    assert_same(out, quant.quant_matmul(*operands, transpose_b=True, dtype=np.float32))


def test_fp8_blocks(ascend950):
    a, b, scale = ones(2, 130).to(E4M3), ones(130, 129).to(E4M3), torch.tensor([[1.0, 2], [3, 4]])
    by_row = npu.npu_quant_matmul(a, b, scale, pertoken_scale=scale, output_dtype=FP32)
    assert by_row[:, -2:].tolist() == [[128 + 12, 256 + 16], [384 + 24, 768 + 32]]
    by_block = npu.npu_quant_matmul(a, b, scale, pertoken_scale=scale[:1], output_dtype=FP32)
    assert_same(by_block, by_row[[0, 0]])


A8W4 = {"x2": nibbles(B), "output_dtype": BF16}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x1": A.to(BF16)}, "x1 is bfloat16, but must be int8"),
        ({"x1": A[0]}, "axes of x1 is 1"),
        ({"x1": A[:0]}, "must not be empty"),
        ({"x1": A.to(E4M3)}, "needs Ascend950"),
        ({"x1": nibbles(A)}, "x1 is int4 and x2 is int8"),
        ({"x1": A.expand(2, 5, 32), "x2": B.expand(3, 32, 8)}, "must be equal or 1"),
        ({"x2": B.T}, "needs .transpose(-1, -2)"),
        ({"x2": ones(32, 65536, dtype=torch.int8)}, "is 65536, but Ascend910_93 takes 0 to 65535"),
        ({"x1_dtype": 290}, "hifloat8 is not supported"),
        ({"x1_dtype": FP16}, "a tensor of int8 cannot hold"),
        ({"scale": None}, "scale is None"),
        ({"scale": SCALE[:3]}, "must be (1,) or (8,)"),
        ({"scale": WORDS, "output_dtype": BF16}, "must be float32 or bfloat16"),
        ({"scale": SCALE.to(BF16)}, "scale is bfloat16"),
        ({"scale": npu.npu_trans_quant_param(SCALE, ones(1)), "offset": -ones(1)}, "differs"),
        ({"offset": ones(8), "output_dtype": FP16}, "unless the result is int8"),
        ({"pertoken_scale": TOKENS}, "output_dtype is torch.int8"),
        ({"pertoken_scale": TOKENS[:, None], "output_dtype": BF16}, "must be (5,)"),
        ({"pertoken_scale_dtype": E8M0}, "pertoken_scale is None"),
        ({"bias": ones(8)}, "bias is float32, but must be int32"),
        ({"bias": BIAS[None]}, "bias has shape (1, 8)"),
        ({"output_dtype": FP32}, "output_dtype is torch.float32"),
        ({"group_sizes": [1, 1, 32]}, "group_sizes [1, 1, 32] with these scales is not supported"),
        ({"y_scale": WORDS}, "y_scale is not supported"),
        ({"x1": nibbles(A), "x2": nibbles(B), "scale": ones(2, 8)}, "is not supported"),
        (A8W4, "K is 32, but must be a multiple of 256"),
        (A8W4 | {"x2": nibbles(B.T).T}, "packed along N"),
    ],
)
def test_refusals(changes, message):
    assert_refused(npu.npu_quant_matmul, {"x1": A, "x2": B, "scale": SCALE} | changes, message)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scale_dtype": None}, "MX needs both in float8_e8m0fnu"),
        ({"scale": ones(4, 8).byte()}, "must be (2, 8, 2)"),
        ({"scale": ones(8, 2, 2).byte().transpose(0, 1)}, "both or neither must be transposed"),
        ({"x1": integers(5, 128)}, "the type of x1 is 'int8'"),
    ],
)
def test_mx_refusals(ascend950, changes, message):
    operands = {"x1": ones(5, 128).to(E4M3), "x2": ones(128, 8).to(E4M3)}
    scales = {"scale": ones(2, 8, 2).byte(), "pertoken_scale": ones(5, 2, 2).byte()}
    assert_refused(npu.npu_quant_matmul, operands | scales | MX | changes, message)
