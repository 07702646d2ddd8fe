import numpy as np
import pytest

import quant
from tests.moecomm.clients.operators.support import (
    BF16,
    E2M1,
    E8M0,
    FP16,
    FP32,
    array,
    assert_refused,
    assert_same,
    assert_unwritten,
    integers,
    nibbles,
    normal,
    npu,
    ones,
    torch,
)

X, WEIGHT = integers(6, 16), integers(3, 16, 8)
ENDS, GROUP = torch.tensor([3, 3, 5]), [0, 0, 0, 2, 2]
MOE = {"group_list": ENDS, "group_type": 0, "split_item": 2}
TO_INT32 = {"x": [X], "weight": [WEIGHT], "output_dtype": torch.int32} | MOE


def plain(x, weight, group=GROUP):
    """Each row times its own weight, in float64, which is exact for these tests' integers."""
    return torch.einsum("mk,mkn->mn", x[: len(group)].double(), weight[group].double())


def grouped(x, weight, **keywords):
    """The five rows that belong to a group."""
    lists = {name: [value] if torch.is_tensor(value) else value for name, value in keywords.items()}
    (out,) = npu.npu_grouped_matmul([x], [weight], **MOE | lists)
    assert_unwritten(out[5:])
    return out[:5]


@pytest.mark.parametrize(
    ("group_list", "list_type", "group"),
    [
        (ENDS, None, GROUP),
        ([3, 3, 5], 0, GROUP),
        (torch.tensor([3, 0, 2]), 1, GROUP),
        (torch.tensor([[2, 1], [0, 3], [1, 0]]), 2, [2, 0, 0, 0]),
        (torch.tensor([[2, 1], [1, 0], [0, 3]]), 2, [2]),
    ],
)
@pytest.mark.parametrize("weight", [[WEIGHT], list(WEIGHT), [WEIGHT.mT.contiguous().mT]])
def test_every_form_of_list(group_list, list_type, group, weight):
    form = {"weight": weight, "group_list": group_list, "group_list_type": list_type}
    (out,) = npu.npu_grouped_matmul(**TO_INT32 | form)
    assert_same(out[: len(group)], plain(X, WEIGHT, group).int())
    assert_unwritten(out[len(group) :])


def test_lists_of_tensors_in_and_out():
    parts = list(plain(X, WEIGHT).int().split([3, 0, 2]))
    several = {"x": list(X[:5].split([3, 0, 2])), "weight": list(WEIGHT)}
    ungrouped = {"group_type": -1, "group_list": None, "split_item": 0}
    for changes, expected in [
        ({"split_item": 1}, parts),
        (several, [torch.cat(parts)]),
        (several | ungrouped, parts),
        (several | ungrouped | {"x": [x[None] for x in several["x"]]}, [p[None] for p in parts]),
    ]:
        for pair in zip(npu.npu_grouped_matmul(**TO_INT32 | changes), expected, strict=True):
            assert_same(*pair)


def test_groups_along_k_give_one_matrix_each():
    x, weight = X.float().T, integers(6, 4).float()
    (out,) = npu.npu_grouped_matmul([x], [weight], **MOE | {"group_type": 2})
    assert_same(
        out, torch.stack([x[:, :3] @ weight[:3], torch.zeros(16, 4), x[:, 3:5] @ weight[3:5]])
    )


@pytest.mark.parametrize(("dtype", "bias_dtype"), [(BF16, FP32), (FP16, FP16)])
def test_16_bit_floats_equal_quant(dtype, bias_dtype):
    x, weight, bias = (
        normal(6, 16, dtype=dtype),
        normal(3, 8, 16, dtype=dtype),
        normal(3, 8, dtype=bias_dtype),
    )
    expected = quant.grouped_matmul(
        array(x[:5]), array(weight), counts=[3, 0, 2], bias=array(bias), dtype=array(x).dtype
    )
    assert_same(grouped(x, weight.mT, bias=bias), expected)


