import json

import numpy as np
import pytest

import moecomm
from moecomm._workload.balancer import node_placement
from tests.moecomm.files_support import refused

LOADS = np.array([143, 118, 120, 100, 129, 7, 85, 136, 191, 82, 132, 187, 101, 170, 63, 25])
# What rebalance_experts of DeepSeek's EPLB returns for them, with 4 groups, 2 nodes and 4 ranks.
EPLB = [[8, 10, 4, 5], [11, 7, 6, 9], [13, 1, 3, 15], [0, 2, 12, 14]]
EPLB_WITH_4_SPARE = [[7, 8, 8, 11, 9], [10, 4, 11, 6, 5], [2, 3, 13, 0, 15], [1, 12, 13, 0, 14]]
COUNTS = np.random.default_rng(0).lognormal(8, 0.7, 256)


def unordered(placement, parts):
    return sorted(map(sorted, np.reshape(placement, (parts, -1)).tolist()))


def deepseek(**options):
    return moecomm.plan(**{"model": "deepseek-v3", "load": COUNTS, "tokens": 8} | options)


def test_without_copies_the_ranks_hold_what_eplbs_hold():
    placement = node_placement(LOADS, ranks=4, spare=0, groups=4, nodes=2)
    assert unordered(placement, 4) == unordered(EPLB, 4)


def test_with_copies_the_nodes_hold_what_eplbs_hold_but_no_rank_an_expert_twice():
    placement = node_placement(LOADS, ranks=4, spare=4, groups=4, nodes=2)
    assert unordered(placement, 2) == unordered(EPLB_WITH_4_SPARE, 2)
    assert [len(set(held)) for held in placement] == [5] * 4


@pytest.mark.parametrize(
    ("options", "nodes"),
    [({}, 4), ({"ranks_per_node": 16}, 2), ({"ranks": 40, "shared_ranks": 8}, 4)],
)
def test_a_group_stays_on_one_node(tmp_path, options, nodes):
    path = tmp_path / "map.json"
    plan = deepseek(**{"ranks": 32} | options, spare=32, balancer="node", save_placement=path)
    devices = json.loads(path.read_text())["layer_list"][0]["device_list"]
    by_node = np.reshape([device["device_expert"] for device in devices], (nodes, -1))
    assert [len(set(experts // 32)) for experts in by_node] == [8 // nodes] * nodes
    assert plan.balance.balancer == "node"


def test_it_trades_evenness_for_fewer_bytes_between_nodes():
    by_node, overall = (
        deepseek(ranks=64, spare=64, protocol="hierarchical", balancer=balancer)
        for balancer in ("node", "global")
    )
    assert by_node.dispatch.bytes_between_nodes < 0.85 * overall.dispatch.bytes_between_nodes
    assert by_node.balance.after > overall.balance.after


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"ranks": 128}, "8 groups do not divide among 16 nodes of 8"),
        ({"ranks": 12}, "the nodes have 4 to 8 ranks"),
        ({"ranks": 32, "shared_ranks": 2}, "the nodes have 6 to 8 ranks"),
        ({"ranks": 4, "ranks_per_node": 1, "spare": 4}, "room for only 0 spare"),
        ({"ranks": 16, "model": "granite-1b", "load": None}, "form no groups"),
    ],
)
def test_where_it_cannot_work_the_global_one_runs_and_says_why(options, why):
    asked, plain = (
        deepseek(**{"spare": "auto"} | options, balancer=balancer)
        for balancer in ("node", "global")
    )
    assert (asked.balance, asked.rank_load) == (plain.balance, plain.rank_load)
    assert [why in note for note in asked.notes if note not in plain.notes] == [True]


def test_a_run_must_be_told_the_size_of_a_node():
    with refused("add --ranks-per-node"):
        moecomm.run(balancer="node", backend="sim")
