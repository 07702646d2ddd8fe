"""Weights of a user's own class, which has only the methods that every model needs."""

from dataclasses import replace

import pytest

import moecomm
import ranks
from moecomm._model.model import Weights
from tests.moecomm.layer.support import MODEL, WEIGHTS, batch, layer_of, spec_of, through


class Plain:
    router, router_bias, norm = WEIGHTS.router, WEIGHTS.router_bias, WEIGHTS.norm
    expert, shared = WEIGHTS.expert, WEIGHTS.shared


def test_a_type_checker_asks_for_no_further_method():
    assert [name for name in dir(Weights) if name[0] != "_" and not hasattr(Plain, name)] == []


def test_they_give_the_bits_of_the_weights_that_they_wrap():
    own, seeded = (through(spec_of(), 2, *batch(0, 5), weights=w) for w in (Plain(), WEIGHTS))
    assert own.tobytes() == seeded.tobytes()


@pytest.mark.parametrize(
    ("field", "method"), [("biased_experts", "expert_biases"), ("gated_shared", "shared_gate")]
)
def test_every_rank_is_told_of_a_method_that_the_model_needs(field, method):
    def program(rank):
        with pytest.raises(moecomm.InputError, match=f"no method {method}, .*: add it to Plain"):
            layer_of(rank, spec_of(), model=replace(MODEL, **{field: True}), weights=Plain())

    ranks.run(program, MODEL.num_experts + 1)  # the last holds no expert
