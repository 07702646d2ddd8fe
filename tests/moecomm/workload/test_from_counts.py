"""Traffic that is made from counts, and tokens that are counted once though they repeat."""

import tracemalloc
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import moecomm
from moecomm._model.model import Gating, Model
from moecomm._workload import counts as counts_module
from moecomm._workload.choices import Choices
from moecomm._workload.workload import build_workload
from tests.marks import first_quick
from tests.moecomm.files_support import refused

COUNTS = np.random.default_rng(0).lognormal(8, 0.7, (58, 256)).astype(np.int64)
SMALL = Model(
    name="small",
    hidden=32,
    num_experts=12,
    top_k=3,
    width=8,
    layers=1,
    gating=Gating(groups=4, top_groups=2),
)
SMALL_COUNTS = [9, 3, 4, 4, 5, 0, 6, 2, 8, 3, 3, 7]


def deepseek(**options):
    return moecomm.plan(model="deepseek-v3", load=COUNTS, **options)


def test_it_is_labelled_and_each_expert_gets_its_share_to_the_nearest_row():
    plan = deepseek(ranks=48, tokens=128, layer=10)
    assert plan.routing == "made from counts in an array, layer 10"
    assert "cannot tell which experts a token chose" in plan.notes[0]
    expected = COUNTS[7] / COUNTS[7].sum() * 48 * 128 * 8
    assert np.abs(plan.expert_load.rows - expected).max() < 1


@pytest.mark.parametrize("tokens", [4096, 4099])
def test_a_large_batch_follows_the_counts_without_its_ids_being_made(tokens):
    tracemalloc.start()
    try:
        plan = deepseek(ranks=320, tokens=tokens, spare=64, protocol="hierarchical")
        assert tracemalloc.get_traced_memory()[1] < 320 * tokens * 8 * 8 / 2
    finally:
        tracemalloc.stop()
    rows = np.array(plan.expert_load.rows)
    assert rows.sum() == 320 * tokens * 8
    assert np.abs(rows - COUNTS[0] / COUNTS[0].sum() * rows.sum()).max() < 0.002 * rows.mean()
    assert plan.rank_load.imbalance == pytest.approx(plan.balance.after, rel=0.05)


@pytest.mark.parametrize("limited", [True, False])
def test_the_tokens_obey_the_group_limit(limited):
    options = {"ranks": 2, "tokens": 400, "routing": "model", "layer": None, "seed": 0}
    made = build_workload(SMALL, load=np.array(SMALL_COUNTS), group_limit=limited, **options)
    assert max(len(set(token)) for token in (made.expert_ids // 3).tolist()) == 3 - limited


@pytest.mark.parametrize(
    ("counts", "note"),
    [
        (
            [50, *[5] * 10, 0],
            "Expert 0 has 50.0% of the counts, but at top-3 none can have over 33",
        ),
        ([1, 0, 0] * 4, "33% of the rows go to other experts than the counts say"),
    ],
)
def test_counts_that_no_tokens_can_have_are_noted(counts, note):
    assert moecomm.plan(model=SMALL, load=counts, ranks=4).notes[1].startswith(note)


def test_the_balancer_uses_the_counts_themselves():
    # Expert 0 gets both spare slots. Its copies serve 2, 1 and 1 of the 4 senders.
    model = replace(SMALL, num_experts=2, top_k=1, gating=Gating())
    for tokens in (0, 1, 500):
        plan = moecomm.plan(model=model, load=[900, 100], ranks=4, spare=2, tokens=tokens)
        assert vars(plan.balance) == {
            "before": 900 / 250,
            "after": 450 / 250,
            "spare": 2,
            "fitted_tokens": 1000,
            "held_out_tokens": 0,
            "balancer": "global",
        }


def test_all_layers_of_a_sweep_read_the_file_once(command, tiny_model, tmp_path, monkeypatch):
    np.save(tmp_path / "counts.npy", np.array([[9, 1, 1, 1, 1, 5], [3] * 6, [1, 1, 9, 5, 1, 1]]))
    opened, original = [], counts_module.mapped_npy
    monkeypatch.setattr(counts_module, "mapped_npy", lambda *a: opened.append(a) or original(*a))
    flags = ("--model", tiny_model, "--load", tmp_path / "counts.npy", "--tokens", 9, "--json")
    plans = command("plan", *flags, "--layer", "all", "-n", "2,3").json["plans"]
    assert len(opened) == 1 and plans[0]["routing"] == "made from counts in counts.npy"
    alone = command("plan", *flags, "--layer", plans[1]["layer"], "-n", 3).json
    assert alone["dispatch"] == plans[1]["dispatch"]


def test_counts_and_a_routing_are_one_too_many():
    with refused("--load makes the routing, but --routing gives one too"):
        deepseek(routing="skew:2")


def test_the_counts_are_not_overwritten(tmp_path):
    np.save(path := tmp_path / "counts.npy", COUNTS)
    with refused("--load"):
        moecomm.plan(model="deepseek-v3", load=path, csv=path)


def test_distinct_tokens_stand_for_all_tokens():
    rng = np.random.default_rng(0)
    for trial in range(300):
        ranks, size, tokens, batches = rng.integers([1, 1, 0, 1], [5, 12, 40, 3]).tolist()
        if trial % 2:
            choices = Choices(pool=np.arange(size)[:, None], ranks=ranks, tokens=tokens)
            shares = np.array_split(np.arange(tokens) % size, ranks)
        else:
            pool, tokens = np.arange(ranks * size)[:, None], tokens + size
            choices = Choices(pool=pool, ranks=ranks, tokens=ranks * tokens, block=size)
            shares = [rank * size + np.arange(tokens) % size for rank in range(ranks)]
        assert choices.all().ravel().tolist() == np.concatenate(shares).tolist()
        for number, (ids, senders) in enumerate(choices.distinct(batches)):
            halves = [np.array_split(share, batches)[number].tolist() for share in shares]
            expected = Counter((rank, id) for rank, half in enumerate(halves) for id in half)
            found = zip(senders.ranks, ids[:, 0], senders.times, strict=True)
            assert {(rank, id): times for rank, id, times in found} == expected


@pytest.mark.parametrize("protocol", ["counter", "hierarchical", "dedup"])
@pytest.mark.parametrize(("micro_batches", "tokens"), [(1, 135), (2, 135), (2, 140)])  # or alike
@pytest.mark.parametrize("source", first_quick(["load", "routing"]))
def test_repeated_tokens_are_planned_as_run(monkeypatch, source, protocol, micro_batches, tokens):
    monkeypatch.setattr("moecomm._workload.from_counts._MOST_DISTINCT_TOKENS", 200)
    given = SMALL_COUNTS if source == "load" else np.arange(21).reshape(7, 3) * 5 % 12
    options = {"model": SMALL, "ranks": 5, "ranks_per_node": 2, "tokens": tokens, "spare": 3}
    options |= {source: given, "protocol": protocol, "micro_batches": micro_batches}
    plan, run = moecomm.plan(**options), moecomm.run(backend="sim", exchange_only=True, **options)
    assert run.verified and plan.routing == run.routing
    assert (plan.dispatch.matrix, plan.combine.matrix) == (run.dispatch.matrix, run.combine.matrix)
    assert (plan.rank_load, plan.expert_load) == (run.rank_load, run.expert_load)
