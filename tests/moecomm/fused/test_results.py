"""The bits and the bytes of both operators, in every mode and on both backends."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import moecomm
import quant
import ranks
from tests.moecomm.fused.cases import (
    MODES,
    OPERATORS,
    Draw,
    all_rows,
    assert_right,
    bits,
    modes_of,
    perform,
    seeded_case,
    sent,
)
from tests.ranks.mpi_support import two_nodes, under_mpiexec

EVERY_MODE = [(operator, mode) for operator in OPERATORS for mode in modes_of(operator)]
both = pytest.mark.parametrize("operator", OPERATORS)


@pytest.mark.parametrize(("operator", "mode"), EVERY_MODE)
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_every_mode_in_the_simulator(operator, mode, seed):
    size = 2 + (EVERY_MODE.index((operator, mode)) + seed) % 3
    tiling, calls = seeded_case(operator, mode, size, seed)
    outputs = ranks.run(perform, size, args=(operator, tiling, calls), seed=seed)
    assert_right(operator, calls, outputs)


def perform_all(rank, cases):
    return [perform(rank, *case, name=f"case {n}") for n, case in enumerate(cases)], rank.nodes


def verify_on_mpi(size, step=1):
    """Returns the node of each rank."""
    cases = [(op, *seeded_case(op, mode, size, 0)) for op, mode in EVERY_MODE[size % step :: step]]
    results = ranks.run(perform_all, size, args=(cases,), backend="mpi")
    for number, (operator, _, calls) in enumerate(cases):
        assert_right(operator, calls, [outputs[number] for outputs, _ in results])
    return results[0][1]


@pytest.mark.slow
@pytest.mark.mpi
def test_every_mode_on_mpi():
    verify_on_mpi(3)


@pytest.mark.mpi
@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("size", [1, 2, 4, 5, 6, 7, 8])
def test_other_sizes_on_mpi(size):
    verify_on_mpi(size, step=3)


@pytest.mark.slow
@pytest.mark.mpi
def test_two_unequal_nodes_on_loopback():
    code = f"import {__name__} as tests; assert tests.verify_on_mpi(3, step=4) == (0, 0, 1)"
    done = under_mpiexec(3, "-c", code, timeout=100, **two_nodes("127.0.0.1:2,127.0.0.2:1"))
    assert done.returncode == 0, done.stderr


@both
def test_one_rank_is_one_matmul(operator):
    tiling, calls = seeded_case(operator, "int8, per token", 1, 0)
    [outputs] = ranks.run(perform, 1, args=(operator, tiling, calls))
    assert [*map(bits, outputs)] == [bits(quant.quant_matmul(**own)) for [own] in calls]


def test_a_worked_all_gather():
    def program(rank):
        a, scale = np.int8([[rank.id + 1, 1]]), np.float32([0.5 + rank.id])
        b = np.int8([[2], [10 * rank.id]])
        return moecomm.AllGatherMatmul(rank)(a, b, a_scale=scale).tolist()

    assert ranks.run(program, 2) == [[[1], [6]], [[6], [21]]]


@pytest.mark.parametrize(
    ("parts", "total"),
    [
        ((2.0**24, 1, -(2.0**24)), 0),  # float64 would give 1, and so would the reverse order
        ((2.0**24, -(2.0**24), 1), 1),
        ((256, 1, 1), 258),  # bfloat16 after each term would give 256
        ((256, 1, 0), 256),  # a tie goes to even
    ],
)
def test_parts_are_added_in_float32_in_rank_order_and_rounded_once(parts, total):
    def program(rank):
        a, b = np.full((3, 1), parts[rank.id], bfloat16), np.ones((1, 1), bfloat16)
        return moecomm.MatmulReduceScatter(rank)(a, b).item()

    assert ranks.run(program, 3) == [total] * 3


def test_a_part_is_not_rounded_before_it_travels():
    def program(rank):
        a = np.int8([[127, 127, 3] if rank.id else [-127, -127, -2]] * 2)  # 257 and -256
        return moecomm.MatmulReduceScatter(rank)(a, np.ones((3, 1), np.int8)).item()

    assert ranks.run(program, 2) == [1, 1]


@both
@pytest.mark.parametrize(("m", "k"), [(0, 4), (2, 0)], ids=["no rows", "no depth"])
@pytest.mark.parametrize("mode", ["bfloat16", "int8, per token", "MX bytes"])
def test_empty_operands(operator, m, k, mode):
    random = np.random.default_rng(0)
    calls = [[MODES[mode](Draw(random, m, k, 3)) for _ in range(2)] for _ in range(3)]
    assert_right(operator, calls, ranks.run(perform, 2, args=(operator, None, calls)))


@pytest.mark.parametrize("mode", ["float16", "int8, double", "MX bytes", "nvfp4"])
def test_gathered_gives_all_rows_of_the_last_call(mode):
    tiling, calls = seeded_case("all-gather", mode, 3, 0)

    def program(rank):
        matmul = moecomm.AllGatherMatmul(rank, tiling)
        for call in calls:
            out, own = matmul(**call[rank.id]), call[rank.id]
            a, a_scale = matmul.gathered()
            wanted = all_rows(call)["a"]
            assert bits(getattr(a, "codes", a)) == bits(getattr(wanted, "codes", wanted))
            assert bits(quant.quant_matmul(**own | {"a": a, "a_scale": a_scale})) == bits(out)

    ranks.run(program, 3)


@both
def test_on_a_team(operator):
    tiling, calls = seeded_case(operator, "dynamic int8", 2, 0)

    def program(rank):
        return rank.id != 1 and perform(rank.team([2, 0]), operator, tiling, calls)

    second, _, first = ranks.run(program, 3)
    assert_right(operator, calls, [first, second])


K, N, ROWS = 130, 7, 6


@pytest.mark.parametrize(
    ("operator", "mode", "row_bytes"),
    [
        ("all-gather", "bfloat16", 2 * K),
        ("all-gather", "int8, double", K),
        ("all-gather", "int8, per token", K + 4),
        ("all-gather", "dynamic int4", K // 2 + 4),
        ("all-gather", "block fp8", K + 5 * 4),
        ("all-gather", "MX bytes", K + 3 * 2),
        ("all-gather", "nvfp4", K // 2 + 9 + 4),
        ("reduce-scatter", "bfloat16", 4 * N),
        ("reduce-scatter", "mxfp4", 4 * N),
    ],
)
def test_each_row_goes_once_to_each_other_rank(operator, mode, row_bytes):
    tiling = moecomm.Tiling(tile=(2, 4), head_slices=2, tail_slices=2, tail_rows=1)
    height = ROWS if operator == "all-gather" else 3 * ROWS
    calls = [[MODES[mode](Draw(np.random.default_rng(0), height, K, N))] * 3] * 2

    def program(rank):
        perform(rank, operator, tiling, calls)
        return sent(rank)

    a_pair = len(calls) * ROWS * row_bytes
    assert ranks.run(program, 3) == (a_pair * (1 - np.eye(3, dtype=int))).tolist()
