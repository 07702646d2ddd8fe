"""What torch_npu's dispatch and combine refuse, and their findings."""

import re

import numpy as np
import pytest

import moecomm
from moecomm._clients.chips import A2, A3, A5
from tests.moecomm.clients.moe_rank import MoeRank
from tests.moecomm.clients.simulated_group import BFLOAT16, errors_of, torch

HIERARCHY = {"comm_alg": "hierarchy"}
MASK = np.array([True, True, False])
TOKENS = np.ones((3, 1024), BFLOAT16)


def floats(*shape):
    return np.ones(shape, np.float32)


def refusal_of_dispatch(chip, size, sizes, changes, **variables):
    def program(rank, name):
        if rank.id == 0:  # a refused call sends nothing, so it needs no other rank
            MoeRank(rank, name, **sizes).dispatch(**changes)

    return errors_of(program, size, chip=chip, **variables)[0]


@pytest.mark.parametrize(
    ("chip", "changes", "words"),
    [
        (A3, {"x": floats(3, 1024)}, "x is float32, but must be float16 or bfloat16"),
        (A3, {"x": TOKENS[None]}, "x has shape (1, 3, 1024), but must be (B, H)"),
        (A3, {"x": TOKENS[:2]}, "expert_ids has shape (3, 2), but must be (2, K)"),
        (A3, {"expert_ids": np.int64([[0, 1]] * 3)}, "expert_ids is int64, but must be int32"),
        (A3, {"expert_ids": np.int32([[0, 4]] * 3)}, "[0, 1] is 4, but the ids are 0 to 3"),
        (A3, {"expert_ids": np.int32([[0, -1]] * 3)}, "[0, 1] is -1"),
        (A3, {"expert_ids": np.int32([[1, 1]] * 3)}, "names expert 1 twice"),
        (A3, {"ep_world_size": 4}, "ep_world_size is 4, but must be 2"),
        (A3, {"ep_rank_id": 1}, "ep_rank_id is 1, but must be 0"),
        (A3, {"moe_expert_num": 5}, "use a multiple of 2"),
        (A3, {"moe_expert_num": 10**12}, "takes 1 to 1024"),
        (A3, {"zero_expert_num": 2**31}, "routed and special experts is 2147483652"),
        (A3, {"copy_expert_num": -1}, "copy_expert_num is -1"),
        (A3, {"global_bs": 7}, "global_bs is 7, but must be 0, or a multiple"),
        (A3, {"global_bs": 4}, "that is at least 6"),
        (A3, {"global_bs": 8, "x_active_mask": MASK}, "with x_active_mask it must be 0 or 6"),
        (A3, {"x_active_mask": MASK[[0, 2, 1]]}, "true for token 2 after a false"),
        (A3, {"x_active_mask": MASK[:2]}, "must be (3,) or (3, 2)"),
        (A3, {"x_active_mask": np.int32(MASK)}, "x_active_mask is int32"),
        (A3, {"elastic_info": floats(1)}, "elastic_info is not supported"),
        (A3, {"performance_info": np.int64([0, 0])}, "performance_info is not supported"),
        (A3, {"tp_world_size": 2}, "tp_world_size=2 is not supported"),
        (A3, {"tp_rank_id": 1}, "tp_rank_id is 1"),
        (A3, {"group_tp": 3}, "group_tp is 3"),
        (A3, {"expert_shard_type": 1}, "expert_shard_type is 1"),
        (A3, {"expert_token_nums_type": 2}, "expert_token_nums_type is 2, but must be 0 or 1"),
        (A3, {"shared_expert_num": 2}, "must be 0 or 1 when shared_expert_rank_num is 0"),
        (A3, {"shared_expert_num": 5, "shared_expert_rank_num": 1}, "takes 0 to 4"),
        (A3, {"shared_expert_num": 0, "shared_expert_rank_num": 1}, "must be a multiple"),
        (A3, {"shared_expert_rank_num": 2}, "takes 0 to 1"),
        (A3, {"shared_expert_num": "1"}, "shared_expert_num is '1', but must be a whole number"),
        (A3, {"expert_scales": floats(3, 3)}, "expert_scales has shape (3, 3)"),
        (A3, {"scales": floats(4, 1024)}, "must be None with quant_mode 0"),
        (A3, {"scales": floats(5, 1024), "quant_mode": 2}, "must be (4, 1024)"),
        (A3, {"quant_mode": 4}, "quant_mode is 4, but must be 0 or 2 on Ascend910_93"),
        (A3, {"quant_mode": 2, "y_dtype": 292}, "must be 'int8' with quant_mode 2"),
        (A3, {"comm_alg": "fullmesh"}, "comm_alg is 'fullmesh'"),
        (A2, {"comm_alg": "fullmesh_v2"}, "comm_alg is 'fullmesh_v2'"),
        (A2, {"shared_expert_rank_num": 1}, "shared_expert_rank_num needs Ascend910_93"),
        (A2, {"const_expert_num": 1}, "const_expert_num needs Ascend910_93"),
        (A5, HIERARCHY, "comm_alg is 'hierarchy'"),
        (A5, {"quant_mode": 1}, "scales is None, but must be a tensor"),
        (A5, {"quant_mode": 3}, "must be 'float8_e4m3fn' or 'float8_e5m2' with quant_mode 3"),
        (A5, {"quant_mode": 2, "y_dtype": 290}, "hifloat8 is not supported"),
        (A5, {"quant_mode": 4, "y_dtype": 292, "scales": floats(4, 1024)}, "scales is given"),
        (A5, {"x_dtype": 292}, "x_dtype is not supported"),
        (A5, {"scales_dtype": 293}, "scales_dtype is not supported"),
    ],
)
def test_dispatch_refuses_an_argument(chip, changes, words):
    error = refusal_of_dispatch(chip, 2, {}, changes)
    assert error.startswith("npu_moe_distribute_dispatch_v2: ") and words in error


