import numpy as np
import pytest

import quant
from tests.moecomm.clients.operators.support import (
    BF16,
    FP16,
    FP32,
    array,
    assert_refused,
    assert_same,
    assert_unwritten,
    integers,
    normal,
    npu,
    ones,
    torch,
)

SUMS = integers(6, 128, below=1000, dtype=torch.int32)
COUNTS = torch.tensor([3, 0, 2])


@pytest.mark.parametrize("dtype", [BF16, FP16, FP32])
def test_swiglu_equals_quant_along_any_axis(dtype):
    x = normal(4, 6, dtype=dtype)
    assert_same(npu.npu_swiglu(x), quant.swiglu(array(x)))
    assert_same(npu.npu_swiglu(x, 0), quant.swiglu(array(x).T).T)


def test_swiglu_has_a_gradient():
    x = torch.tensor([[0.0, 40.0], [6.0, 3.0]], requires_grad=True)
    npu.npu_swiglu(x, 0).backward(torch.tensor([[1.0, 2.0]]))
    assert x.grad.tolist() == [[3, 6], [0, 80]]  # silu's slope is 1/2 at 0, and 1 far out


@pytest.mark.parametrize(
    ("keywords", "gate"),
    [
        ({}, {}),
        ({"swiglu_mode": 1}, {"limit": 7, "alpha": 1.702, "bias": 1, "interleaved": True}),
        (
            {"swiglu_mode": 2, "clamp_limit": 3.0, "glu_alpha": 2.0, "glu_bias": 0.5},
            {"limit": 3, "alpha": 2, "bias": 0.5},
        ),
    ],
)
def test_groups_equal_quant_and_leave_spare_rows_unwritten(keywords, gate):
    channels, tokens = normal(3, 128, dtype=FP32), normal(6, 1, dtype=FP32) / 100
    smooth, group = normal(3, 64), [0, 0, 0, 2, 2]
    codes, scale = npu.npu_dequant_swiglu_quant(
        SUMS,
        weight_scale=channels,
        activation_scale=tokens,
        quant_scale=smooth,
        group_index=COUNTS,
        activate_left=True,
        quant_mode=1,
        **keywords,
    )
    hidden = quant.swiglu(array(SUMS[:5] * channels[group] * tokens[:5]), **gate)
    q = quant.dynamic_quant(hidden * array(smooth[group].float()))
    assert_same(codes[:5], q.codes)
    assert_same(scale[:5], q.scale)
    assert_unwritten(codes[5:])
    assert_unwritten(scale[5:])


def test_by_default_the_right_half_is_the_gate_and_the_scale_is_static():
    x, bias = torch.tensor([[2, 5, 39, -41]], dtype=torch.int32), ones(4).int()
    codes, scale = npu.npu_dequant_swiglu_quant(
        x, bias=bias, quant_scale=torch.tensor([4.0]), quant_offset=torch.tensor([-1.0])
    )
    assert_same(codes, np.int8([[29, -1]]))  # silu(40) * 3 / 4 - 1, and silu(-40) is about 0
    assert_unwritten(scale)


def test_16_bit_input_is_not_rounded_before_it_is_quantised_to_fp8(ascend950):
    x = normal(5, 32)
    codes, scale = npu.npu_dequant_swiglu_quant(x, activate_left=True, quant_mode=1, dst_type=291)
    q = quant.dynamic_quant(quant.swiglu(array(x.float())), format="e5m2")
    assert_same(codes, q.codes)
    assert_same(scale, q.scale)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"self": SUMS}, "input is int32"),
        ({"self": ones(2, 3)}, "axis -1 of input is 3, but must be even"),
        ({"self": ones(0, 4)}, "must not be empty"),
        ({"self": ones(2, 4).T}, "must be contiguous"),
        ({"dim": 2}, "dim is 2, but Ascend910_93 takes -2 to 1"),
    ],
)
def test_swiglu_refusals(changes, message):
    assert_refused(npu.npu_swiglu, {"self": ones(2, 4)} | changes, message)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": SUMS[None]}, "must be (M, 2H)"),
        ({"x": SUMS[:, :3]}, "must be even"),
        ({"x": SUMS[:, :64], "group_index": COUNTS}, "is 32, but with a group_index"),
        ({"x": ones(6, 21120).int(), "group_index": COUNTS}, "up to 10496"),
        ({"x": normal(6, 128), "activation_scale": ones(6)}, "unless x is int32"),
        ({"x": normal(6, 128), "weight_scale": ones(128)}, "is not supported"),
        ({"group_index": COUNTS.cumsum(0)}, "adds up to 11, but x has only 6"),
        ({"group_index": -COUNTS}, "gives a group -3 rows"),
        ({"group_index": COUNTS.int()}, "must be int64"),
        ({"group_index": COUNTS[:0]}, "group_index is empty"),
        ({"group_index": COUNTS, "bias": ones(128).int()}, "must be None with a group_index"),
        ({"group_index": COUNTS, "weight_scale": ones(128)}, "must be (3, 128)"),
        ({"bias": ones(128)}, "bias is float32, but must be int32"),
        ({"quant_offset": ones(64)}, "must be None with quant_mode 1"),
        ({"quant_mode": 0, "quant_scale": normal(64)}, "must be float32"),
        ({"quant_mode": 2}, "must be 0 or 1"),
        ({"swiglu_mode": 3}, "must be 0, 1 or 2"),
        ({"clamp_limit": 5.0}, "swiglu_mode 0 does not use them"),
        ({"dst_type": 292}, "needs Ascend950"),
        ({"dst_type": 296}, "is not supported"),
        ({"round_mode": 2}, "round_mode 2 is not supported"),
        ({"activate_dim": 0}, "activate_dim 0 is not supported"),
    ],
)
def test_fused_refusals(changes, message):
    assert_refused(npu.npu_dequant_swiglu_quant, {"x": SUMS, "quant_mode": 1} | changes, message)
