"""The time model, on worked examples and against published measurements."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import moecomm
from moecomm._plan.timing import Link, busiest_link
from moecomm._plan.topology import TOPOLOGIES

H800 = TOPOLOGIES["h800-cx7"]
MANUAL = Path(__file__).parents[3] / "docs" / "time-model.md"
# Microseconds at 8, 16 and 32 ranks, from DeepEP's docs/legacy.md and sgl-kernel-npu's README.
PUBLISHED = {
    "h800-cx7": {"quant": "fp8", "dispatch": [77, 118, 155], "combine": [114, 195, 273]},
    "ascend-a3": {"quant": "int8", "dispatch": [132, 139, 153], "combine": [126, 135, 151]},
}


def link(sent, nodes=(0, 0, 1, 1)):
    hop = np.zeros((4, 4), np.int64)
    for pair, size in sent.items():
        hop[pair] = size
    return busiest_link(hop, nodes, H800)


def test_bytes_to_oneself_use_no_link():
    assert link({(1, 1): 10**9}) is None


def test_links_are_full_duplex():
    assert link({(0, 2): 50_000, (2, 0): 50_000}).time_us == 1


def test_senders_queue_at_one_receiver_and_receivers_at_one_sender():
    assert link({(0, 3): 50_000, (1, 3): 100_000}) == Link(
        3, "between_nodes", "receive", 150_000, 50, 3
    )
    assert link({(1, 2): 50_000, (1, 3): 100_000}) == Link(
        1, "between_nodes", "send", 150_000, 50, 3
    )


def test_the_two_kinds_of_link_work_at_once_and_the_slower_counts():
    assert link({(0, 1): 160_000, (0, 2): 100_000}).time_us == 2
    assert link({(0, 1): 480_000, (0, 2): 100_000}).time_us == 3


def test_a_mesh_uses_only_the_links_to_ranks_that_take_part():
    hop = np.zeros((10, 10), np.int64)
    hop[0, 1], hop[8, 9] = 480_000, 160_000
    mesh = replace(H800, mesh=True)
    assert busiest_link(hop[:8, :8], [0] * 8, mesh).time_us == 3
    slowest = busiest_link(hop, [0] * 8 + [1] * 2, mesh)
    assert (slowest.rank, slowest.time_us) == (8, pytest.approx(7))


@pytest.mark.parametrize(
    ("keys", "experts", "protocol", "extra_us"),
    [
        ("between_nodes_latency_us = 9\nwithin_node_latency_us = 2", [0, 31], "counter", 9),
        ("between_nodes_latency_us = 9\nwithin_node_latency_us = 2", None, "counter", 2),
        ("between_nodes_latency_us = 9", [0, 31], "hierarchical", 9),
        ("dispatch_expert_us = 0.25\ncombine_expert_us = 0.25", [0, 31], "counter", 8),
        # Rows of 64 bfloat16 values come back.
        ("combine_us_per_row_kb = 10", [0, 31], "counter", (0, 1.28)),
        ("peer_us = 1.5", [0, 31], "counter", 6),
        # Rank 0 holds both experts of all 4 tokens.
        ("row_us = 0.5", [0, 1], "counter", 4),
        ("row_us = 0.5", [0, 1], "dedup", 2),
        ("tflops = 100\nmemory_gb_per_s = 900\ngpu = true", [0, 31], "counter", 0),
    ],
)
def test_what_each_optional_key_adds(tmp_path, keys, experts, protocol, extra_us):
    model = moecomm.Model(name="small", hidden=64, num_experts=32, top_k=2, width=64, layers=1)
    at_home = [[0, 8], [0, 8], [16, 24], [16, 24]]
    routing = np.array([experts] * 4 if experts else at_home)
    plain = (
        "version = 1\nranks_per_node = 2\nwithin_node_gb_per_s = 1\nbetween_nodes_gb_per_s = 1\n"
        "dispatch_fixed_us = 20\ncombine_fixed_us = 30\n"
    )
    times = []
    for text in (plain, plain + keys):
        (file := tmp_path / "lab.toml").write_text(text)
        plan = moecomm.plan(model=model, ranks=4, routing=routing, protocol=protocol, topology=file)
        times.append(np.array([plan.dispatch.time_us, plan.combine.time_us]))
    assert times[1] - times[0] == pytest.approx(np.broadcast_to(extra_us, 2))


def test_hops_add_up(command):
    plan = command("plan", "-n", 16, "--protocol", "hierarchical", "--json").json
    for phase in (plan["dispatch"], plan["combine"]):
        first, second = (hop["bytes"] / hop["gb_per_s"] / 1000 for hop in phase["hops"])
        assert phase["time_us"] == pytest.approx(35 + first + second)
        assert phase["hottest_link"]["time_us"] == pytest.approx(max(first, second))


@pytest.mark.parametrize("topology", PUBLISHED)
def test_presets_against_measurements(command, topology):
    published = PUBLISHED[topology]
    flags = ("--model", "deepseek-v3", "--tokens", 128, "--quant", published["quant"])
    flags += ("--no-group-limit",)  # as in the measurements
    plans = command("plan", *flags, "--topology", topology, "-n", "8,16,32", "--json").json["plans"]
    for phase in ("dispatch", "combine"):
        estimated = np.array([plan[phase]["time_us"] for plan in plans])
        assert estimated == pytest.approx(published[phase], rel=0.15)
        # The fixed cost is the least-squares fit, to the microsecond.
        assert abs(np.mean(published[phase] - estimated)) <= 0.5
        for plan, ours, theirs in zip(plans, estimated, published[phase], strict=True):
            cells = re.escape(f"| {theirs} | {ours:.0f} | {ours / theirs - 1:+.1%} |")
            assert re.search(rf"\| `{topology}` \| {plan['ranks']} .*{cells}", MANUAL.read_text())
