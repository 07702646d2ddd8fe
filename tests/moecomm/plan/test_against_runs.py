"""A plan's counts are those of a real run, to the byte."""

import json

import numpy as np
import pytest

import moecomm
import ranks
from moecomm._model.presets import PRESETS
from moecomm._protocols.lookup import traffic_of
from moecomm._scenario.host_memory import host_bytes
from moecomm._transport.formats import FORMATS
from tests.moecomm.command import BIN, spawn

PROTOCOLS = ("counter", "flags", "hierarchical", "payload", "dedup")
EVERYTHING = ("--protocol", ",".join(PROTOCOLS), "--quant", ",".join(FORMATS))
SHARED_KEYS = ("ranks", "nodes", "node_of_rank", "model", "quant", "protocol", "tokens", "routing")
SHARED_KEYS += ("balance", "rank_load", "expert_load", "dispatch_row_bytes")


def assert_same(plans, runs):
    assert plans
    for plan, run in zip(plans, runs, strict=True):
        assert {key: plan[key] for key in SHARED_KEYS} == {key: run[key] for key in SHARED_KEYS}
        for phase in ("dispatch", "combine"):
            assert {key: plan[phase][key] for key in run[phase]} == run[phase]


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param(
            ("-n", 5, "--ranks-per-node", 3, "--routing", "uniform", *EVERYTHING),
            marks=pytest.mark.slow,
        ),
        ("-n", 1, "--ranks-per-node", 1, "--routing", "uniform"),
        ("-n", 7, "--ranks-per-node", 2, "--routing", "model", "--seed", 3),
        ("-n", 3, "--ranks-per-node", 1, "--routing", "skew:2", "--dtype", "float16"),
        ("-n", 5, "--ranks-per-node", 4, "--routing", "skew:2.5", "--spare", 4),
        ("-n", 4, "--ranks-per-node", 2, "--routing", "uniform", "--tokens", 0),
    ],
    ids=["formats", "one rank", "idle rank", "a node each", "copies", "no tokens"],
)
def test_a_plan_equals_a_simulated_run(command, run_tiny, tiny_model, flags):
    flags = ("--tokens", 6, "--protocol", ",".join(PROTOCOLS), *flags, "--json")
    plans = command("plan", "--model", tiny_model, *flags).json["plans"]
    assert_same(plans, run_tiny(*flags).json["runs"])


@pytest.mark.slow
@pytest.mark.mpi
def test_a_plan_equals_a_run_on_mpi_with_a_recording_and_an_expert_map(
    command, tiny_model, tmp_path
):
    recording, placement = tmp_path / "ids.csv", tmp_path / "map.json"
    recording.write_text("1,0\n5,0\n2,-1\n-1,-1\n3,4\n0,4\n1,2\n5,3\n")
    devices = [{"device_expert": held} for held in ([0, 1, 2], [3, 0, 4], [5, 0, 3])]
    layer = {"device_count": 3, "device_list": devices}
    placement.write_text(json.dumps({"moe_layer_count": 1, "layer_list": [layer]}))
    flags = ("--model", tiny_model, "-n", 3, "--ranks-per-node", 2, "--routing", recording)
    flags += ("--placement", placement, "--protocol", ",".join(PROTOCOLS), "--json")
    runs = spawn(BIN / "moecomm", "run", "--backend", "mpi", *flags).json["runs"]
    assert_same(command("plan", *flags).json["plans"], runs)


def test_each_hop_of_a_worked_example():
    """Rank 0's one token goes to experts 1, 2 and 3. Ranks 1 and 3 are the other node."""
    spec = moecomm.ExchangeSpec(
        num_experts=4, hidden=50, top_k=3, max_tokens=1, protocol="hierarchical"
    )
    hops = traffic_of(spec, nodes=[0, 1, 0, 1]).hops(np.array([[1, 2, 3]]))
    # A row is 100 bytes, with an origin of 4 or a label of 28. A count is 4.
    assert [hop.tolist() for hop in hops.dispatch] == [
        [[4, 132, 108, 0], [4, 4, 0, 4], [4, 0, 4, 4], [0, 4, 4, 4]],
        [[4, 0, 4, 0], [0, 108, 0, 108], [4, 0, 4, 0], [0, 4, 0, 4]],
    ]
    assert [hop.tolist() for hop in hops.combine] == [
        [[0, 0, 0, 0], [0, 100, 0, 0], [100, 0, 0, 0], [0, 100, 0, 0]],
        [[100, 0, 0, 0], [100, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]],
    ]


class Tally:
    """A rank that adds up what is allocated through it."""

    def __init__(self, rank):
        self.rank, self.bytes = rank, 0

    def __getattr__(self, name):
        return getattr(self.rank, name)

    def window(self, name, shape, dtype, **options):
        self.bytes += int(np.prod(shape)) * np.dtype(dtype).itemsize
        return self.rank.window(name, shape, dtype, **options)

    def signal(self, name, slots, dtype=np.int32):
        self.bytes += slots * np.dtype(dtype).itemsize
        return self.rank.signal(name, slots, dtype)


def allocate(rank, spec):
    tally = Tally(rank)
    moecomm.Exchange(tally, spec)
    return tally.bytes, rank.nodes


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("quant", ["none", "fp8", "mxfp4"])
@pytest.mark.parametrize(("size", "ranks_per_node"), [(1, 1), (7, 5)])
def test_host_windows_are_what_the_protocol_allocates(protocol, quant, size, ranks_per_node):
    spec = moecomm.ExchangeSpec(
        num_experts=32, hidden=1024, top_k=8, max_tokens=3, quant=quant, protocol=protocol
    )
    results = ranks.run(allocate, size, args=(spec,), ranks_per_node=ranks_per_node)
    allocated, nodes = zip(*results, strict=True)
    needed = host_bytes(PRESETS["granite-1b"], spec, nodes[0], exchange_only=True)
    assert needed.windows == sum(allocated)


def test_host_weights_count_every_copy_of_an_expert():
    placement = [range(17), range(15, 32)]
    spec = moecomm.ExchangeSpec(
        num_experts=32, hidden=1024, top_k=8, max_tokens=3, placement=placement
    )
    whole, bare = (
        host_bytes(PRESETS["granite-1b"], spec, [0, 0], exchange_only=only)
        for only in (False, True)
    )
    assert whole.weights - bare.weights == 34 * 3 * 1024 * 512 * 2
