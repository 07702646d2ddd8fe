"""PyPTO's combine gives the bits of `Exchange.combine`, and needs each of its points of order."""

import sys

import numpy as np
import pytest
from ml_dtypes import bfloat16

import moecomm
import ranks
from tests.examples.kernels import (
    KERNELS,
    assert_proved,
    kinds,
    lines_with,
    load,
    on_both_backends,
    without,
)
from tests.moecomm.command import spawn

SETS, WAITS = lines_with("combine", ".set_flag("), lines_with("combine", ".wait_flag(")
BARRIERS = lines_with("combine", ".order(")
POINTS = sorted([*zip(SETS, WAITS, strict=True), *((line,) for line in BARRIERS)])
at_two_sizes = pytest.mark.parametrize(
    "args",
    [
        pytest.param((1, 2), id="one core"),
        pytest.param((), id="two cores", marks=pytest.mark.slow),
    ],
)


def beside_the_exchange(rank, combine, core_counts):
    """Of 3 ranks with 3 experts each, the first gets most of the rows and the last gets none."""
    tokens, top_k, hidden = 5, 3, 16
    random = np.random.default_rng(rank.id)
    chances = np.array([8, 8, 8, 1, 1, 1]) / 27
    ids = np.array([random.choice(6, top_k, replace=False, p=chances) for _ in range(tokens)])
    weights = random.random((tokens, top_k), np.float32)
    x = random.standard_normal((tokens, hidden)).astype(bfloat16)
    spec = moecomm.ExchangeSpec(num_experts=9, hidden=hidden, top_k=top_k, max_tokens=tokens)
    exchange = moecomm.Exchange(rank, spec)
    got = exchange.dispatch(x, ids)
    y = random.standard_normal(got.x.shape).astype(bfloat16)
    expected = exchange.combine(y, got, weights)
    teams = {cores: rank.team(range(rank.size)) for cores in core_counts}  # for fresh names
    outputs = [
        combine(team, tokens, top_k, hidden)(y, got.source, weights, cores)
        for cores, team in teams.items()
    ]
    return len(y), expected, outputs


@on_both_backends
def test_it_gives_the_bits_of_the_exchange(backend):
    args = load("combine").Combine, (1, 2, 3, 7)
    results = ranks.run(beside_the_exchange, 3, args=args, backend=backend)
    rows = [count for count, _, _ in results]
    assert rows[0] > 2 * rows[1] > 0 == rows[2]
    for _, expected, outputs in results:
        assert [output.tobytes() for output in outputs] == [expected.tobytes()] * 4


def test_a_tie_is_rounded_away_from_zero():
    combine = load("combine").Combine

    def program(rank):
        rows = np.array([[1, -1], [2**-8, -(2**-8)]], bfloat16)
        source = np.array([(0, 0, 0), (0, 0, 1)])
        return combine(rank, 1, 2, 2)(rows, source, np.ones((1, 2), np.float32), 1)

    assert ranks.run(program, 1)[0].tolist() == [[1 + 2**-7, -1 - 2**-7]]


@pytest.mark.mpi
def test_it_runs_as_a_script():
    assert spawn(sys.executable, KERNELS / "combine.py").out == f"{[[0.5, 10.5, 20.5, 30.5]] * 2}\n"


@at_two_sizes
def test_it_is_clean(args):
    assert ranks.check(load("combine").main, 2, args=args, schedules=12).findings == []


@pytest.mark.slow
def test_it_is_proved_on_two_ranks_of_two_cores():
    assert_proved(load("combine").main, 2)


def test_it_has_eight_flags_and_four_barriers():
    assert (len(SETS), len(BARRIERS)) == (8, 4)
    assert [line + 1 for line in SETS] == WAITS


def kinds_without(lines, args):
    return kinds(ranks.check(without("combine", *lines).main, 2, args=args, schedules=1))


@at_two_sizes
@pytest.mark.parametrize("lines", POINTS, ids=str)
def test_each_point_of_order_is_needed(lines, args):
    assert "race" in kinds_without(lines, args)


@at_two_sizes
@pytest.mark.parametrize("line", sorted(SETS + WAITS))
def test_each_half_of_a_flag_is_needed(line, args):
    assert {"race", "flag"} <= kinds_without([line], args)
