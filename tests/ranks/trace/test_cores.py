"""Traces of cores, pipes, flags, polling, timeouts and teams."""

from collections import Counter

import numpy as np
import pytest

import ranks
from ranks._backend import Team
from ranks._trace.inferred import infer_arrows
from ranks._trace.timeline import Access, SignalKey, Span, Track
from tests.marks import BACKENDS
from tests.ranks.trace import kernels
from tests.ranks.trace.reader import Trace, nanoseconds

SCHEDULES = [*(("sim", seed) for seed in range(6)), pytest.param("mpi", 0, marks=pytest.mark.mpi)]


@pytest.fixture
def traced(tmp_path):
    def traced(program, size, **options):
        ranks.run(program, size, trace=tmp_path / "trace.json", **options)
        return Trace(tmp_path / "trace.json")

    return traced


def names(slices):
    return [each["name"] for each in slices]


def end(each):
    return nanoseconds(each)[1]


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_core_and_pipe_has_a_track_under_its_rank(traced, backend):
    trace = traced(kernels.relay, 2, backend=backend)
    cores = [f"core {i} {pipe}" for i in (0, 1) for pipe in ("scalar", "MTE2", "MTE3")]
    assert trace.groups == ["rank 0", "rank 1"]
    assert trace.tracks == ["rank 0", *cores, "rank 1", *cores]
    (launch,) = trace.named("launch", 1)
    assert (launch["track"], launch["args"]["cores"]) == ("rank 1", 2)
    for i in (0, 1):
        (kernel,) = trace.on(f"core {i} scalar", "kernel", 1)
        sync = trace.named("core.sync", 1)[i]
        assert launch["ts"] <= kernel["ts"]
        assert end(kernel) <= end(launch)
        assert sync["parent"] is kernel
        phases = trace.on(f"core {i} scalar", "phase", 1)
        assert [each["args"]["phase"] for each in phases] == [f"layer/send {i}", "layer/receive"]
    copy, add = sorted(trace.on("core 1 MTE3", "flight", 1), key=end)
    assert names([copy, add]) == ["copy inbox ← row", "add arrived"]
    assert (copy["args"]["from"], copy["args"]["to"]) == ("row[:]", "inbox[1] on rank 0")
    assert (add["args"]["value_from"], add["args"]["value"]) == ("row[0]", 1)


@pytest.mark.parametrize(("backend", "seed"), SCHEDULES)
def test_a_flag_leads_from_what_it_covers_to_what_it_holds_back(traced, backend, seed):
    trace = traced(kernels.relay, 2, backend=backend, seed=seed)
    own = [(a, b) for a, b in trace.flags if a["rank"] == 0 and a["track"].startswith("core 1")]
    assert {(a["track"], a["name"], b["track"], b["name"]) for a, b in own} == {
        ("core 1 MTE2", "set_flag MTE2→MTE3", "core 1 MTE3", "wait_flag MTE2→MTE3"),
        ("core 1 MTE3", "order MTE3→MTE3", "core 1 MTE3", "order MTE3→MTE3"),
        ("core 1 MTE2", "order MTE2→scalar", "core 1 scalar", "order MTE2→scalar"),
    }
    ((its_set, wait),) = [pair for pair in own if pair[0]["args"].get("id") == 3]
    flights = {f["name"]: f for p in ("MTE2", "MTE3") for f in trace.on(f"core 1 {p}", "flight")}
    assert end(flights["copy row ← x"]) < end(its_set) < end(wait)
    assert end(wait) < end(flights["copy inbox ← row"])


@pytest.mark.parametrize(("backend", "seed"), SCHEDULES)
def test_a_copy_from_a_signal_gets_the_update_that_it_saw(traced, backend, seed):
    trace = traced(kernels.relay, 2, backend=backend, seed=seed)
    seer = "MTE2" if backend == "sim" else "scalar"
    assert sorted((a["rank"], a["track"], b["rank"], b["track"]) for a, b in trace.arrows) == [
        (r, f"core {i} scalar", 1 - r, f"core {i} {seer}") for r in (0, 1) for i in (0, 1)
    ]
    assert {(a["name"], b["args"]["saw"]) for a, b in trace.arrows} == {("add arrived", 1)}


