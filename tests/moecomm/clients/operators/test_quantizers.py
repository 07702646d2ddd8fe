import numpy as np
import pytest

import quant
from tests.moecomm.clients.operators.support import (
    BF16,
    E4M3,
    FP16,
    FP32,
    array,
    assert_refused,
    assert_same,
    normal,
    npu,
    torch,
)

X = normal(2, 3, 16)
ENDS = torch.tensor([0, 4, 4, 6], dtype=torch.int32)


def test_worked_example():
    x = torch.tensor([[1, -2, 0.5, 4]], dtype=FP16)
    assert npu.npu_dynamic_quant(x)[0].tolist() == [[32, -64, 16, 127]]
    codes, _, offset = npu.npu_dynamic_quant_asymmetric(x)
    assert (codes.tolist(), offset.tolist()) == ([[0, -128, -22, 127]], [-43])


@pytest.mark.parametrize("dst_type", [torch.quint4x2, 285])
def test_int4_fills_a_word_from_its_low_nibble(dst_type):
    x = torch.tensor([[1, 2, 3, 4, 5, 6, -1, 7]], dtype=BF16)
    assert_same(npu.npu_dynamic_quant(x, dst_type=dst_type)[0], np.int32([[0x7F654321]]))


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("dtype", [BF16, FP16])
def test_smoothing_by_expert_equals_quant(symmetric, dtype):
    x, smooth = normal(2, 16, 3, dtype=dtype).mT, normal(4, 16, dtype=dtype)
    operator = npu.npu_dynamic_quant if symmetric else npu.npu_dynamic_quant_asymmetric
    q = quant.dynamic_quant(
        array(x), smooth=array(smooth), group_index=[0, 4, 4, 6], symmetric=symmetric
    )
    expected = (q.codes, q.scale) if symmetric else (q.codes, q.scale, q.offset)
    for pair in zip(operator(x, smooth_scales=smooth, group_index=ENDS), expected, strict=True):
        assert_same(*pair)


def test_no_tokens():
    codes, scale = npu.npu_dynamic_quant(X[0, :0], dst_type=torch.quint4x2)
    assert (codes.shape, scale.shape) == ((0, 2), (0,))


def test_perchannel_reduces_and_smooths_down_the_columns(ascend950):
    x, smooth = torch.tensor([[127, 3], [5, 127]], dtype=BF16), torch.tensor([1, 2], dtype=BF16)
    codes, scale = npu.npu_dynamic_quant(x, smooth_scales=smooth, quant_mode="perchannel")
    assert_same(codes, np.int8([[127, 2], [10, 127]]))
    assert_same(scale, np.float32([1, 2]))


def test_fp8_per_token_equals_quant(ascend950):
    assert_same(
        npu.npu_dynamic_quant(X, dst_type=292)[0],
        quant.dynamic_quant(array(X), format="e4m3").codes,
    )


@pytest.mark.parametrize(
    ("keywords", "rule"),
    [
        ({}, {"format": "e2m1"}),
        ({"dst_type": 297, "round_mode": "floor"}, {"format": "e1m2", "rounding": "floor"}),
        ({"dst_type": E4M3, "scale_alg": 1}, {"format": "e4m3", "scale_alg": "cublas"}),
        ({"dst_type": 23, "scale_alg": None}, {"format": "e5m2"}),
    ],
)
def test_mx_and_the_fused_norm_equal_quant(ascend950, keywords, rule):
    x1, x2, gamma, beta = (normal(*s, seed=i) for i, s in enumerate([(3, 70)] * 2 + [(70,)] * 2))
    q = quant.mx_quant(array(x1), **rule)
    for pair in zip(npu.npu_dynamic_mx_quant(x1, **keywords), (q.codes, q.scale), strict=True):
        assert_same(*pair)
    out = quant.add_rms_norm_mx_quant(*map(array, (x1, x2, gamma, beta)), epsilon=0.1, **rule)
    got = npu.npu_add_rms_norm_dynamic_mx_quant(x1, x2, gamma, beta=beta, epsilon=0.1, **keywords)
    for pair in zip(got, (out.y.codes, out.x, out.y.scale, np.float32([])), strict=True):
        assert_same(*pair)


def test_mx_down_the_columns_keeps_each_pair_of_scales_last(ascend950):
    x = torch.tensor([[1, 2, 4], [8, 16, 32]], dtype=BF16).repeat_interleave(32, 0)
    codes, scale = npu.npu_dynamic_mx_quant(x, axis=0, dst_type=E4M3)
    assert_same(codes, torch.full((64, 3), 256).to(E4M3))
    assert_same(scale, np.uint8([[[119, 122], [120, 123], [121, 124]]]))