@pytest.mark.parametrize(
    ("chip", "size", "sizes", "words"),
    [
        (A3, 1, {}, "2 to 768 ranks, not 1"),
        (A3, 2, {"tokens": 0}, "there are 0 tokens"),
        (A3, 2, {"tokens": 513}, "at most 512 tokens a rank, not 513"),
        (A3, 2, {"hidden": 512}, "1,024 to 8,192 elements"),
        (A5, 2, {"hidden": 8200}, "at most 8,192 elements"),
        (A3, 2, {"top_k": 17, "moe_expert_num": 32}, "at most 16 experts a token"),
        (A3, 2, {"top_k": 13, "moe_expert_num": 32, "comm_alg": "fullmesh_v2"}, "at most 12"),
        (A3, 3, {"moe_expert_num": 1024, "shared_expert_rank_num": 2}, "are 3,072"),
        (A2, 2, {"hidden": 1000}, "a multiple of 32 elements"),
        (A2, 2, {"tokens": 257, "suffix": ""}, "at most 256 tokens"),
        (A2, 2, HIERARCHY, "16, 32 or 64 ranks, not 2"),
        (A2, 2, HIERARCHY | {"x_active_mask": MASK}, "not support a 1-D x_active_mask"),
        (A3, 2, HIERARCHY | {"x_active_mask": np.ones((3, 2), bool)}, "a 2-D x_active_mask"),
        (A3, 2, HIERARCHY | {"zero_expert_num": 1}, "not support zero_expert_num"),
        (A3, 2, HIERARCHY | {"shared_expert_rank_num": 1}, "not support shared_expert_rank_num"),
        (A2, 16, HIERARCHY, "expert_scales is None"),
        (A2, 16, HIERARCHY | {"quant_mode": 2, "scales": floats(32, 1024)}, "not support scales"),
    ],
)
def test_dispatch_keeps_to_the_chips_limits(chip, size, sizes, words):
    assert words in refusal_of_dispatch(chip, size, sizes, {})


def test_a_window_beyond_hccl_buffsize_is_refused_with_the_value_of_the_plan():
    sizes = {"hidden": 7168, "top_k": 8, "moe_expert_num": 256, "global_bs": 16 * 128}
    error = refusal_of_dispatch(A3, 16, sizes, {})
    assert "HCCL_BUFFSIZE is 200 MiB" in error and "1,002,438,656 bytes" in error
    plan = moecomm.plan(model="deepseek-v3", ranks=16, tokens=128)
    assert f"set HCCL_BUFFSIZE={plan.hccl_buffsize_mib} " in error


