"""Routing rules, on examples worked by hand. The router is the identity, so x is the logits."""

from types import SimpleNamespace

import numpy as np
import pytest

from moecomm._layer.router import Router
from moecomm._model.model import Gating, Model


def route(logits, learned=None, **gating):
    logits = np.atleast_2d(logits)
    size = logits.shape[1]
    model = Model(
        name="", hidden=size, num_experts=size, top_k=2, width=2, layers=1, gating=Gating(**gating)
    )
    weights = SimpleNamespace(router=lambda: np.eye(size), router_bias=lambda: np.array(learned))
    return Router(model, weights)(logits)


def logit(scores):
    return np.log(np.divide(scores, np.subtract(1, scores)))


def assert_routes(got, ids, weights):
    assert got[0].tolist() == [ids]
    np.testing.assert_allclose(got[1], [weights], rtol=1e-6)


def test_softmax_over_the_chosen_or_over_all():
    assert_routes(route(np.log([1, 4, 2, 3])), [1, 3], [4 / 7, 3 / 7])
    assert_routes(route(np.log([1, 4, 2, 3]), normalize=False), [1, 3], [0.4, 0.3])


def test_a_bias_on_the_logits_changes_the_weights():
    got = route(np.log([1, 4, 2, 3]), np.log([6, 1, 1, 1]), bias="logits")
    assert_routes(got, [0, 1], [0.6, 0.4])


def test_a_bias_on_the_choice_does_not():
    got = route(logit([0.2, 0.8, 0.5]), [0.7, 0, 0], scoring="sigmoid", bias="choice", scale=2.5)
    assert_routes(got, [0, 1], [0.5, 2])


def test_the_square_root_of_softplus():
    logits = np.log(np.expm1([1, 9, 4]))
    assert_routes(route(logits, scoring="sqrtsoftplus", normalize=False), [1, 2], [3, 2])
    assert_routes(
        route(logits, [2.5, 0, 0], scoring="sqrtsoftplus", bias="choice"), [0, 1], [0.25, 0.75]
    )
    assert_routes(route(np.log([1, 9, 4]) - 2000, scoring="sqrtsoftplus"), [1, 2], [0.6, 0.4])


@pytest.mark.parametrize(
    ("best", "ids", "weights"), [(2, [3, 2], [0.7, 0.6]), (1, [0, 1], [0.9, 0.1])]
)
def test_groups_are_ranked_on_their_best_scores(best, ids, weights):
    rule = {"scoring": "sigmoid", "normalize": False, "groups": 2, "group_best": best}
    assert_routes(route(logit([0.9, 0.1, 0.6, 0.7]), **rule), ids, weights)


@pytest.mark.parametrize("scoring", ["softmax", "sigmoid", "sqrtsoftplus"])
def test_ties_go_to_the_lower_number_even_where_scores_underflow(scoring):
    assert_routes(route(np.full(8, -1e4), scoring=scoring, groups=2), [0, 1], [0.5, 0.5])


def test_no_tokens():
    ids, weights = route(np.zeros((0, 4)), groups=2)
    assert ids.shape == weights.shape == (0, 2)