def test_gradients_fill_rstd_but_cannot_be_taken(ascend950):
    x = torch.zeros(2, 64, dtype=BF16, requires_grad=True)
    _, total, _, rstd = npu.npu_add_rms_norm_dynamic_mx_quant(x, x, normal(64))
    assert_same(rstd, np.float32([[1000], [1000]]))
    with pytest.raises(RuntimeError, match=r"the gradient of .* is not supported"):
        total.sum().backward()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"input": X.float()}, "input is float32, but must be float16 or bfloat16"),
        ({"input": X[0, 0]}, "axes of input is 1, but Ascend910_93 takes 2 to 8"),
        ({"input": X[..., :12], "dst_type": 285}, "is 12, but must be a multiple of 8"),
        ({"dst_type": 292}, "needs Ascend950, but the chip is Ascend910_93"),
        ({"dst_type": 290}, "hifloat8 is not supported"),
        ({"dst_type": 999}, "dst_type is 999, which is no known type"),
        ({"dst_type": FP32}, "dst_type is float32, but must be int8"),
        ({"dst_type_max": 7.0}, "dst_type_max 7.0 is not supported"),
        ({"quant_mode": "pertensor"}, "'pertensor' is not supported"),
        ({"quant_mode": "perchannel"}, "needs Ascend950"),
        (
            {"smooth_scales": normal(16, dtype=FP16)},
            "smooth_scales is float16, but must be bfloat16",
        ),
        ({"smooth_scales": normal(4, 16)}, "but must be (16,)"),
        ({"group_index": ENDS}, "smooth_scales is None"),
        ({"group_index": ENDS.long()}, "group_index is int64, but must be int32"),
        ({"group_index": ENDS.repeat(257)}, "is 1028, but Ascend910_93 takes 1 to 1024"),
        ({"group_index": ENDS[:2], "smooth_scales": normal(2, 16)}, "must end at the 6 rows"),
    ],
)
def test_dynamic_refusals(changes, message):
    for operator in (npu.npu_dynamic_quant, npu.npu_dynamic_quant_asymmetric):
        assert_refused(operator, {"input": X} | changes, message)


@pytest.mark.parametrize(
    ("operator", "changes", "message"),
    [
        ("quant_asymmetric", {"dst_type": 292}, "with an offset is not supported"),
        ("quant", {"quant_mode": "perchannel", "dst_type": 285}, "is not supported"),
        ("quant", {"quant_mode": "perchannel", "group_index": ENDS}, "must be None"),
        ("mx_quant", {"input": X.float()}, "float32 input is not supported"),
        ("mx_quant", {"block_size": 64}, "block_size 64 is not supported"),
        ("mx_quant", {"max_low_bound": 1.0}, "max_low_bound 1.0 is not supported"),
        ("mx_quant", {"scale_alg": 2}, "scale_alg 2 is not supported"),
        ("mx_quant", {"scale_alg": 1}, "must be 0 for float4_e2m1fn_x2"),
        ("mx_quant", {"dst_type": 292, "round_mode": "floor"}, "must be 'rint' for float8"),
        ("mx_quant", {"axis": 0}, "FP4 along axis 0 is not supported"),
        ("mx_quant", {"axis": 3}, "axis is 3"),
        ("mx_quant", {"input": X[..., :3]}, "needs an even number"),
    ],
)
def test_refusals_on_the_950(ascend950, operator, changes, message):
    assert_refused(getattr(npu, f"npu_dynamic_{operator}"), {"input": X} | changes, message)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x2": X[:1]}, "must be (2, 3, 16), like x1"),
        ({"x2": X.clone().requires_grad_()}, "they must agree"),
        ({"gamma": normal(16, dtype=FP16)}, "must be bfloat16 or float32"),
        ({"beta": normal(16, dtype=FP32)}, "must be bfloat16, like gamma"),
    ],
)
def test_norm_refusals(ascend950, changes, message):
    arguments = {"x1": X, "x2": X, "gamma": normal(16)} | changes
    assert_refused(npu.npu_add_rms_norm_dynamic_mx_quant, arguments, message)


def test_only_the_950_has_mx():
    assert_refused(npu.npu_dynamic_mx_quant, {"input": X}, "run with --chip Ascend950")
    arguments = {"x1": X, "x2": X, "gamma": normal(16)}
    assert_refused(npu.npu_add_rms_norm_dynamic_mx_quant, arguments, "needs Ascend950")
