"""A model's shared experts on ranks of their own."""

from dataclasses import replace

import numpy as np
import pytest

import moecomm
from moecomm._exchange.packing import Packer
from tests.moecomm.layer.support import (
    MODEL,
    SMALL,
    WEIGHTS,
    batch,
    error,
    routed_sum,
    spec_of,
    textbook,
    through,
)


@pytest.mark.parametrize(("experts", "holders"), [(1, 1), (1, 2), (2, 2), (3, 3)])
def test_the_output_is_the_textbooks_however_the_width_is_cut(experts, holders):
    x, ids, factors = batch(1, 5)
    ids[0], ids[1] = [-1, -1], [-1, 3]
    exact = routed_sum(x, ids, factors)
    for token in np.flatnonzero((ids != -1).any(axis=1)):
        exact[token] += textbook(WEIGHTS.shared(), x[token])
    output = through(spec_of(shared_experts=experts, shared_ranks=holders), 5, x, ids, factors)
    assert error(output, exact) < 0.01 and not output[0].any()


def test_unquantised_it_gives_the_bits_of_a_local_shared_expert():
    local, sent = (moecomm.run(**SMALL, quant="none", shared_ranks=count) for count in (0, 2))
    assert sent.verified and sent.output.tobytes() == local.output.tobytes()
    # Ranks 0 and 2 send their 5 tokens to rank 0. All 15 tokens' 2 routed rows go to rank 2.
    assert sent.rank_load.rows == [10, 5, 30]


def test_a_dropped_shared_row_fails_verification(monkeypatch):
    pad = Packer.with_shared
    monkeypatch.setattr(Packer, "with_shared", lambda self, array, _: pad(self, array, 0))
    assert not moecomm.run(**SMALL, shared_ranks=1).verified


def test_a_placement_is_of_the_other_ranks(tmp_path):
    flags = SMALL | {"ranks": 5, "shared_ranks": 1, "routing": "skew:2"}
    with pytest.raises(moecomm.InputError, match=r"do not divide over 4 ranks.* use --spare 2"):
        moecomm.run(**flags, balance=True)
    saved = moecomm.run(**flags, spare=2, save_placement=tmp_path / "map.json")
    read = moecomm.run(**flags, placement=tmp_path / "map.json")
    assert read.verified and read.dispatch == saved.dispatch
    with pytest.raises(moecomm.InputError, match="3 ranks besides the shared ones: use -n 6"):
        moecomm.run(**flags | {"shared_ranks": 2}, placement=tmp_path / "map.json")


@pytest.mark.parametrize("call", [moecomm.run, moecomm.plan])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"shared_ranks": 3}, "is 3, but the routed experts need at least one of the 3 ranks"),
        ({"model": replace(MODEL, shared_width=0)}, "'small' has no shared expert: leave"),
        ({"protocol": "hierarchical"}, "shared_ranks is 1, but protocol 'hierarchical' does not"),
    ],
)
def test_what_cannot_work_is_refused(call, flags, message):
    with pytest.raises(moecomm.InputError, match=message):
        call(**{"model": MODEL, "ranks": 3, "shared_ranks": 1} | flags)


def test_a_width_that_does_not_divide_is_refused():
    with pytest.raises(Exception, match="12, has no 5 equal parts"):
        through(spec_of(shared_experts=5, shared_ranks=5), 6, *batch(0, 1))


def test_advice_on_spare_experts_says_that_shared_ranks_do_not_count():
    with pytest.raises(moecomm.InputError, match="over 3 ranks besides the shared ones, which"):
        moecomm.plan(model="deepseek-v3", ranks=4, shared_ranks=1, spare=1)
