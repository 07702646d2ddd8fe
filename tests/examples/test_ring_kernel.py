"""DeepEP's ring delivers each row in order, and needs its credits."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import ranks
from tests.examples.kernels import assert_proved, kinds, lines_with, load, on_both_backends, without


def dispatch(rank, ring, x, goes_to):
    return ring(rank, 9, 6, slots=3, chunk=2).dispatch(x[rank.id], goes_to[rank.id])


@on_both_backends
def test_each_rank_gets_its_rows_in_order(backend):
    random = np.random.default_rng(0)
    x = [random.standard_normal((tokens, 6)).astype(bfloat16) for tokens in (9, 0, 7)]
    goes_to = [random.random((len(rows), 3)) < (1, 0.5, 0.3) for rows in x]
    results = ranks.run(dispatch, 3, args=(load("ring").Ring, x, goes_to), backend=backend)
    for peer, received in enumerate(results):
        sent = [rows[chosen[:, peer]] for rows, chosen in zip(x, goes_to, strict=True)]
        assert [rows.tolist() for rows in received] == [rows.tolist() for rows in sent]


def test_it_is_clean():
    main = load("ring").main
    assert ranks.run(main, 2) == [[10, 11, 12], [0, 1, 2]]
    assert ranks.check(main, 3, args=(5, 3, 2), schedules=12).findings == []


@pytest.mark.parametrize("size", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_it_is_proved(size):
    assert_proved(load("ring").main, size)


@pytest.mark.parametrize("line", lines_with("ring", ".order(", "self.wait_for_room("))
def test_the_credit_and_both_releases_are_needed(line):
    report = ranks.check(without("ring", line).main, 2, schedules=4)
    assert "race" in kinds(report) and "window 'ring'" in str(report)


def test_a_chunk_larger_than_the_ring_never_finds_room():
    assert kinds(ranks.check(load("ring").main, 2, args=(3, 2, 3), schedules=1)) == {"deadlock"}
