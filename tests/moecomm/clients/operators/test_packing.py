import numpy as np
import pytest

import quant
from tests.moecomm.clients.operators.support import (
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


def test_one_scale_is_packed_with_each_offset():
    words = npu.npu_trans_quant_param(torch.tensor([0.1]), torch.tensor([0.0, -3.0]))
    assert_same(words, np.int64([0x00004000_3DCCC000, 0x00007FA0_3DCCC000]))


@pytest.mark.parametrize("round_mode", [None, 0, 1])
def test_words_equal_quant(round_mode):
    scale = normal(3, 8, dtype=FP32)
    expected = quant.pack_scale(array(scale), truncate=not round_mode).view(np.int64)
    assert_same(npu.npu_trans_quant_param(scale, None, round_mode), expected)


def test_quantize_divides_along_its_axis_or_multiplies_along_the_last():
    x, scales = torch.full((2, 2), 12.0), torch.tensor([2.0, 3.0])
    zeros = torch.tensor([1, -1], dtype=torch.int8)
    assert_same(npu.npu_quantize(x, scales, zeros, torch.qint8, 0), np.int8([[7, 7], [3, 3]]))
    assert npu.npu_quantize(x, scales, None, torch.qint8, 0, False).tolist() == [[24, 36]] * 2
    assert npu.npu_quantize(x, scales, None, torch.qint8, -2, False).tolist() == [
        [24] * 2,
        [36] * 2,
    ]


def test_both_ways_to_pack_int4():
    weight = integers(3, 16, below=8, dtype=torch.int32)
    assert_same(npu.npu_convert_weight_to_int4pack(weight), nibbles(weight))
    packed = npu.npu_quantize(weight.float(), ones(1), None, torch.quint4x2, -1, False)
    assert_same(packed, nibbles(weight))


def test_int4_is_clamped_and_packed_low_nibble_first():
    x = torch.tensor([[1, -2, 100, -100, 2.5, 3.5, torch.nan, 0]])
    packed = npu.npu_quantize(x, ones(1), None, torch.quint4x2, -1, False)
    assert array(packed).tobytes() == bytes([0xE1, 0x87, 0x42, 0x00])


def test_a_format_changes_no_element():
    weight = integers(3, 16)
    assert_same(npu.npu_format_cast(npu.npu_format_cast(weight, 29), 2), weight)


GOOD = {
    "trans_quant_param": {"scale": ones(4)},
    "quantize": {"self": ones(2, 8), "scales": ones(1), "zero_points": None, "dtype": torch.qint8},
    "convert_weight_to_int4pack": {"weight": ones(2, 8).int()},
    "format_cast": {"input": ones(2), "acl_format": 29},
}


@pytest.mark.parametrize(
    ("operator", "changes", "message"),
    [
        ("trans_quant_param", {"scale": normal(4)}, "scale is bfloat16, but must be float32"),
        ("trans_quant_param", {"scale": ones(0)}, "must not be empty"),
        ("trans_quant_param", {"scale": ones(8)[::2]}, "must be contiguous"),
        ("trans_quant_param", {"scale": ones(2, 4), "offset": ones(4)}, "must be (N,) or (1, N)"),
        ("trans_quant_param", {"offset": ones(3)}, "must be (1,), (4,) or (1, 4)"),
        ("trans_quant_param", {"round_mode": 2}, "round_mode is 2, but must be 0 or 1"),
        ("quantize", {"dtype": torch.quint8}, "quint8 is not supported"),
        ("quantize", {"dtype": torch.quint4x2}, "with div_mode=True"),
        ("quantize", {"scales": ones(2)}, "scales has shape (2,)"),
        ("quantize", {"axis": 2}, "axis is 2"),
        ("convert_weight_to_int4pack", {"weight": 8 * ones(2, 8).int()}, "takes -8 to 7"),
        ("convert_weight_to_int4pack", {"weight": ones(2, 4).int()}, "a multiple of 8"),
        ("convert_weight_to_int4pack", {"inner_k_tiles": 2}, "is not supported"),
        ("format_cast", {"acl_format": 3}, "acl_format 3 is not supported"),
        ("format_cast", {"customize_dtype": "int8"}, "no known type"),
    ],
)
def test_refusals(operator, changes, message):
    assert_refused(getattr(npu, f"npu_{operator}"), GOOD[operator] | changes, message)


def test_the_950s_packing_of_fp4_is_not_supported(ascend950):
    assert_refused(npu.npu_convert_weight_to_int4pack, {"weight": ones(2, 8)}, "is not supported")
