"""What users stored with a release: replay tokens, files and outputs. Nothing here may change."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import moecomm
import ranks
from moecomm._cli.main import main

# One for each of the four policies, and a shrunk one.
TOKENS = [
    "1qyjlj7x5axaiipiaaaaa",
    "1qyjlbsvzapaiipiaaeaa",
    "1qyjopk7baxaiipiaaiaa",
    "1qyjk5pmsa3aiipiaamaa",
    "1qyjmlg7samaacbacaiaqeayoaebacaidceaqsaybba",
]
TOPOLOGY = """version = 1
name = "two small nodes"
ranks_per_node = 1
within_node_gb_per_s = 100
between_nodes_gb_per_s = 25
dispatch_fixed_us = 20
combine_fixed_us = 30
"""
PROTOCOL_TOKENS = {
    "17vu6xgtzaaariainaiaq6aqbbykaagqgaanq": "error",
    "17vuydjfjayaaaaax": "race",
    "17vu6ho74amaac": "race",
    "17vu3jbpgaiaafiqbafkqcakraeaveaibkmaqayybabsacakuaeagkaibkyaqazqbaflqcadhaeavq": "race",
    "17vu7vvpiaqaae4abhubacpqcae7qcacca4aegayajaaqaribabdacachaeaeuaiajeaqasybabgacacn": "race",
    "17vu7fspiaiaacoqbd4hackacaeuqeajkaiaswaqbfqdaamibaeyqcajpaeataaybgmaqcmq": "uninitialized",
}
SMALL_DEEPSEEK = {
    "model_type": "deepseek_v3",
    "hidden_size": 128,
    "moe_intermediate_size": 64,
    "n_routed_experts": 32,
    "n_shared_experts": 1,
    "num_experts_per_tok": 4,
    "n_group": 4,
    "topk_group": 2,
    "scoring_func": "sigmoid",
    "topk_method": "noaux_tc",
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
    "num_hidden_layers": 2,
}
# The start of the SHA-256 of what the first release wrote to --output with these flags.
# Its made-up routing knew no group limit, and it had no flag for that.
OUTPUTS = {
    "--quant none": "252db0f1e35675cb",
    "--quant int8 --rounds 3": "f684bfa62c7af76d",
    "--quant int4 --dtype float16": "6bdd80dea80f3521",
    "--quant fp8 --rounding rint --seed 7": "355bd28ad3bbaceb",
    "--quant mxfp4 --protocol flags": "026910b621d8b01d",
    "--quant mxfp8 --norm": "5c8ccaa857b9777f",
    "--routing uniform --no-group-limit": "cd99a0f09ec1a7b4",
    "--routing skew:2 --spare 1 --no-group-limit": "1699edd27cb23613",
    "--exchange-only": "4110269588f5fef2",
    "--exchange-only --routing uniform --quant none --no-group-limit": "c7b96afe498bc5a9",
    "--protocol hierarchical --ranks-per-node 2": "19a3045655a49267",
}


def stored(rank):
    """Uses most operations, and races. TOKENS were made from exactly these steps."""
    window, signal = rank.window("w", (3, 2), np.int32, fill=0), rank.signal("s", 3)
    row = signal.fetch_add(0, 2, 1)
    window.put(0, row, 1)
    window.put_signal(1, row, 2, signal, 1, queue=1)
    rank.fence(1)
    signal.add(0, [0, 1])
    while rank.id == 0 and signal.read(0) < 3:
        pass
    signal.wait([0, 1], ">=", [0, 3 * (rank.id < 2)])
    window.read(slice(None))
    rank.barrier()


@pytest.mark.parametrize("token", TOKENS)
def test_version_1_tokens_replay(token):
    assert [finding.kind for finding in ranks.replay(stored, 3, token).findings] == ["race"]


def test_version_1_files_open(tmp_path, capsys):
    devices = [{"device_id": n, "device_expert": list(range(n, 32, 2))} for n in (0, 1)]
    layers = [{"layer_id": 0, "device_count": 2, "device_list": devices}]
    (tmp_path / "map.json").write_text(json.dumps({"moe_layer_count": 1, "layer_list": layers}))
    (tmp_path / "links.toml").write_text(TOPOLOGY)
    files = "--placement", tmp_path / "map.json", "--topology", tmp_path / "links.toml"
    assert main(["plan", "-n", "2", "--json", *map(str, files)]) == 0
    plan = json.loads(capsys.readouterr().out)
    assert plan["rank_load"]["rows"][0] == sum(plan["expert_load"]["rows"][::2])
    assert (plan["nodes"], plan["topology"]["between_nodes_gb_per_s"]) == (2, 25)


class Unfenced(moecomm.Protocol):
    """Signals its results with no fence. PROTOCOL_TOKENS were made from exactly these steps."""

    def __init__(self, rank, spec, name):
        super().__init__(rank, spec, name)
        self.mailbox = moecomm.Mailbox(rank, spec, name)
        self.results = moecomm.Results(rank, spec, name)
        self.arrived = rank.signal(f"{name}.arrived", 2)
        self.returned = rank.signal(f"{name}.returned", spec.max_tokens)

    def send_dispatch(self, outgoing):
        for peer in range(self.rank.size):
            self.mailbox.put(peer, self.round % 2, outgoing)
            self.rank.fence()
            self.arrived.add(peer, self.round % 2)

    def receive_dispatch(self):
        self.arrived.wait(self.round % 2, "==", self.rank.size)
        self.arrived.write(self.round % 2, 0)
        return self.mailbox.collect(self.round % 2)

    def send_combine(self, y, incoming):
        self.results.put(y, incoming)
        for source, rows in incoming.by_source():
            self.returned.add(source, incoming.pairs[rows] // self.spec.top_k)

    def receive_combine(self, outgoing, weights, shared):
        tokens = slice(len(weights))
        self.returned.wait(tokens, "==", outgoing.route.active.sum(axis=1))
        self.returned.write(tokens, 0)
        return self.results.sum(outgoing, weights, shared)


@pytest.mark.parametrize(("token", "kind"), PROTOCOL_TOKENS.items())
def test_version_1_tokens_of_a_protocol_replay(token, kind, capsys):
    assert main(["check", f"{__file__}:Unfenced", "-n", "2", "--replay", token, "--json"]) == 1
    assert kind in [finding["kind"] for finding in json.loads(capsys.readouterr().out)["findings"]]


def output_digest(flags, folder):
    config, output = Path(folder, "config.json"), Path(folder, "output.safetensors")
    config.write_text(json.dumps(SMALL_DEEPSEEK))
    common = f"run --backend sim -n 3 --tokens 5 {flags}".split()
    assert main([*common, "--model", str(config), "--output", str(output)]) == 0
    return hashlib.sha256(load_file(output)["output"].tobytes()).hexdigest()[:16]


@pytest.mark.parametrize("flags", OUTPUTS)
def test_outputs_keep_their_bits(flags, tmp_path):
    assert output_digest(flags, tmp_path) == OUTPUTS[flags]
