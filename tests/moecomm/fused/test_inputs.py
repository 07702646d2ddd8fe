"""Bad input gets one line, sends nothing, and leaves the operator usable."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

import quant
import ranks
from moecomm import AllGatherMatmul, InputError, MatmulReduceScatter, Tiling
from tests.marks import BACKENDS
from tests.moecomm.fused.cases import OPERATORS, sent

both = pytest.mark.parametrize("operator", OPERATORS)
A, B = np.ones((4, 6), np.int8), np.ones((6, 3), np.int8)
TWO_SLICES = Tiling(head_slices=2)
ASYMMETRIC = quant.dynamic_quant(np.ones((4, 6), bfloat16), symmetric=False)
NEAR_THE_TOP = np.full(3, 2**31 - 1000, np.int32)

ALWAYS_BAD = [
    ({"a": np.float32(A)}, "a has dtype float32"),
    ({"a": None}, "a has dtype object"),
    ({"a": [[1], [1, 2]]}, "inhomogeneous"),
    ({"a": A[0]}, "must have two axes"),
    ({"a": ASYMMETRIC}, "use symmetric=True"),
    ({"a": A.astype(bfloat16)}, "quantise both, or neither"),
    ({"b": B.T}, "a has K = 6 and b has K = 3"),
    ({"b": B[:, :0]}, "b has N = 0"),
    ({"a_scale": np.ones(3, np.float32)}, "one per token"),
    ({"bias": np.ones(4, np.float32)}, "one per output channel"),
    ({"transpose_b": "no"}, "transpose_b is 'no'"),
    ({"dtype": "bf16"}, "dtype is 'bf16'"),
    ({"dtype": np.int16}, "dtype is int16"),
]
BAD = [(operator, *case) for operator in OPERATORS for case in ALWAYS_BAD] + [
    ("all-gather", {"a": A[:3]}, "head_slices is 2, but must divide the 3 rows"),
    ("all-gather", {"bias": NEAR_THE_TOP, "dtype": np.int32}, "a sum could be 2,147,580,952"),
    ("reduce-scatter", {"a": A[:2]}, "head_slices is 2, but must divide the 1 rows"),
    ("reduce-scatter", {"a": A[:3]}, "a has 3 rows, .* 2 ranks .*: pad it with 1 more"),
    ("reduce-scatter", {"dtype": np.int32}, "dtype is int32, but the parts are added as floats"),
]


def assert_refused(rank, matmul, message, **arguments):
    before = sent(rank)
    with pytest.raises(InputError, match=message) as refusal:
        matmul(**{"a": A, "b": B} | arguments)
    assert "\n" not in str(refusal.value) and sent(rank) == before


def assert_usable(matmul):
    assert (matmul(A, B) == (6 if isinstance(matmul, AllGatherMatmul) else 12)).all()


@pytest.mark.parametrize(("operator", "arguments", "message"), BAD)
def test_one_rank_makes_a_bad_call_and_tries_again(operator, arguments, message):
    def program(rank):
        matmul = OPERATORS[operator](rank, TWO_SLICES)
        for culprit in range(2):  # before the window is there, and after
            if rank.id == culprit:
                assert_refused(rank, matmul, message, **arguments)
            assert_usable(matmul)

    ranks.run(program, 2)


CHANGES = [
    ("all-gather", {"a": A[:2]}, r"a is int8 \[2, 6\]"),
    ("all-gather", {"a": A.view(float8_e4m3fn), "b": B.view(float8_e4m3fn)}, "a is float8_e4m3fn"),
    ("all-gather", {"a_scale": np.ones(4, np.float32)}, r"a_scale float32 \[4\]"),
    ("reduce-scatter", {"b": B[:, :2]}, r"the product is \[4, 2\]"),
]


@pytest.mark.parametrize(("operator", "arguments", "form"), CHANGES)
def test_a_later_call_must_fit_the_window(operator, arguments, form):
    def program(rank):
        matmul = OPERATORS[operator](rank)
        assert_usable(matmul)
        assert_refused(rank, matmul, f"{form}.*, but the window of '{operator}'", **arguments)
        assert_usable(matmul)

    ranks.run(program, 2)


def disagree(rank):
    for number, (operator, arguments, form) in enumerate(CHANGES):
        matmul = OPERATORS[operator](rank, name=f"matmul {number}")
        message = f"^on rank 0 .*, but on rank 1 .*{form}.*: make them the same$"
        assert_refused(rank, matmul, message, **(arguments if rank.id else {}))
        assert_usable(matmul)


@pytest.mark.parametrize("backend", BACKENDS)
def test_ranks_that_disagree_are_all_told(backend):
    ranks.run(disagree, 2, backend=backend)


def test_ranks_need_the_same_slices():
    def program(rank):
        matmul = AllGatherMatmul(rank, Tiling(tail_slices=2 * rank.id, tail_rows=rank.id))
        assert_refused(rank, matmul, r"slices of 1 x 4 rows, .* slices of 1 x 2 \+ 2 x 1 rows")

    ranks.run(program, 2)


@both
def test_ranks_need_not_have_the_same_tiles_or_cores(operator):
    def program(rank):
        assert_usable(OPERATORS[operator](rank, Tiling(tile=(1 + rank.id, 2), cores=3 - rank.id)))

    ranks.run(program, 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda rank: AllGatherMatmul(rank, (2, 2)), r"tiling is \(2, 2\), but it must be a"),
        (lambda rank: MatmulReduceScatter(rank, name=1), "name is 1, but it must be a string"),
        (lambda rank: AllGatherMatmul(rank).gathered(), "has gathered nothing yet"),
        (lambda rank: [AllGatherMatmul(rank) for _ in "ab"], "'all-gather' is already in use"),
        (lambda rank: AllGatherMatmul(rank, name=f"mine{rank.id}"), "mine0.*mine1"),
    ],
)
def test_bad_operators(make, message):
    def program(rank):
        with pytest.raises(InputError, match=message) as refusal:
            make(rank)
        assert "\n" not in str(refusal.value)

    ranks.run(program, 2)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tile": 8}, "tile is 8, but it must be a pair"),
        ({"tile": (8, 0)}, r"tile\[1\] is 0"),
        ({"cores": 0}, "cores is 0"),
        ({"cores": 1025}, "cores is 1,025, but the most is 1,024"),
        ({"head_slices": 1.5}, "head_slices is 1.5"),
        ({"tail_rows": 2}, "a tail needs both"),
        ({"split": "yes"}, "split is 'yes', but it must be \"auto\" or a pair"),
    ],
)
def test_bad_tilings(fields, message):
    with pytest.raises(InputError, match=message):
        Tiling(**fields)