def test_an_int8_expert_equals_quant_whatever_the_default_dtype():
    tokens, up, down = normal(6, 32), normal(3, 128, 32), normal(3, 16, 64)
    torch.set_default_dtype(BF16)
    try:
        (x, x_scale), (w1, w1_scale), (w2, w2_scale) = map(
            npu.npu_dynamic_quant, (tokens, up, down)
        )
        (sums,) = npu.npu_grouped_matmul([x], [w1.mT], output_dtype=torch.int32, **MOE)
        hidden, scale = npu.npu_dequant_swiglu_quant(
            sums,
            weight_scale=w1_scale,
            activation_scale=x_scale,
            group_index=torch.tensor([3, 0, 2]),
            activate_left=True,
            quant_mode=1,
        )
        out = grouped(hidden, w2.mT, scale=w2_scale, per_token_scale=scale, output_dtype=FP16)
    finally:
        torch.set_default_dtype(FP32)
    x, w1, w2 = (quant.dynamic_quant(array(each)) for each in (tokens[:5], up, down))
    wide = quant.swiglu(quant.grouped_matmul(x, w1, counts=[3, 0, 2], dtype=np.float32))
    assert_same(
        out, quant.grouped_matmul(quant.dynamic_quant(wide), w2, counts=[3, 0, 2], dtype=np.float16)
    )


def test_packed_scales_give_int8():
    words, bias = npu.npu_trans_quant_param(ones(3, 8) / 256), integers(3, 8, dtype=torch.int32)
    expected = ((plain(X, WEIGHT) + bias[GROUP]) / 256).round().clamp(-128, 127)
    assert_same(grouped(X, WEIGHT, scale=words, bias=bias), expected.to(torch.int8))


@pytest.mark.parametrize(("act_type", "at_one"), [(1, 1), (2, 0.8412), (4, 0.8458), (5, 0.7311)])
def test_activations(act_type, at_one):
    x, weight = ones(6, 1, dtype=torch.int8), torch.tensor([[[1, -100]]] * 3, dtype=torch.int8)
    out = grouped(
        x, weight, scale=ones(3, 2), per_token_scale=ones(6), act_type=act_type, output_dtype=FP16
    )
    assert out.tolist() == [[pytest.approx(at_one, abs=2**-11), 0]] * 5


