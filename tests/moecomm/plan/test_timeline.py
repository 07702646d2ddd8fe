"""A plan on the clock: times worked by hand, the formula, and real runs' bytes."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import moecomm
import ranks
from examples.pull_protocol import Pull
from moecomm._plan.topology import TOPOLOGIES
from moecomm._protocols.lookup import PROTOCOLS
from tests.moecomm.api.support import TINY, call
from tests.moecomm.command import EXAMPLES

PULL = f"{EXAMPLES / 'pull_protocol.py'}:Pull"
WIDE = moecomm.Model(name="wide", hidden=2048, num_experts=24, top_k=3, width=32, layers=3)
# Rank 0 has experts 0 to 2, and sends two rows to rank 1. Rank 1 sends it one.
BY_HAND = {"routing": np.array([[3, 4], [3, 0]]), "tokens": None, "quant": "none"}
A_BYTE_A_US = {"within_node_gb_per_s": 0.001, "within_node_latency_us": 2}


@pytest.fixture
def topology(tmp_path):
    def write(**keys):
        rates = {"within_node_gb_per_s": 2, "between_nodes_gb_per_s": 0.5, "ranks_per_node": 4}
        keys = {"version": 1, "dispatch_fixed_us": 20, "combine_fixed_us": 30} | rates | keys
        path = tmp_path / "topology.toml"
        path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
        return path

    return write


@pytest.fixture
def own(tmp_path):
    """Writes a subclass of `Pull` with this body, and gives its target."""

    def write(body, file="own.py"):
        source = (EXAMPLES / "pull_protocol.py").read_text()
        (tmp_path / file).write_text(f"{source}\n\nclass Own(Pull):\n{body}")
        return f"{tmp_path / file}:Own"

    return write


def assert_gapless(timeline):
    path = timeline.critical_path
    ends = [0, *(step.end_us for step in path)]
    assert [*(step.start_us for step in path), timeline.total_us] == pytest.approx(ends)
    assert timeline.total_us == pytest.approx(timeline.dispatch_us + timeline.combine_us)


def assert_equals_the_formula(**keywords):
    plan = call("plan", model=WIDE, timeline=True, **keywords)
    clock = plan.timeline.dispatch_us, plan.timeline.combine_us
    assert clock == pytest.approx((plan.dispatch.time_us, plan.combine.time_us), rel=1e-9)
    assert_gapless(plan.timeline)


def test_counter_takes_the_time_worked_by_hand(topology):
    timeline = call("plan", topology=topology(**A_BYTE_A_US), timeline=True, **BY_HAND).timeline
    # A row is 128 bytes and its origin 4. The counts are 12.
    assert timeline.dispatch_us == 20 + 2 * 132 + 12 + 2
    assert timeline.combine_us == 30 + 2 * 128 + 2
    dispatch, combine = timeline.stages
    assert dispatch.rank_end_us == [20 + 132 + 12 + 2, 298]
    assert (combine.start_us, combine.sending_us) == (298, 328)
    assert combine.rank_end_us == [586, 328 + 128 + 2]
    steps = [(s.rank, s.operation, s.end_us) for s in timeline.critical_path if s.port]
    assert steps == [
        (0, "put moe.rows", 20 + 256),
        (0, "put moe.origins", 20 + 264),
        (0, "put moe.counts", 20 + 276),
        (0, "add moe.arrived", 298),
        (1, "put moe.results", 328 + 256),
        (1, "add moe.returned", 586),
    ]


@pytest.mark.parametrize("protocol", [Pull, PULL])
def test_a_users_protocol_takes_the_time_worked_by_hand(topology, protocol):
    plan = call("plan", protocol=protocol, topology=topology(**A_BYTE_A_US), **BY_HAND)
    assert plan.dispatch.time_us == plan.timeline.dispatch_us == 298
    # The signal, the request and the answer each take a latency.
    assert plan.combine.time_us == plan.timeline.combine_us == 30 + 3 * 2 + 2 * 128
    assert plan.step.combine_us == 3 * 292
    last = plan.timeline.critical_path[-1]
    file, line = last.source.split(":")
    assert (last.rank, last.start_us, last.end_us) == (0, 298 + 32, 298 + 292)
    assert "shelf.get(" in (EXAMPLES / file).read_text().splitlines()[int(line) - 1]


@pytest.mark.parametrize("name", TOPOLOGIES)
@pytest.mark.parametrize(("protocol", "size"), [("counter", 3), ("flags", 10)])
def test_every_preset_gives_the_formula(name, protocol, size):
    assert_equals_the_formula(topology=name, protocol=protocol, ranks=size, routing="skew:2")


@pytest.mark.parametrize("protocol", ["counter", "flags"])
@pytest.mark.parametrize(
    "keywords",
    [
        {"ranks": 1},
        {"ranks": 3},
        {"ranks": 6, "quant": "mxfp4", "combine_quant": "int8"},
        {"ranks": 9, "spare": 3, "micro_batches": 2, "tokens": 7},
        {"ranks": 6, "tokens": 0},
    ],
)
@pytest.mark.parametrize("within", [2, 0.01])  # the second makes those links the busiest
def test_every_term_of_the_formula_is_on_the_clock(topology, protocol, keywords, within):
    latencies = {"within_node_latency_us": 3, "between_nodes_latency_us": 11}
    path = topology(within_node_gb_per_s=within, row_us=0.5, peer_us=0.25, mesh=True, **latencies)
    assert_equals_the_formula(topology=path, protocol=protocol, **keywords)


@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_built_in_protocol_under_another_name_moves_the_bytes_that_are_counted(name):
    renamed = type("Renamed", (PROTOCOLS[name],), {})
    same = {"model": WIDE, "ranks": 5, "ranks_per_node": 2, "quant": "fp8", "micro_batches": 2}
    counted = call("plan", protocol=name, timeline=True, **same)
    clocked = call("plan", protocol=renamed, **same)
    assert clocked.dispatch.matrix == counted.dispatch.matrix
    assert clocked.combine.matrix == counted.combine.matrix
    assert clocked.host_window_bytes == counted.host_window_bytes
    assert clocked.timeline == counted.timeline
    assert_gapless(counted.timeline)


def test_a_users_protocol_has_the_bytes_of_a_run_and_its_own_windows():
    same = {"ranks": 3, "routing": "skew:2", "ranks_per_node": 2}
    plan, run = call("plan", protocol=Pull, **same), call("run", protocol=Pull, **same)
    assert plan.dispatch.matrix == run.dispatch.matrix
    assert plan.combine.matrix == run.combine.matrix
    shelf, signals, counters_signals = 3 * 4 * 2 * 128, 2 * 3 * 8, (2 + 4) * 4
    more = plan.host_window_bytes - call("plan", **same).host_window_bytes
    assert more == 3 * (shelf + signals - counters_signals)


def test_declared_work_counts_and_the_set_up_does_not(topology):
    class Slow(Pull):
        def __init__(self, rank, spec, name):
            super().__init__(rank, spec, name)
            rank.compute(us=1000 * rank.id)

        def send_combine(self, y, incoming):
            self.rank.compute(flops=7e6)
            super().send_combine(y, incoming)

    plan = call("plan", protocol=Slow, topology=topology(tflops=1, **A_BYTE_A_US), **BY_HAND)
    assert (plan.dispatch.time_us, plan.combine.time_us) == (298, 292 + 7)
    assert_gapless(plan.timeline)


@pytest.mark.parametrize(("work", "rate"), [("flops", "tflops"), ("bytes", "memory_gb_per_s")])
def test_work_that_the_topology_cannot_time_names_the_key_to_add(topology, work, rate):
    class Busy(Pull):
        def send_combine(self, y, incoming):
            self.rank.compute(**{work: 7})

    with pytest.raises(ranks.ProtocolError, match=f"add {rate} to the topology"):
        call("plan", protocol=Busy, topology=topology())


def test_a_timeline_changes_nothing_else():
    plain, timed = (call("plan", protocol="hierarchical", timeline=on) for on in (False, True))
    assert plain.to_json() == timed.to_json() | {"timeline": None}


def test_of_all_layers_the_slowest_is_timed_and_a_users_protocol_is_refused():
    routing = np.array([[[0, 1], [0, 1], [0, 1]], [[3, 4], [0, 1], [3, 0]]])
    same = {"routing": routing, "tokens": None}
    plan = call("plan", layer="all", timeline=True, **same)
    assert plan.layer == 1
    assert plan.timeline == call("plan", layer=1, timeline=True, **same).timeline
    with pytest.raises(moecomm.InputError, match="'Pull' would need a timed run for each layer"):
        call("plan", layer="all", protocol=Pull, **same)
    assert len(call("plan", layer="all", protocol=Pull).layers) == TINY.layers  # they are alike


def test_the_trace_has_the_critical_path(tmp_path):
    timeline = call("plan", trace=tmp_path / "trace.json", ranks=3).timeline
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert trace["metadata"]["time_is_estimate"]
    path = [event["dur"] for event in trace["traceEvents"] if event.get("cat") == "critical"]
    assert sum(path) == pytest.approx(timeline.total_us, abs=1e-3)


def test_the_terminal_shows_the_path_and_keeps_names_as_text(command, own, tiny_model, topology):
    target = own("    def receive_dispatch(self):\n        self.rank.compute(us=500)\n"
        "        return super().receive_dispatch()\n", "[bold]own.py")  # fmt: skip
    flags = "--model", tiny_model, "-n", 2, "--tokens", 4, "--topology", topology()
    out = command("plan", *flags, "--protocol", target).out
    assert "Estimated timeline: 520 us dispatch + " in out
    assert "more on the clock" in out and "proves nothing about races" in out
    [leg] = [line.split() for line in out.splitlines() if " compute " in line]
    assert leg[:3] == ["20.0", "520.0", "compute"] and leg[-1].startswith("[bold]own.py:")


def test_what_a_protocol_prints_or_is_called_cannot_spoil_the_output(
    command, own, tiny_model, tmp_path, monkeypatch
):
    own("    print('hello')\n", "=own.py")
    monkeypatch.chdir(tmp_path)
    done = command("plan", "--model", tiny_model, "--protocol", "=own.py:Own", "--csv", "-")
    assert [row["protocol"] for row in csv.DictReader(done.out.splitlines())] == ["'=own.py:Own"]
    assert "hello" in done.err


def test_a_deadlock_is_a_fault_and_keeps_its_trace(command, own, tiny_model, tmp_path):
    target, trace = own("    def send_combine(self, y, incoming): ...\n"), tmp_path / "trace.json"
    done = command("plan", "--model", tiny_model, "-n", 2, "--protocol", target, "--trace", trace)
    assert (done.status, done.out) == (1, "")
    assert done.err.startswith("deadlock") and "moe.shelved" in done.err
    assert "never ended" in trace.read_text()


def test_a_protocols_error_is_the_cause():
    class Broken(Pull):
        def receive_dispatch(self):
            raise KeyError("lost")

    with pytest.raises(ranks.ProtocolError) as raised:
        call("plan", protocol=Broken)
    assert isinstance(raised.value.__cause__, KeyError)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"ranks": 513}, "-n is 513, but the clock's limit is 512"),
        ({"tokens": 262_145}, "1,048,580 rows on all ranks together, but the clock's limit"),
        ({"timeline": "yes"}, "--timeline is 'yes'"),
    ],
)
def test_what_cannot_be_timed_is_refused(keywords, words):
    with pytest.raises(moecomm.InputError, match=words):
        call("plan", **{"timeline": True, **keywords})


def test_too_many_rows_are_refused_before_any_routing_is_made(tmp_path):
    with pytest.raises(moecomm.InputError, match="1,048,580 rows on all ranks together"):
        call("plan", timeline=True, tokens=262_145, placement=tmp_path / "never-opened.json")


def test_recorded_ids_count_only_where_they_are_not_masked():
    with pytest.raises(moecomm.InputError, match="1,048,580 rows on all ranks together"):
        call("plan", timeline=True, tokens=524_290, routing=np.array([[0, -1], [-1, 1]]))


def test_in_a_list_only_the_point_that_is_too_large_is_refused(command, tiny_model):
    flags = "plan", "--model", tiny_model, "--tokens", 1, "-n", "2,513"
    small, large = command(*flags, "--timeline", "--json").json["plans"]
    assert small["timeline"]["total_us"] > 70 and "clock's limit" in large["error"]
    assert "Estimated timeline of 2 ranks" in command(*flags, "--timeline").out
    assert "--trace holds one result" in command(*flags, "--trace", Path("t.json")).refusal()