@pytest.mark.parametrize(("buffsize", "words"), [(6, None), (5, "=7 "), ("6M", "whole number")])
def test_a_window_that_just_fits_is_taken(buffsize, words):
    def program(rank, name):  # 2 * (128 * 2 * 2 rows of 2 KiB, and 2 MiB)
        me = MoeRank(rank, name, global_bs=256)
        me.combine(me.dispatch())

    for error in errors_of(program, 2, chip=A2, HCCL_BUFFSIZE=buffsize):
        assert error is None if words is None else words in error


CONST = {"const_expert_num": 1, "ori_x": TOKENS}
SHARED_RANK = {"shared_expert_rank_num": 1}
UNSUFFIXED = {"suffix": ""}


@pytest.mark.parametrize(
    ("chip", "common", "changes", "words"),
    [
        (A3, {}, {"expand_x": np.ones((12, 1024), np.int8)}, "expand_x is int8"),
        (A3, {}, {"expand_x": TOKENS}, "expand_x has 3 rows, but needs all 12"),
        (A3, {}, {"expand_scales": floats(3)}, "expand_scales has 3 rows"),
        (A3, {}, {"expert_scales": np.ones((3, 2), BFLOAT16)}, "expert_scales is bfloat16"),
        (A3, {}, {"tp_send_counts": floats(1)}, "tp_send_counts is float32"),
        (A3, {}, {"ep_send_counts": np.int32([1, 2, 3])}, "has shape (3,), but must be (4,)"),
        (A2, {}, {"ep_send_counts": np.int32([1, 2, 3])}, "has 3 elements, but needs 4"),
        (A3, {}, {"ep_send_counts": np.int32([2, 1, 1, 3])}, "is not a running sum"),
        (A3, {}, {"ep_send_counts": np.int32([0, 0, 0, 13])}, "of at most 12 rows"),
        (A3, {}, {"ep_send_counts": np.int32([12] * 4)}, "describe different rows"),
        (A3, {}, {"assist_info_for_combine": np.zeros(36, np.int32)}, "but needs 1536"),
        (A3, {}, {"comm_alg": "fullmesh_v2"}, "must be '' or 'hierarchy'"),
        (A3, {}, {"comm_quant_mode": 4}, "comm_quant_mode is 4, but must be 0 or 2"),
        (A2, {}, {"comm_quant_mode": 2}, "must be 0 with fullmesh on Ascend910B"),
        (A2, {}, {"shared_expert_x": TOKENS}, "shared_expert_x needs Ascend910_93"),
        (A3, {}, {"shared_expert_x": TOKENS[:2]}, "must be (3, 1024)"),
        (A3, SHARED_RANK, {"shared_expert_x": TOKENS}, "when shared_expert_rank_num is not 0"),
        (A3, {}, {"copy_expert_num": 1}, "ori_x is None"),
        (A3, {}, CONST, "const_expert_alpha_1 is None"),
        (A3, {}, CONST | {"const_expert_alpha_1": TOKENS[0, :1]}, "must be (1, 1024)"),
        (A3, {}, {"const_expert_v": TOKENS}, "must be None when const_expert_num is 0"),
        (A3, {}, {"performance_info": np.int64([0, 0])}, "performance_info is not supported"),
        (A3, UNSUFFIXED, {"activation_scale": floats(1)}, "activation_scale is given"),
        (A3, UNSUFFIXED, {"weight_scale": floats(1)}, "weight_scale is given"),
        (A3, UNSUFFIXED, {"group_list": np.int64([1])}, "group_list is given"),
        (A3, UNSUFFIXED, {"out_dtype": 1}, "out_dtype is 1"),
        (A3, UNSUFFIXED, {"group_list_type": 1}, "group_list_type is 1"),
    ],
)
def test_combine_refuses_an_argument(chip, common, changes, words):
    def program(rank, name):
        me = MoeRank(rank, name, **common)
        me.combine(me.dispatch(), **changes)

    for error in errors_of(program, 2, chip=chip):
        assert error.startswith("npu_moe_distribute_combine") and words in error


