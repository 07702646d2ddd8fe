import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from moecomm._model.model import Model
from moecomm._workload.expert_map import write_expert_map
from moecomm._workload.placing import rank_imbalance
from moecomm._workload.workload import build_workload
from tests.moecomm.command import EXAMPLES
from tests.moecomm.files_support import refused

SMALL = Model(name="small", hidden=8, num_experts=4, top_k=1, width=8, layers=1)
GRANITE = replace(SMALL, num_experts=32, top_k=8, layers=24, moe_layers=())
RECORDING = str(EXAMPLES / "granite-routing.npy")


def build(routing, model=GRANITE, **options):
    defaults = {"ranks": 8, "tokens": None, "layer": None, "seed": 0}
    return build_workload(model, routing=routing, **defaults | options)


def test_the_router_is_asked_only_for_balancing():
    asked = []

    def own_ids(tokens):
        asked.append(tokens)
        return np.array([[0], [0], [1], [1]] * 2)

    plain = build("model", tokens=1024, own_ids=own_ids)
    assert (plain.tokens, plain.expert_ids, plain.placement, asked) == (1024, None, None, [])
    balanced = build("model", SMALL, ranks=2, tokens=8, balance=True, own_ids=own_ids)
    assert (balanced.expert_ids, asked) == (None, [8])
    assert vars(balanced.balance) == {
        "before": 2,
        "after": 1,
        "spare": 0,
        "fitted_tokens": 4,
        "held_out_tokens": 4,
        "balancer": "global",
    }


@pytest.mark.parametrize("routing", ["uniform", "skew:2"])
def test_the_seed_decides_the_ids(routing):
    first, again, other = (build(routing, seed=seed).expert_ids for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize("routing", ["skew:2.5", "2.5", "Skew=2.50"])
def test_spellings_of_a_skew(routing):
    workload = build(routing, tokens=1024)
    assert (workload.routing, workload.notes) == ("skew:2.5", ())
    assert np.bincount(workload.expert_ids.ravel()).max() == 2.5 * 1024 * 8 / 32


def test_a_skew_that_few_tokens_cannot_reach_is_noted():
    assert "skew is 4.00" in build("2", tokens=1).notes[0]


@pytest.mark.parametrize("tokens", [None, 0, 100, 600])
def test_a_recording_is_cut_or_repeated(tokens):
    workload, recorded = build(RECORDING, tokens=tokens, layer=10), np.load(RECORDING)[:, 10]
    assert workload.tokens == (256 if tokens is None else tokens)
    assert np.array_equal(workload.expert_ids, recorded[np.arange(workload.tokens) % 256])
    assert workload.routing == "granite-routing.npy, layer 10"
    assert len(workload.notes) == (tokens is not None)


@pytest.mark.parametrize(
    ("routing", "options", "message"),
    [
        ("unifrom", {}, "use model, uniform, a skew"),
        ("", {}, "cannot read ''"),
        ("gone.npy", {}, "no such file"),
        ("skew:much", {}, "write it like skew:2.5"),
        (
            "uniform",
            {"layer": 24},
            "layer 24 is out of range: 'small' has 24 layers; "
            "choose one of the MoE layers, 0 to 23",
        ),
        ("uniform", {"tokens": 10**12}, "the limit at top-8 is 8,388,608"),
        ("uniform", {"tokens": 1, "balance": True}, "needs at least 2"),
        ("uniform", {"spare": 3}, "use --spare 8,"),
        ("uniform", {"spare": 3, "balance": True}, "use --spare 0 or 8,"),
        ("uniform", {"spare": 3, "sweep": (2, 8, 9)}, "use --spare auto, since no one number"),
    ],
)
def test_refusals(routing, options, message):
    with refused(message):
        build(routing, **options)


@pytest.mark.parametrize(
    "routing", ["uniform", "skew:2", RECORDING], ids=["uniform", "skew", "file"]
)
def test_ids_that_would_not_fit_are_refused_before_they_are_made(monkeypatch, routing):
    tracemalloc.start()
    try:
        assert len(build(routing, tokens=1 << 15, balance=True).expert_ids) == 1 << 15
        peak = tracemalloc.get_traced_memory()[1]
        monkeypatch.setattr("moecomm._workload.choices.free_memory", lambda: peak * 9 // 10)
        tracemalloc.reset_peak()
        with refused("the routing of 32,768 tokens needs about"):
            len(build(routing, tokens=1 << 15, balance=True).expert_ids)
        assert tracemalloc.get_traced_memory()[1] < peak / 2
    finally:
        tracemalloc.stop()


def test_a_recording_is_not_called_missing_for_what_it_holds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ids").write_text("e0\n1\nno such file\n2\n")
    with refused("line 3, column 1: 'no such file' is no id"):
        build("ids", SMALL, ranks=2)


def test_senders_pick_their_copy_by_rank():
    # Rank 0 sends two rows to its own copy of expert 0; rank 1 sends one to its own, and none.
    ids = np.array([[0], [0], [0], [-1]])
    assert rank_imbalance(SMALL, ids, ranks=2, placement=((0, 1, 2), (0, 2, 3))) == 2 / 1.5


def test_held_out_tokens_never_shape_the_placement(tmp_path):
    ids = np.load(RECORDING)[:, 2]
    np.save(tmp_path / "other.npy", np.concatenate([ids[:128], 31 - ids[128:]]))
    whole = build(RECORDING, layer=2, spare=8)
    repeated = build(str(tmp_path / "other.npy"), tokens=1024, spare=8)
    assert repeated.placement == whole.placement
    assert repeated.balance.held_out_tokens == 128


def test_the_balancer_is_compared_with_a_given_map(tmp_path):
    first = build("skew:3", spare=8)
    write_expert_map(tmp_path / "map.json", [first.placement])
    assert build("uniform", placement=tmp_path / "map.json").placement == first.placement
    again = build("skew:3", placement=tmp_path / "map.json", balance=True)
    assert (again.balance.before, again.balance.spare) == (first.balance.after, 8)


@pytest.mark.parametrize("spare", [0, 8])
def test_the_balancer_lowers_granites_held_out_imbalance(spare):
    before, after = [], []
    for layer, held_out in enumerate(np.load(RECORDING)[128:].transpose(1, 0, 2)):
        workload = build(RECORDING, layer=layer, spare=spare, balance=True)
        rows = [0] * 8
        for token, experts in enumerate(held_out.tolist()):
            for expert in experts:
                holders = [rank for rank, held in enumerate(workload.placement) if expert in held]
                rows[holders[token // 16 % len(holders)]] += 1
        before.append(np.bincount(held_out.ravel() // 4).max() / 128)
        after.append(max(rows) / 128)
        assert (workload.balance.before, workload.balance.after) == (before[-1], after[-1])
        worse = "On 8 ranks, balancing made the held-out tokens' load less even."
        assert (worse in workload.notes) == (after[-1] > before[-1])
    assert np.mean(after) < 0.85 * np.mean(before)


def test_a_thousand_ranks_need_little_memory():
    tracemalloc.start()
    try:
        workload = build(
            "uniform", replace(GRANITE, num_experts=256), ranks=1024, tokens=1024 * 128, spare=768
        )
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()
    assert np.shape(workload.placement) == (1024, 1)