def test_a_pipe_is_covered_from_each_issue_to_its_landing_and_no_longer(traced):
    depths, shortened = set(), 0
    for seed in range(12):
        trace = traced(kernels.burst, 1, seed=seed)
        flights = sorted(trace.on("core 0 V", "flight"), key=lambda each: each["args"]["issued"])
        calls = trace.on("core 0 scalar", "op")
        assert [each["args"]["to"] for each in flights] == [f"rows[{i}]" for i in range(40)]
        for call, flight in zip(calls, flights, strict=True):
            assert end(flight) // 1000 == flight["args"]["landed"]
            if flight["ts"] != call["ts"]:  # then an earlier one lands where it is drawn from
                shortened += 1
                earlier = flights[: flights.index(flight)]
                assert nanoseconds(call)[0] < nanoseconds(flight)[0]
                assert nanoseconds(flight)[0] in map(end, earlier)
            if overtaken := flight["parent"]:
                assert overtaken["args"]["issued"] < flight["args"]["issued"]
            depths.add(flight["depth"])
    assert shortened
    assert len(depths) > 2


@pytest.mark.parametrize(("backend", "seed"), SCHEDULES)
def test_a_chain_of_flags_is_drawn_in_its_order(traced, backend, seed):
    trace = traced(kernels.chain, 1, backend=backend, seed=seed)
    flags = sorted(trace.flags, key=lambda pair: end(pair[1]))
    hops = [(a["track"].split()[-1], b["track"].split()[-1]) for a, b in flags]
    assert hops == [("scalar", "A"), *[("A", "B"), ("B", "A")] * 50, ("A", "scalar")]
    assert end(trace.on("core 0 A", "flight")[0]) < end(flags[1][0])


@pytest.mark.parametrize("backend", BACKENDS)
def test_like_turns_of_a_polling_loop_are_folded_and_counted(traced, backend):
    trace = traced(kernels.spin, 1, backend=backend)
    (loop,), shown = trace.named("polling loop", 0), trace.on("core 0 MTE2", "flight")
    assert len(shown) == 3  # the first, which saw something new, the first like turn, and the last
    assert loop["args"]["times"] == 27
    assert loop["args"]["calls"] == (
        "copy count ← flag, order MTE2→scalar, read count, set_flag V→MTE2, wait_flag V→MTE2"
    )
    assert Counter(wait["name"] for _, wait in trace.flags) == {
        "wait_flag V→MTE2": 4,
        "order MTE2→scalar": 3,
    }


@pytest.mark.parametrize("work", ["put", "phase", "nothing"])
def test_a_turn_that_does_more_than_poll_is_not_folded(traced, work):
    def program(rank):
        box = rank.window("box", 2, np.int8, fill=0, atomic_bytes=1)
        for _ in range(10):
            box.poll(0)
            box.poll(1)
            if work == "put":
                box.put(0, 0, 0)
                rank.quiet()
            elif work == "phase":
                with rank.phase("work"):
                    pass

    trace = traced(program, 1)
    assert len(trace.named("poll box", 0)) == (4 if work == "nothing" else 20)
    assert [s["args"]["times"] for s in trace.named("polling loop", 0)] == [8] * (work == "nothing")


