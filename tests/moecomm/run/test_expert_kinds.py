"""Biases, clamped gates, a gated shared expert, and zero and copy experts, on seeded weights."""

import json
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import moecomm
import quant
import ranks
from moecomm._layer import layer
from moecomm._transport.formats import FORMATS
from moecomm._transport.protocol_names import BUILT_IN_PROTOCOLS
from tests.moecomm.files_support import refused
from tests.moecomm.plan.test_against_runs import assert_same

PLAIN = moecomm.Model(name="small", hidden=64, num_experts=6, top_k=3, width=32, layers=1)
CLAMPED = moecomm.SwiGlu(limit=0.75, alpha=1.702, bias=1.0)  # low enough to bite
KINDS = {
    "biases": {"biased_experts": True},
    "clamp": {"swiglu": CLAMPED},
    "shared clamp": {"shared_width": 16, "shared_swiglu": moecomm.SwiGlu(limit=0.5)},
    "gated shared": {"shared_width": 16, "gated_shared": True},
    "zero": {"zero_experts": 3},
    "copy": {"copy_experts": 3},
}
EVERYTHING = replace(PLAIN, **{key: value for k in KINDS.values() for key, value in k.items()})
SUM_IN_PARTS = ("hierarchical", "dedup")
SMALL = {"ranks": 3, "tokens": 7, "backend": "sim"}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def plain_expert(x, matrices, form, biases=(0, 0)):
    gate_up, down, first, second = (np.asarray(a, np.float64) for a in (*matrices, *biases))
    gate, up = np.split(gate_up @ x + first, 2)
    if form.limit:
        gate, up = np.minimum(gate, form.limit), np.clip(up, -form.limit, form.limit)
    return down @ (gate * sigmoid(form.alpha * gate) * (up + form.bias)) + second


def plain_token(x, model, weights):
    scores = np.exp(weights.router().astype(np.float64) @ x)
    chosen = np.argsort(-scores)[: model.top_k]
    total = np.zeros_like(x)
    for number, factor in zip(chosen, scores[chosen] / scores[chosen].sum(), strict=True):
        if number < model.num_experts:
            biases = weights.expert_biases(number) if model.biased_experts else (0, 0)
            total += factor * plain_expert(x, weights.expert(number), model.swiglu, biases)
        elif number >= model.num_experts + model.zero_experts:
            total += factor * x
    if model.shared_width:
        gate = sigmoid(weights.shared_gate().astype(np.float64) @ x) if model.gated_shared else 1
        total += gate * plain_expert(x, weights.shared(), model.shared_swiglu)
    return total


@pytest.mark.parametrize("kind", [*KINDS, "all"])
def test_each_kind_equals_a_plain_loop(tmp_path, kind):
    model = replace(PLAIN, **KINDS[kind]) if kind in KINDS else EVERYTHING
    x = np.random.default_rng(0).standard_normal((20, 64)).astype(ml_dtypes.bfloat16).astype(float)
    np.savez(tmp_path / "x.npz", hidden_states=x)
    run = moecomm.run(model=model, ranks=3, backend="sim", quant="none", input=tmp_path / "x.npz")
    expected = np.array([plain_token(row, model, moecomm.SeededWeights(model)) for row in x])
    assert run.verified and run.relative_error["float32"] < 0.01
    assert np.linalg.norm(run.output.astype(float) - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "flags",
    [
        *({"quant": name} for name in FORMATS),
        {"quant": "mxfp4", "expert_quant": "int8", "norm": True},
        {"quant": "int4", "expert_quant": "none", "dtype": "float16", "rounding": "rint"},
        {"quant": "mxfp8", "norm": True, "exchange_only": True},
        {"routing": "skew:1.5", "spare": 3},
        {"routing": "uniform", "ranks": 8, "tokens": 2},
        {"tokens": 0},
        pytest.param({"backend": "mpi"}, marks=pytest.mark.mpi),
    ],
    ids=str,
)
def test_all_kinds_at_once_are_verified(flags):
    run = moecomm.run(model=EVERYTHING, rounds=2, **SMALL | flags)
    assert run.verified and run.gross_error is None


@pytest.mark.parametrize("routing", ["model", "uniform", "skew:2"])
@pytest.mark.parametrize("protocol", BUILT_IN_PROTOCOLS)
def test_a_plan_equals_a_run(routing, protocol):
    model = EVERYTHING if protocol not in SUM_IN_PARTS else replace(EVERYTHING, copy_experts=0)
    flags = {"model": model, "ranks": 4, "ranks_per_node": 2, "tokens": 9, "spare": 2}
    flags |= {"routing": routing, "protocol": protocol}
    plan, run = moecomm.plan(**flags), moecomm.run(**flags, backend="sim", rounds=2)
    assert run.verified
    assert_same([plan.to_json()], [run.to_json()])


