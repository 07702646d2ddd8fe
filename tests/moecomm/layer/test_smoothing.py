"""Smoothing by expert, undone in the weights of the first matmul."""

from dataclasses import replace

import numpy as np
import pytest

import moecomm
import ranks
from moecomm._layer import layer
from moecomm._layer.smoothing import smoothing_table
from tests.moecomm.layer.support import (
    BF16,
    MODEL,
    SMALL,
    WEIGHTS,
    batch,
    error,
    layer_of,
    routed_sum,
    spec_of,
    through,
)

ROUTED = replace(MODEL, shared_width=0)
ONES = np.ones((6, 70), np.float32)


def test_the_table_is_the_root_of_the_ratio_of_column_maxima():
    x = batch(0, 9)[0]
    x[:, 3], x[2, 5], x[4, 6] = 0, np.inf, np.nan
    table = smoothing_table(MODEL, WEIGHTS, [x[:4], x[4:]])
    for (expert, column), factor in np.ndenumerate(table):
        of_tokens = max(1e-5, *(abs(v) for v in x[:, column].astype(float) if np.isfinite(v)))
        of_weights = max(abs(v) for v in WEIGHTS.expert(expert)[0][:, column].astype(float))
        assert factor == pytest.approx((of_weights / of_tokens) ** 0.5, rel=1e-6)


def test_the_weights_undo_any_table():
    x, ids, factors = batch(2, 5)
    table = np.random.default_rng(0).uniform(0.5, 2, (6, 70)).astype(np.float32)
    options = {
        "model": ROUTED,
        "weights": moecomm.SeededWeights(ROUTED),
        "smooth": table,
        "expert_quant": "none",
    }
    output = through(spec_of(quant="int8"), 2, x, ids, factors, **options)
    assert error(output, routed_sum(x, ids, factors)) < 0.03


@pytest.mark.parametrize("flags", [{}, {"quant": "int8-asym", "micro_batches": 2}], ids=str)
def test_it_lowers_the_error_of_tokens_with_an_outlying_column(tmp_path, flags):
    x = np.random.default_rng(0).standard_normal((24, 70))
    x[:, 7] *= 100
    np.savez(tmp_path / "in.npz", hidden_states=x.astype(np.float32))
    flags = SMALL | flags | {"model": ROUTED, "tokens": None, "input": tmp_path / "in.npz"}
    plain, smoothed = (moecomm.run(**flags, expert_quant="none", smooth=s) for s in (False, True))
    assert smoothed.verified and smoothed.dispatch == plain.dispatch
    assert smoothed.relative_error.float32 < plain.relative_error.float32 / 2


@pytest.mark.slow
def test_a_rank_may_smooth_for_more_experts_than_one_call_of_the_quantiser_takes():
    model = moecomm.Model(name="many", hidden=8, num_experts=1030, top_k=10, width=2, layers=1)
    routing = np.r_[1029:-1:-1, 1020:1030].reshape(-1, 10)
    assert moecomm.run(model=model, ranks=1, routing=routing, smooth=True, backend="sim").verified


def test_weights_that_do_not_undo_it_fail_verification(monkeypatch):
    monkeypatch.setattr(layer, "folded", lambda expert, factors: expert)
    assert not moecomm.run(**SMALL, smooth=True).verified


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"quant": "fp8"}, "with quant 'fp8', but it needs integers: use one of int8"),
        ({"protocol": "dedup"}, "to a rank once and sums there, so it cannot smooth"),
        ({"exchange_only": True}, "no expert runs, since --exchange-only was given"),
    ],
)
def test_a_run_that_cannot_smooth_is_refused(flags, message):
    with pytest.raises(moecomm.InputError, match=message):
        moecomm.run(**SMALL, **flags, smooth=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"smooth": ONES[:5]}, r"must be float32 \(6, 70\)"),
        ({"smooth": ONES.astype(BF16)}, "smooth is bfloat16"),
        ({"smooth": ONES * 0}, "smooth holds 0.0, but weights are divided by it"),
        ({"smooth": ONES * np.nan}, "smooth holds nan"),
        ({"smooth": ONES, "exchange_only": True}, "only the experts' weights undo it"),
    ],
)
def test_a_layer_refuses_a_bad_table(options, message):
    def program(rank):
        with pytest.raises(moecomm.InputError, match=message):
            layer_of(rank, spec_of(quant="int8"), **options)

    ranks.run(program, 1)
