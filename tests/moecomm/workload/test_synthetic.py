from collections import Counter

import numpy as np
import pytest

from moecomm._model.model import Model
from moecomm._workload.synthetic import skewed_ids, skewed_model_ids, uniform_ids
from tests.moecomm.files_support import refused


def all_differ(ids):
    return all(len(set(token)) == len(token) for token in ids.tolist())


def test_uniform_draws_every_ordered_choice_equally_often():
    seen = Counter(map(tuple, uniform_ids(60_000, 5, 3, np.random.default_rng(0)).tolist()))
    assert all_differ(np.array(list(seen)))
    assert len(seen) == 5 * 4 * 3
    assert all(abs(count - 1000) < 130 for count in seen.values())  # four standard deviations


def test_any_possible_skew_is_met_to_the_nearest_row():
    rng = np.random.default_rng(0)
    for _ in range(200):
        experts, tokens = int(rng.integers(1, 70)), int(rng.integers(0, 200))
        top_k = int(rng.integers(1, min(experts, 9) + 1))
        skew = rng.choice([1, experts / top_k, rng.uniform(1, experts / top_k)])
        ids = skewed_ids(tokens, experts, top_k, skew, rng)
        loads = np.bincount(ids.ravel(), minlength=experts)
        assert ids.shape == (tokens, top_k) and len(loads) == experts and all_differ(ids)
        assert abs(loads.max() - skew * loads.mean()) < 1


def test_the_skew_is_among_the_experts_that_get_rows():
    rng = np.random.default_rng(0)
    for _ in range(200):
        experts, zeros, copies, tokens = rng.integers([2, 0, 1, 1], [20, 9, 30, 99]).tolist()
        top_k = int(rng.integers(1, experts + zeros + copies + 1))
        unsent = {"zero_experts": zeros, "copy_experts": copies}
        model = Model(
            name="", hidden=1, width=1, layers=1, num_experts=experts, top_k=top_k, **unsent
        )
        skew = 1.5 if 3 * top_k <= model.num_ids else 1
        ids = skewed_model_ids(tokens, model, skew, rng)
        assert ids.shape == (tokens, top_k) and all_differ(ids) and ids.max() < model.num_ids
        loads = np.bincount(ids[ids < experts], minlength=experts)
        assert abs(loads.max() - skew * loads.mean()) < 1
        assert abs(loads.sum() / tokens - top_k * experts / model.num_ids) < 1


def test_skewed_experts_do_not_travel_in_fixed_company():
    chosen = np.eye(16)[skewed_ids(20_000, 16, 4, 1, np.random.default_rng(0))].sum(axis=1)
    together = (chosen.T @ chosen)[~np.eye(16, dtype=bool)]
    np.testing.assert_allclose(together, 20_000 * (4 / 16) * (3 / 15), rtol=0.2)


@pytest.mark.parametrize("skew", [0.5, 4.01, float("nan"), float("inf")])
def test_an_impossible_skew_is_refused_with_the_bound(skew):
    with refused("between 1 and 4:"):
        skewed_ids(10, 8, 2, skew, np.random.default_rng(0))
