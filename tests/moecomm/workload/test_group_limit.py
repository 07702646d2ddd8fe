"""Made-up routing keeps a token to as few groups as the model's router does."""

import hashlib
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import moecomm
from moecomm._layer.router import Router
from moecomm._model.model import Gating, Model
from moecomm._model.presets import PRESETS
from moecomm._workload.group_limit import GroupLimit, group_limit_of
from moecomm._workload.proportional import Proportional
from moecomm._workload.synthetic import limited_uniform_ids
from moecomm._workload.workload import build_workload

DEEPSEEK = PRESETS["deepseek-v3"]
LIMIT = GroupLimit(groups=8, top_groups=4, size=32, best=2)


def ids_of(model, routing, tokens=512, **options):
    options = {"ranks": 1, "layer": None, "seed": 0} | options
    return build_workload(model, routing=routing, tokens=tokens, **options).expert_ids


def blocks_used(ids, size):
    return np.array([len({expert // size for expert in token}) for token in ids.tolist()])


def obeys(ids, limit):
    within = (blocks_used(ids, limit.size) <= limit.top_groups).all()
    return within and (blocks_used(ids, 1) == ids.shape[1]).all()


def random_models(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        groups, size = rng.integers([2, 1], [7, 9]).tolist()
        top_groups = int(rng.integers(1, groups))
        copies = int(rng.integers(size)) if rng.random() < 0.2 else 0
        yield Model(
            name="m",
            hidden=1,
            width=1,
            layers=1,
            num_experts=groups * size - copies,
            copy_experts=copies,
            top_k=int(rng.integers(1, top_groups * size + 1)),
            gating=Gating(groups=groups, top_groups=top_groups),
        )


def test_only_fewer_groups_than_all_are_a_limit():
    assert group_limit_of(DEEPSEEK) == LIMIT
    assert group_limit_of(replace(DEEPSEEK, gating=Gating(groups=8, top_groups=8))) is None


@pytest.mark.parametrize("routing", ["uniform", "skew:1"])
def test_any_limit_is_obeyed(routing):
    for number, model in enumerate(random_models(100)):
        ids = ids_of(model, routing, tokens := number * 3, seed=number)
        assert ids.shape == (tokens, model.top_k) and obeys(ids, group_limit_of(model))
        assert ((ids >= 0) & (ids < model.num_ids)).all()


def test_uniform_favours_no_choice():
    ids = limited_uniform_ids(24_000, GroupLimit(2, 1, 4), 3, np.random.default_rng(0))
    seen = Counter(map(tuple, ids.tolist()))
    assert len(seen) == 2 * 4 * 3 * 2
    assert all(abs(count - 500) < 90 for count in seen.values())  # four standard deviations


@pytest.mark.parametrize("routing", ["uniform", "skew:1"])
def test_tokens_spread_as_the_routers_do(routing):
    model = replace(DEEPSEEK, hidden=2048)
    x = np.random.default_rng(0).standard_normal((3000, model.hidden), np.float32)
    routed, _ = Router(model, moecomm.SeededWeights(model, 0))(x)
    made = ids_of(model, routing, 20_000)
    for size in (64, 32, 16, 4):
        expected = blocks_used(routed, size).mean()
        assert blocks_used(made, size).mean() == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("skew", [1, 2.5, 12, 32])
@pytest.mark.parametrize("tokens", [512, 9000])
def test_a_skew_keeps_its_loads(skew, tokens):
    limited, free = (ids_of(DEEPSEEK, f"skew:{skew}", tokens, group_limit=on) for on in (1, 0))
    assert obeys(limited, LIMIT) and not obeys(free, LIMIT)
    assert sorted(np.bincount(limited.ravel())) == sorted(np.bincount(free.ravel()))


@pytest.mark.parametrize("limit", [LIMIT, None])
@pytest.mark.parametrize("tokens", [500, 4096, 10_000])
def test_totals_are_in_proportion_to_the_nearest_row(limit, tokens):
    for seed in range(4):
        weights = np.random.default_rng(seed).lognormal(0, 0.7, 256)
        weights[::7] = 0
        ids = Proportional(weights, 8, limit, seed).ids(tokens)
        loads = np.bincount(ids.ravel(), minlength=256)
        assert np.abs(loads - weights / weights.sum() * tokens * 8).max() < 1
        assert not loads[::7].any() and obeys(ids, limit or GroupLimit(1, 1, 256))


def test_an_expert_gets_one_row_of_a_token_at_most():
    ids = Proportional(np.array([100, 3, 1, 0]), 2, None, 0).ids(40)
    assert np.bincount(ids.ravel(), minlength=4).tolist() == [40, 30, 10, 0]


def test_the_limit_wins_over_weights_that_break_it():
    ids = Proportional(1.0 * (np.arange(256) % 32 == 0), 8, LIMIT, 0).ids(5000)
    assert obeys(ids, LIMIT) and np.count_nonzero(ids % 32 == 0) == 4 * 5000


@pytest.mark.parametrize(
    ("routing", "digest"), [("uniform", "f0632635b8f83ac7"), ("skew:3", "0c6dadfba78fbcff")]
)
def test_without_a_limit_the_ids_are_the_first_releases(routing, digest):
    unlimited = replace(DEEPSEEK, gating=Gating())
    for ids in (ids_of(DEEPSEEK, routing, group_limit=False), ids_of(unlimited, routing)):
        assert hashlib.sha256(ids.tobytes()).hexdigest()[:16] == digest


def test_a_token_crosses_to_no_more_nodes_than_it_has_groups():
    def crossings(**options):
        plan = moecomm.plan(model="deepseek-v3", ranks=64, protocol="hierarchical", **options)
        return plan.combine.bytes_between_nodes / (2 * 7168) / plan.tokens

    # Without the limit, a token misses a node with the chance C(224, 8) / C(256, 8) = 0.338.
    assert crossings(group_limit=False) == pytest.approx(7 * (1 - 0.338), rel=0.01)
    assert 3.4 < crossings() < 4 * 7 / 8