def test_zero_and_copy_experts_move_no_bytes():
    """Experts 6 to 8 add nothing, and 9 to 11 copy."""
    ids = np.array([[0, 6, 9], [11, 10, 8], [5, 7, 2], [-1, 9, 3]])
    with_them = moecomm.run(model=EVERYTHING, ranks=2, backend="sim", routing=ids)
    without = moecomm.run(model=PLAIN, ranks=2, backend="sim", routing=np.where(ids < 6, ids, -1))
    assert with_them.verified and with_them.combine.bytes == 4 * 64 * 2
    assert (with_them.dispatch, with_them.expert_load) == (without.dispatch, without.expert_load)


@pytest.mark.parametrize("kind", ["csv", "npy", "npz"])
def test_a_file_may_name_zero_and_copy_experts_and_no_more(tmp_path, kind):
    path = tmp_path / f"ids.{kind}"

    def rows(last):
        ids = np.array([[4, 6, 9], [5, 2, last]])
        if kind == "npz":
            np.savez(path, hidden_states=np.ones((2, 64)), topk_ids=ids)
        elif kind == "npy":
            np.save(path, ids)
        else:
            np.savetxt(path, ids, "%d", ",")
        given = {"input" if kind == "npz" else "routing": path}
        return moecomm.run(model=EVERYTHING, ranks=2, backend="sim", **given).expert_load.rows

    assert rows(11) == [0, 0, 1, 0, 1, 1]
    with refused("names expert 12, but the experts are 0 to 11"):
        rows(12)


@pytest.mark.parametrize(
    ("source", "lost"),
    [
        ("routed_expert", {"biases": ()}),
        ("routed_expert", {"swiglu": replace(CLAMPED, limit=None)}),
        ("shared_expert", {"gate": None}),
        ("shared_expert", {"swiglu": moecomm.SwiGlu()}),
    ],
    ids=str,
)
def test_ranks_that_leave_a_part_out_fail_verification(monkeypatch, source, lost):
    whole = getattr(layer, source)
    monkeypatch.setattr(layer, source, lambda *args: replace(whole(*args), **lost))
    assert not moecomm.run(model=EVERYTHING, **SMALL).verified


@pytest.mark.parametrize(("kernel", "lost"), [("grouped_matmul", "bias"), ("swiglu", "limit")])
def test_a_kernel_that_both_sides_share_is_audited(monkeypatch, kernel, lost):
    whole = getattr(quant, kernel)
    monkeypatch.setattr(quant, kernel, lambda *args, **more: whole(*args, **more | {lost: None}))
    assert "share a fault" in moecomm.run(model=EVERYTHING, **SMALL).mismatch


def test_the_json_describes_the_experts():
    model = json.loads(json.dumps(moecomm.plan(model=EVERYTHING).to_json()))["model"]
    assert model["swiglu"] == {"limit": 0.75, "alpha": 1.702, "bias": 1.0}
    assert (model["zero_experts"], model["copy_experts"], model["gated_shared"]) == (3, 3, True)


def test_a_layer_needs_a_spec_with_the_models_copy_experts():
    model = replace(PLAIN, copy_experts=2)
    spec = moecomm.ExchangeSpec(num_experts=6, hidden=64, top_k=3, max_tokens=1)

    def program(rank):
        with refused("the spec has copy_experts 0, but small has 2"):
            moecomm.Layer(rank, spec, model=model, weights=moecomm.SeededWeights(model))

    ranks.run(program, 1)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"zero_experts": -1}, "zero_experts is -1"),
        ({"copy_experts": 1.5}, "copy_experts is 1.5"),
        ({"copy_experts": 2, "top_k": 9}, "more than the 8 experts"),
        ({"swiglu": 7.0}, "must be a moecomm.SwiGlu"),
        ({"swiglu": moecomm.SwiGlu(limit=0)}, "swiglu has limit 0"),
        ({"shared_swiglu": moecomm.SwiGlu(alpha=float("nan"))}, "shared_swiglu has alpha nan"),
        ({"biased_experts": "yes"}, "must be True or False"),
    ],
)
def test_an_unsound_model_is_refused(fields, message):
    with refused(message):
        moecomm.plan(model=replace(PLAIN, **fields))