@pytest.mark.parametrize(("backend", "seed"), SCHEDULES)
def test_polls_and_waits_on_a_window_get_the_stores_that_they_saw(traced, backend, seed):
    trace = traced(kernels.polled, 2, backend=backend, seed=seed)
    (late,), (wait,) = trace.named("wait box (timed out)", 0), trace.named("wait box", 0)
    assert (late["args"]["timeout"], late["args"]["timed_out"]) == (0.01, True)
    assert [wait["args"][key] for key in ("from", "condition", "saw")] == [
        "box[0]",
        "== 7",
        "7, 7, 7, 7",
    ]
    first, *polls = trace.named("poll box", 0)
    assert {(each["args"]["from"], each["args"]["saw"]) for each in polls} == {
        ("box[1, 0:2]", "6, 6")
    }
    times = [each["args"].get("times", 1) for each in polls]
    if backend == "mpi":
        assert (times, len(trace.arrows)) == ([20], 1)
        return
    _, second_row, first_row = trace.named("put box", 1)
    assert times == [1, 19]
    assert [trace.sources(each) for each in (late, first, wait, *polls)] == [
        [],
        [],
        [first_row],
        [second_row],
        [],
    ]


@pytest.mark.parametrize("backend", BACKENDS)
def test_idle_and_waits_on_a_signal_that_time_out(traced, backend):
    def program(rank):
        flag = rank.signal("flag", 2)
        flag.read(0)
        flag.add(0, 0)
        rank.idle()
        for wait, slots in ((flag.wait, [0, 1]), (flag.wait_any, [1])):
            with pytest.raises(ranks.Timeout):
                wait(slots, "==", 1, timeout=0.01)

    trace = traced(program, 1, backend=backend)
    late = [each for each in trace.slices if "timed_out" in each["args"] and not each["depth"]]
    assert names(trace.on("rank 0", "wait"))[:2] == ["allocate flag", "idle"]
    assert names(late) == ["wait flag (timed out)", "wait_any flag (timed out)"]
    assert names(trace.sources(late[0])) == (["add flag"] if backend == "sim" else [])


@pytest.mark.parametrize(("backend", "seed"), SCHEDULES)
def test_teams_with_a_signal_of_one_name_keep_their_arrows_apart(traced, backend, seed):
    trace = traced(kernels.two_teams, 2, backend=backend, seed=seed)
    found = [
        (a["args"]["phase"], b["args"]["phase"], b["args"].get("team")) for a, b in trace.arrows
    ]
    assert sorted(found) == [
        ("0", "0", None),
        ("1", "1", "1, 0"),
        ("2", "2", "1, 0 (team 2 of these)"),
    ]
    assert trace.named("sync", 0)[0]["args"]["team"] == "1, 0"
    assert trace.tracks == ["rank 0", "rank 1"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_abandoned_core_ends_before_its_next_kernel(tmp_path, backend):
    with pytest.raises(ranks.ProtocolError, match="deadlock"):
        ranks.run(kernels.abandoned_then_stuck, 1, backend=backend, trace=tmp_path / "trace.json")
    trace = Trace(tmp_path / "trace.json")
    kernel = [
        [(s["name"], s["depth"]) for s in trace.on(f"core {i} scalar", "kernel")] for i in (0, 1)
    ]
    stuck = "kernel (never ended)", 0
    assert kernel == [[stuck, stuck], [("kernel", 0), stuck]]
    assert names(trace.on("rank 0", "wait"))[1:] == ["launch", "launch (never ended)"]


@pytest.mark.parametrize("most", range(3, 60, 4))
def test_tracing_leaves_the_schedule_of_cores_alone_wherever_it_is_cut(tmp_path, most):
    def findings(**options):
        with pytest.raises(ranks.ProtocolError) as caught:
            ranks.run(kernels.relay, 3, seed=most, max_steps=most, **options)
        return caught.value.findings

    assert findings(trace=tmp_path / "trace.json") == findings()
    assert "step limit" in Trace(tmp_path / "trace.json").findings[-1]["name"]


def test_no_arrows_are_inferred_for_an_unknown_verb():
    span, signal = Span(0, "op", "max flag", {}, 0, 1), SignalKey(Team((0,)), "flag")
    track = Track(0, 0, accesses=[Access(span, signal, 0, "max", [0], [1])])
    with pytest.raises(AssertionError, match="'max'"):
        infer_arrows([track])
