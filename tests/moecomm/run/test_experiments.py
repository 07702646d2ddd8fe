"""Protocols, nodes, routing and placement, through `moecomm run`."""

import itertools
import json
import sys

import numpy as np
import pytest

from moecomm._transport.formats import FORMATS
from tests.moecomm.command import EXAMPLES, TINY_CONFIG, launched
from tests.ranks.mpi_support import two_nodes

PULL = EXAMPLES / "pull_protocol.py"
PROTOCOLS = "counter", "flags", "hierarchical", "payload", "dedup"
EVERYTHING = "--protocol", ",".join(PROTOCOLS), "--quant", ",".join(FORMATS)


def launched_run(size, *flags, **options):
    return launched(size, "-m", "moecomm", "run", "--json", *flags, timeout=280, **options).json


@pytest.mark.slow
@pytest.mark.mpi
@pytest.mark.timeout(300)
@pytest.mark.parametrize("size", [1, 2, 3, 5, 8, 16])
def test_every_protocol_and_format_on_mpi(tiny_model, size):
    flags = "--model", tiny_model, "--tokens", 5, "--rounds", 3, "--ranks-per-node", 2
    # One size has every format. The other sizes skip two whose layout others have.
    alike = () if size == 3 else ("int4-asym", "fp8-token")
    formats = [name for name in FORMATS if name not in alike]
    runs = launched_run(size, *flags, *EVERYTHING[:3], ",".join(formats))["runs"]
    count = len(PROTOCOLS) * len(formats)
    assert [(run["verified"], run["nodes"]) for run in runs] == [(True, (size + 1) // 2)] * count


@pytest.mark.mpi
@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("size", range(1, 9))
def test_payload_and_dedup_on_one_node_with_rows_of_several_blocks(size):
    flags = "--model", "granite-1b", "--exchange-only", "--tokens", 5, "--rounds", 3
    runs = launched_run(size, *flags, "--protocol", "payload,dedup")["runs"]
    assert [(run["verified"], run["nodes"]) for run in runs] == [(True, 1)] * 2


@pytest.mark.mpi
@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    "flags", [EVERYTHING[:2], pytest.param(EVERYTHING, marks=pytest.mark.slow)], ids=["int8", "all"]
)
def test_two_unequal_nodes_on_loopback(tiny_model, flags):
    hosts = two_nodes("127.0.0.1:2,127.0.0.2:1")
    runs = launched_run(3, "--model", tiny_model, "--rounds", 3, *flags, **hosts)["runs"]
    for run in runs:
        assert (run["verified"], run["node_of_rank"]) == (True, [0, 0, 1])
        assert run["dispatch"]["bytes_between_nodes"] > 0


def test_flags_payload_and_a_protocol_of_ones_own_give_the_bits_of_counter(run_tiny, tmp_path):
    outputs, combines = [], []
    for protocol in ("counter", "flags", "payload", f"{PULL}:Pull"):
        flags = "--protocol", protocol, "--rounds", 3, "--output", tmp_path / "out.npz", "--json"
        combines.append(run_tiny(*flags).json["combine"]["matrix"])
        outputs.append(np.load(tmp_path / "out.npz")["output"].tobytes())
    assert outputs == outputs[:1] * 4 and combines == combines[:1] * 4


@pytest.mark.mpi
def test_a_protocol_of_ones_own_is_proved_and_runs_on_mpi(command, run_tiny):
    check = command("check", f"{PULL}:Pull", "-n", 2, "--rounds", 3, "--exhaustive", "--json").json
    assert check["ok"] and check["exhaustive"]
    assert run_tiny("--backend", "mpi", "-n", 2, "--protocol", f"{PULL}:Pull").status == 0


def test_a_faulty_protocol_of_ones_own_is_reported(run_tiny, command, tmp_path):
    (tmp_path / "own.py").write_text(PULL.read_text().replace("self.rank.fence()", "pass"))
    target = f"{tmp_path / 'own.py'}:Pull"
    assert "no fence between" in command("check", target, "-n", 2, "--schedules", 4).out
    assert run_tiny("--protocol", target).status == 1
    assert "subclass of moecomm.Protocol" in run_tiny("--protocol", f"{PULL}:np").refusal()


def test_hierarchical_sends_a_token_to_a_node_once(run_tiny, tmp_path):
    # Rank 0's one token names the experts of ranks 2 and 3, which share the other node.
    np.savez(tmp_path / "in.npz", hidden_states=np.ones((1, 64)), topk_ids=[[4, 5]])
    flags = "--input", tmp_path / "in.npz", "--ranks-per-node", 2, "--quant", "none", "--json"
    flat, two_level = run_tiny("--protocol", "counter,hierarchical", *flags).json["runs"]
    assert flat["dispatch"]["bytes_between_nodes"] == 2 * (128 + 4) + 8 * 2 * 4
    assert two_level["dispatch"]["bytes_between_nodes"] == (128 + 4 + 2 * 8) + 4 * 4
    assert [run["combine"]["bytes_between_nodes"] for run in (flat, two_level)] == [256, 128]


def test_dedup_sends_a_token_to_a_rank_once(run_tiny, tmp_path):
    # Rank 0's one token names two of rank 1's three experts.
    np.savez(tmp_path / "in.npz", hidden_states=np.ones((1, 64)), topk_ids=[[4, 5]])
    flags = "-n", 2, "--input", tmp_path / "in.npz", "--quant", "none", "--json"
    flat, once = run_tiny("--protocol", "counter,dedup", *flags).json["runs"]
    assert flat["dispatch"]["bytes"] == 2 * (128 + 4) + 4 * 3 * 4
    assert once["dispatch"]["bytes"] == (128 + 4 + 2 * 8) + 4 * 4
    assert [run["combine"]["bytes"] for run in (flat, once)] == [256, 128]


@pytest.mark.parametrize(
    ("hidden", "quant", "row"),
    [(208, "none", 512), (209, "none", 1024), (7168, "none", 15_360), (7168, "int8", 8192)],
)
def test_payload_sends_whole_blocks(run_tiny, tiny_model, hidden, quant, row):
    """A block has 480 bytes for the elements, 32 of scale and 32 of origin. A cell has 32."""
    tiny_model.write_text(json.dumps(TINY_CONFIG | {"hidden_size": hidden}))
    flags = "-n", 2, "--tokens", 1, "--exchange-only", "--quant", quant, "--json"
    run = run_tiny("--protocol", "payload", *flags).json
    assert run["verified"] and run["dispatch"]["bytes"] == 4 * row + 4 * 3 * 32


def test_spare_experts_ease_a_hot_rank_and_the_map_reads_back(run_tiny, tmp_path):
    flags = "-n", 3, "--routing", "skew:2.5", "--ranks-per-node", 2, "--json"
    plain = run_tiny(*flags).json
    spared = run_tiny(*flags, "--spare", 3, "--save-placement", tmp_path / "map.json").json
    again = run_tiny(
        *flags, "--placement", tmp_path / "map.json", "--protocol", "hierarchical"
    ).json
    assert spared["rank_load"]["imbalance"] < plain["rank_load"]["imbalance"]
    assert again["rank_load"] == spared["rank_load"]
    assert again["expert_load"] == plain["expert_load"]


def test_exchange_only_when_asked_or_when_it_must_be(run_tiny, tiny_model):
    run = run_tiny("--exchange-only", "--quant", "none", "--json").json
    assert run["exchange_only"] and run["relative_error"]["float32"] < 2**-8
    tiny_model.write_text(
        json.dumps(TINY_CONFIG | {"intermediate_size": 10**6, "num_local_experts": 24})
    )
    told = run_tiny().out
    assert told.count("since the experts would be 4.6 billion") == 1
    assert "Note: --no-exchange-only makes the experts" in told
    tiny_model.write_text(json.dumps(TINY_CONFIG | {"hidden_act": "gelu"}))
    assert "the experts are not supported" in run_tiny().out
    assert "cannot be run" in run_tiny("--no-exchange-only").refusal()


@pytest.mark.mpi
@pytest.mark.slow
def test_deepseeks_full_shape_on_eight_ranks(command):
    run = command("run", "--model", "deepseek-v3", "-n", 8, "--tokens", 128, "--json").json
    assert run["verified"] and run["exchange_only"]
    assert run["combine"]["bytes"] == 8 * 128 * 8 * 7168 * 2


def test_the_norm_and_the_residual_go_together(run_tiny, tmp_path):
    states, path = np.ones((3, 64)), tmp_path / "in.npz"
    np.savez(path, hidden_states=states)
    assert "may be normalised already" in run_tiny("--input", path, "--norm").refusal()
    np.savez(path, hidden_states=states, residual=states)
    assert "add --norm" in run_tiny("--input", path).refusal()
    assert run_tiny("--input", path, "--norm", "--quant", "mxfp8").status == 0


def test_the_work_of_hierarchical_grows_no_faster_than_the_experts(command, tmp_path):
    def lines_run(experts):
        (tmp_path / "c.json").write_text(json.dumps(TINY_CONFIG | {"num_local_experts": experts}))
        flags = "--backend sim -n 2 --tokens 2 --exchange-only --protocol hierarchical --json"
        lines = itertools.count()

        def count(frame, event, argument):
            next(lines)
            return count

        earlier = sys.gettrace()
        sys.settrace(count)
        try:
            assert command("run", "--model", tmp_path / "c.json", *flags.split()).json["verified"]
        finally:
            sys.settrace(earlier)
        return next(lines)

    lines_run(8)  # imports
    assert lines_run(2000) < 10 * lines_run(200)
