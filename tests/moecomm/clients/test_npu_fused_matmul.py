"""npu_all_gather_base_mm and npu_mm_reduce_scatter_base."""

import numpy as np
import pytest

import moecomm
import quant
from moecomm._clients.chips import A2, A3
from tests.moecomm.clients.simulated_group import (
    BFLOAT16,
    as_array,
    as_tensor,
    assert_bits,
    call,
    errors_of,
    run_group,
    torch,
)

GATHER, SCATTER = "npu_all_gather_base_mm", "npu_mm_reduce_scatter_base"
M, K, N = 8, 256, 24


def operands(seed, dtype):
    random = np.random.default_rng(seed)
    return [(20 * random.normal(size=shape)).astype(dtype) for shape in ((M, K), (K, N))]


@pytest.mark.parametrize("dtype", [BFLOAT16, np.float16])
def test_a_16_bit_gather_gives_torchs_own_product(dtype):
    rows = np.concatenate([operands(seed, dtype)[0] for seed in range(4)])

    def program(rank, name):
        a, b = operands(rank.id, dtype)
        common = {"self": a, "x2": b, "hcom": name, "world_size": 4}
        product, gathered = call(GATHER, **common, bias=np.zeros(N, dtype))
        assert_bits(gathered, rows)
        assert_bits(product, as_array(as_tensor(rows) @ as_tensor(b)))
        again, nothing = call(GATHER, **common, gather_output=False)
        assert torch.equal(again, product) and nothing.shape == (0,)

    run_group(program, 4)


@pytest.mark.parametrize("dtype", [BFLOAT16, np.float16])
def test_a_16_bit_scatter_gives_the_bits_of_the_fused_matmul(dtype):
    def program(rank, name):
        a, b = operands(rank.id, dtype)
        out = call(SCATTER, self=a, x2=np.asfortranarray(b), hcom=name, world_size=4)
        assert_bits(out, moecomm.MatmulReduceScatter(rank)(a, b, dtype=dtype))

    run_group(program, 4)


@pytest.mark.parametrize("per_token", [False, True])
@pytest.mark.parametrize(
    ("packed", "output_dtype", "dtype"),
    [(False, None, BFLOAT16), (False, torch.float16, np.float16), (True, None, np.float16)],
)
def test_int8_gives_the_bits_of_the_fused_matmuls(per_token, packed, output_dtype, dtype):
    def program(rank, name):
        a, b = operands(rank.id, np.int8)
        random = np.random.default_rng(rank.id)
        a_scale, b_scale = random.random(M, np.float32), random.random(N, np.float32) / 8
        b_scale = quant.pack_scale(b_scale) if packed else b_scale
        ours = {"a_scale": a_scale if per_token else None, "b_scale": b_scale, "dtype": dtype}
        theirs = {
            "self": a,
            "x2": b,
            "hcom": name,
            "world_size": 2,
            "x1_scale": a_scale[:, None] if per_token else None,
            "x2_scale": (b_scale.view(np.int64) if packed else b_scale)[None],
            "output_dtype": output_dtype,
            "comm_mode": "aiv",
        }
        gather = moecomm.AllGatherMatmul(rank)
        product, gathered = call(GATHER, **theirs)
        assert_bits(product, gather(a, b, **ours))
        assert_bits(gathered, gather.gathered()[0])
        assert_bits(call(SCATTER, **theirs), moecomm.MatmulReduceScatter(rank)(a, b, **ours))

    run_group(program, 2, chip=A2)


A, B = operands(0, np.float16)
SCALE = np.ones((1, N), np.float32)
INT8 = dict(zip(("self", "x2"), operands(0, np.int8), strict=True))
INT8 |= {"x2_scale": SCALE, "comm_mode": "aiv"}
REFUSED_BY_BOTH = [
    (A2, {"world_size": 16}, "must be 2, 4 or 8 on Ascend910B"),
    (A3, {"world_size": 3}, "must be 2, 4, 8, 16 or 32"),
    (A3, {"world_size": 4}, "must be 2, the number of ranks in the group"),
    (A3, {"self": A[:, :255], "x2": B[:255]}, "k is 255, but Ascend910_93 takes 256 to 65534"),
    (A3, {"self": np.float32(A)}, "x1 is float32"),
    (A3, {"self": np.asfortranarray(A)}, "x1 is transposed"),
    (A3, {"x2": B.astype(BFLOAT16)}, "x2 is bfloat16, but must be float16"),
    (A3, {"x2": B.T}, "must be (256, n)"),
    (A3, {"bias": B[0]}, "bias is not zero"),
    (A3, {"comm_turn": 1}, "comm_turn is 1"),
    (A3, {"comm_mode": "ccu"}, "comm_mode is 'ccu'"),
    (A3, {"x2_scale": SCALE}, "must be None with 16-bit operands"),
    (A3, {"output_dtype": torch.bfloat16}, "must be 'float16', as x1 is"),
    (A3, INT8 | {"comm_mode": None}, "must be 'aiv' with int8 operands"),
    (A3, INT8 | {"x2_scale": None}, "x2_scale is None"),
    (A3, INT8 | {"x1_scale": SCALE}, "must be (8, 1)"),
    (A3, INT8 | {"output_dtype": torch.float32}, "must be 'bfloat16' or 'float16'"),
    (A3, INT8 | {"x2_scale": np.int64(SCALE), "output_dtype": torch.bfloat16}, "a packed x2_scale"),
]


@pytest.mark.parametrize(
    ("operator", "chip", "changes", "words"),
    [
        *((operator, *case) for operator in (GATHER, SCATTER) for case in REFUSED_BY_BOTH),
        (GATHER, A3, {"gather_index": 1}, "gather_index is 1"),
        (GATHER, A3, {"gather_output": False, "comm_mode": "aiv"}, "gather_output is False"),
        (SCATTER, A3, {"reduce_op": "max"}, "reduce_op is 'max'"),
        (SCATTER, A3, {"self": A[:7]}, "pad it with 1 more"),
    ],
)
def test_an_argument_is_refused(operator, chip, changes, words):
    def program(rank, name):
        call(operator, **{"self": A, "x2": B, "hcom": name, "world_size": 2} | changes)

    for error in errors_of(program, 2, chip=chip):
        assert error.startswith(f"{operator}: ") and words in error


@pytest.mark.parametrize(
    ("operator", "words"), [(GATHER, "x1 of shape (4, 256)"), (SCATTER, "of shape (4, 24)")]
)
def test_shapes_that_differ_between_ranks_are_one_finding(operator, words):
    def program(rank, name):
        call(operator, self=A[: 4 if rank.id else 8], x2=B, hcom=name, world_size=2)

    (finding,) = set(errors_of(program, 2))
    assert finding.startswith(f"mismatch: rank 0 calls {operator} (") and words in finding