def test_a_hierarchical_combine_refuses_some_arguments():
    def program(rank, name):
        me = MoeRank(rank, name, **HIERARCHY)
        outputs = me.dispatch(expert_scales=me.weights)
        for changes, words in [
            ({"expand_scales": None}, "expand_scales is None"),
            ({"ori_x": TOKENS}, "does not support ori_x"),
            ({"shared_expert_x": TOKENS}, "does not support shared_expert_x"),
        ]:
            with pytest.raises(RuntimeError, match=words):
                me.combine(outputs, **changes)

    assert errors_of(program, 16, HCCL_BUFFSIZE=500) == [None] * 16


LINE = r"\(simulated_group\.py:\d+\)"


@pytest.mark.parametrize(
    ("odd", "usual_words", "odd_words"),
    [
        ({"tokens": 2}, "global_bs 0 and 3 tokens", "global_bs 0 and 2 tokens"),
        ({"global_bs": 12}, "global_bs 0 and 3 tokens", "global_bs 12"),
        ({"moe_expert_num": 3}, "moe_expert_num 6", "moe_expert_num 3"),
        ({"shared_expert_rank_num": 1}, "shared_expert_rank_num 0", "shared_expert_rank_num 1"),
        ({"hidden": 2048}, "hidden size 1024", "hidden size 2048"),
        ({"top_k": 3}, "top-k 2", "top-k 3"),
        ({"dtype": np.float16}, "dtype bfloat16", "dtype float16"),
        ({"quant_mode": 2}, "quant_mode 0", "quant_mode 2"),
        ({"comm_alg": "fullmesh_v2"}, "comm_alg fullmesh_v1", "comm_alg fullmesh_v2"),
        ({"expert_scales": floats(3, 2)}, "expert_scales None", "expert_scales given"),
    ],
)
def test_a_term_that_differs_between_ranks_is_one_finding(odd, usual_words, odd_words):
    def program(rank, name):
        MoeRank(rank, name, **(odd if rank.id == 1 else {})).dispatch()

    (finding,) = set(errors_of(program, 3))
    call = f"npu_moe_distribute_dispatch_v2 {LINE} with"
    assert re.match(
        f"mismatch: ranks 0 and 2 call {call} {usual_words}, but rank 1 calls {call} {odd_words},",
        finding,
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            lambda rank: {"global_bs": 0},
            f"with global_bs 6, but it answers .* {LINE} with global_bs 8",
        ),
        (lambda rank: {"zero_expert_num": 1}, "with zero_expert_num 1, but it answers"),
        (lambda rank: {"comm_quant_mode": 2 * rank.id}, "rank 1 calls .* with comm_quant_mode 2"),
    ],
)
def test_a_term_that_differs_in_combine_is_one_finding(changes, words):
    def program(rank, name):
        me = MoeRank(rank, name, global_bs=8)
        me.combine(me.dispatch(), **changes(rank))

    (finding,) = set(errors_of(program, 2))
    assert finding.startswith("mismatch: ") and re.search(words, finding)


@pytest.mark.parametrize("suffix", ["", "_v2"])
@pytest.mark.parametrize("chip", [A2, A3])
@pytest.mark.parametrize(
    "changes",
    [
        {"expert_ids": np.int32([[0, 1], [2, 3], [0, 3]])},
        {"expert_ids": np.int32([[2, 3], [0, 1], [0, 2]])},  # the same counts and places
        {"x_active_mask": MASK},
    ],
)
def test_a_combine_with_other_ids_or_another_mask_is_a_finding(chip, suffix, changes):
    def program(rank, name):
        me = MoeRank(rank, name, suffix=suffix)
        me.ids = np.int32([[0, 1], [2, 3], [0, 2]])
        me.combine(me.dispatch(), **(changes if rank.id else {}))

    innocent, finding = errors_of(program, 2, chip=chip)
    assert innocent is None
    assert re.match(
        f"mismatch: in npu_moe_distribute_combine{suffix} {LINE}, rank 1's ids", finding
    )


def test_an_expand_idx_built_for_other_ids_is_a_finding():
    def program(rank, name):
        me = MoeRank(rank, name, suffix="")
        me.ids = np.int32([[0, 1], [2, 3], [0, 2]])
        me.combine(me.dispatch(), expand_idx=torch.zeros((3, 2), dtype=torch.int32))

    for finding in errors_of(program, 2, chip=A2):
        assert "make token 2 its row 1 for expert 0, but expand_idx has 0 there" in finding