@pytest.mark.parametrize("groups", [None, 2])
def test_weights_alone_are_widened_first(groups):
    x, weight = integers(6, 16, below=4).to(BF16), integers(3, 16, 8, below=8)
    shape = (3, 8) if groups is None else (3, groups, 8)
    scale, offset = normal(*shape), normal(*shape, seed=1)
    s, o = (
        t.float().reshape(3, -1, 8).repeat_interleave(16 // (groups or 1), 1)
        for t in (scale, offset)
    )
    stored = weight if groups is None else nibbles(weight)
    out = grouped(x, stored, antiquant_scale=scale, antiquant_offset=offset)
    assert_same(out, plain(x, ((weight + o) * s).to(BF16)).float().to(BF16))


def test_int4_weights_with_int4_or_int8_tokens():
    x, weight = integers(6, 16, below=8), integers(3, 16, 8, below=8)
    words, expected = npu.npu_trans_quant_param(ones(3, 8)), (2 * plain(x, weight)).to(FP16)
    shared = {"per_token_scale": 2 * ones(6), "output_dtype": FP16}
    assert_same(grouped(nibbles(x), nibbles(weight), scale=words, **shared), expected)
    by_group, bias = torch.stack([words, words], 1), 8 * weight.float().sum(1)
    assert_same(grouped(x, nibbles(weight), scale=by_group, bias=bias, **shared), expected)
    with pytest.raises(RuntimeError, match="scale has 3 groups, which must divide K = 16"):
        grouped(x, nibbles(weight), scale=torch.stack([words] * 3, 1), bias=bias, **shared)


@pytest.mark.parametrize(("code", "format"), [(292, "e4m3"), (E2M1, "e2m1")])
def test_mx_equals_quant(ascend950, code, format):
    tokens, weight = normal(6, 96), normal(3, 8, 96)
    (x, x_scale), (w, w_scale) = (
        npu.npu_dynamic_mx_quant(t, dst_type=code) for t in (tokens, weight)
    )
    out = grouped(
        x,
        w.mT,
        scale=w_scale.transpose(1, 2),
        per_token_scale=x_scale,
        output_dtype=BF16,
        x_dtype=code,
        weight_dtype=code,
        scale_dtype=E8M0,
        per_token_scale_dtype=E8M0,
    )
    operands = (quant.mx_quant(array(t), format=format) for t in (tokens[:5], weight))
    assert_same(out, quant.grouped_matmul(*operands, counts=[3, 0, 2]))


FLOATS = {"x": [X.to(BF16)], "weight": [WEIGHT.to(BF16)], "output_dtype": None}
SCALED = {"scale": [ones(3, 8)], "output_dtype": FP16}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": X}, "x must be a list of tensors"),
        ({"x": []}, "x is empty"),
        ({"x": [X[None]]}, "groups need (M, K)"),
        ({"x": [X.T.contiguous().T]}, "x is transposed in memory"),
        ({"x": [X] * 3, "weight": list(WEIGHT)}, "the tensors of x have [6, 6, 6] rows"),
        ({"weight": [WEIGHT.mT]}, "needs .transpose(-1, -2)"),
        ({"weight": [WEIGHT[0]] * 129}, "is 129, but Ascend910_93 takes 0 to 128"),
        ({"weight": [WEIGHT[:1].expand(1025, 16, 8)]}, "is 1025, but Ascend910_93 takes 1 to 1024"),
        ({"weight": [WEIGHT, WEIGHT]}, "one (G, K, N) or several (K, N)"),
        ({"weight": [*WEIGHT[:2], WEIGHT[2, :, :4]]}, "the weights have [4, 8] columns"),
        ({"weight": [WEIGHT[0], WEIGHT[1, :4], WEIGHT[2]]}, "must be (..., M, K) and (..., K, N)"),
        ({"weight": [*WEIGHT[:2], WEIGHT[2].T.contiguous().T]}, "only some weights"),
        ({"weight": [WEIGHT.to(BF16)]}, "x is int8 and weight is bfloat16"),
        ({"group_type": None}, "group_type is None, but must be -1, 0 or 2"),
        ({"group_type": 1}, "group_type is 1"),
        ({"group_type": -1}, "group_list is given, but must be None"),
        ({"group_type": 2}, "is not supported"),
        ({"group_list": None}, "group_list is None"),
        ({"group_list": ENDS.int()}, "must be int64"),
        ({"group_list": ENDS[:2]}, "must be (3,) for 3 groups"),
        ({"group_list": torch.tensor([3, 0, 2])}, "for counts, pass group_list_type=1"),
        ({"group_list": 2 * ENDS}, "ends at 10, but x has only 6"),
        ({"group_list_type": 1}, "adds up to 11"),
        ({"group_list": torch.tensor([[3, 1]] * 3), "group_list_type": 2}, "takes 0 to 2"),
        ({"group_list": [3, 0, 2], "group_list_type": 1}, "unless group_list is a tensor"),
        ({"split_item": 4}, "split_item is 4"),
        ({"act_type": 3}, "act_type is 3"),
        ({"act_type": 1}, "only int8 with a per_token_scale"),
        ({"offset": [ones(3, 8)]}, "offset is not supported"),
        ({"activation_input": [X]}, "activation_input is not supported"),
        ({"activation_quant_scale": [X]}, "activation_quant_scale is not supported"),
        ({"activation_quant_offset": [X]}, "activation_quant_offset is not supported"),
        ({"scale": [ones(3, 8)]}, "scale is given, but must be None"),
        ({"antiquant_scale": [ones(3, 8)]}, "antiquant_scale is given"),
        ({"bias": [ones(8).int()]}, "first axis must be the 3 groups"),
        ({"output_dtype": FP32}, "output_dtype is torch.float32"),
        ({"output_dtype": None}, "scale is None"),
        (SCALED | {"output_dtype": BF16}, "scale is float32, but must be bfloat16"),
        (SCALED | {"per_token_scale": [ones(5)]}, "but x has 6 rows"),
        (SCALED | {"group_list": [3, 3, 5]}, "unless group_list is a tensor"),
        (SCALED | {"group_list": 0 * ENDS, "scale": [ones(3, 7)]}, "must be (8,)"),
        (FLOATS | {"bias": [normal(3, 8)]}, "bias is bfloat16, but must be float32"),
        (FLOATS | {"scale": [ones(3, 8)]}, "scale is given"),
        (FLOATS | {"weight": [WEIGHT]}, "antiquant_scale is None"),
        (FLOATS | {"group_list_type": 2}, "unless x is int8"),
        (FLOATS | {"tuning_config": [2]}, "unless x is int8"),
    ],
)
def test_refusals(changes, message):
    assert_refused(npu.npu_grouped_matmul, TO_INT32 | changes, message)
