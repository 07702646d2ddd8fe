"""Traces of both backends, loaded into the real Perfetto."""

import json
import subprocess
import sys
from collections import Counter
from typing import get_args

import numpy as np
import pytest

import ranks
from ranks._findings import Kind
from tests.marks import BACKENDS
from tests.ranks.trace import kernels
from tests.ranks.trace.perfetto import running_perfetto
from tests.ranks.trace.reader import Trace, nanoseconds
from tests.ranks.trace.test_traces import ring, rounds

pytestmark = pytest.mark.slow

PLACED = """with placed as (
  select slice.*, thread.tid, thread.name as title from slice
  join thread_track on thread_track.id = track_id join thread using (utid))"""
SLICES = f"{PLACED} select tid, title, ts, dur, depth, category, name from placed"
ARROWS = f"""{PLACED} select tail.tid, tail.ts, tail.depth, head.tid as t, head.ts as s,
  head.depth as d from flow join placed tail on tail.id = slice_out
  join placed head on head.id = slice_in where tail.ts < head.ts"""


@pytest.fixture(scope="module")
def perfetto():
    with running_perfetto() as running:
        yield running


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


@pytest.fixture
def load(perfetto, path):
    """Holds what Perfetto read to what the file says, slice by slice and arrow by arrow."""

    def load():
        trace = Trace(path)
        perfetto.open(path)
        assert perfetto.query("select name from stats where severity != 'info' and value") == []
        assert_same_slices(perfetto, trace)
        assert_same_arrows(perfetto, trace)
        findings = perfetto.query("select name from slice where category = 'finding'")
        assert Counter(unescaped(*row) for row in findings) == Counter(
            finding["name"] for finding in trace.findings
        )
        if any(name.startswith("core ") for name in trace.tracks):
            assert_same_groups(perfetto, trace)
            return trace
        # The page puts the tid after a track's name.
        titles = dict.fromkeys(t for t in perfetto.track_titles() if t.startswith("rank "))
        assert list(titles) == [f"{name} {n}" for n, name in enumerate(trace.tracks, 1)]
        assert [name.split()[1] for name in trace.tracks] == list(map(str, range(len(titles))))
        assert len(titles) == trace.metadata["ranks"]
        return trace

    return load


def unescaped(name):
    """Perfetto leaves JSON's escapes in a name, unless it has a quote."""
    if name == "[No name]":
        return ""
    return name if '"' in name else json.loads(f'"{name}"')


def assert_same_slices(perfetto, trace):
    expected = Counter()
    for each in trace.slices:
        (start, end), track = nanoseconds(each), (each["tid"], each["track"])
        expected[*track, start, end - start, each["depth"], each["cat"], each["name"]] += 1
    assert Counter((*row[:-1], unescaped(row[-1])) for row in perfetto.query(SLICES)) == expected


def assert_same_arrows(perfetto, trace):
    def place(each):
        """Names one slice, since all slices have been found to agree."""
        return each["tid"], nanoseconds(each)[0], each["depth"]

    expected = Counter((*place(tail), *place(head)) for tail, head in trace.flows)
    assert Counter(perfetto.query(ARROWS)) == expected
    assert perfetto.query("select count(*) from flow") == [(len(trace.flows),)]


def assert_same_groups(perfetto, trace):
    expected = {}
    for rank, name in enumerate(trace.groups):
        tracks = {each["tid"]: each["track"] for each in trace.slices if each["rank"] == rank}
        expected[f"{name} {rank + 1}"] = [f"{tracks[tid]} {tid}" for tid in sorted(tracks)]
    assert {name: tracks for name, tracks in perfetto.groups() if name in expected} == expected


def arrows(trace):
    return sorted((a["rank"], a["name"], b["rank"], b["name"]) for a, b in trace.arrows)


@pytest.mark.parametrize(
    ("backend", "size", "ranks_per_node"),
    [
        ("sim", 1, None),
        ("sim", 12, 5),
        pytest.param("mpi", 1, None, marks=pytest.mark.mpi),
        pytest.param("mpi", 3, 2, marks=pytest.mark.mpi),
    ],
)
def test_a_ring_of_one_rank_or_several_nodes(path, load, backend, size, ranks_per_node):
    ranks.run(ring, size, backend=backend, ranks_per_node=ranks_per_node, trace=path)
    trace = load()
    assert arrows(trace) == [(r, "add ready", (r + 1) % size, "wait ready") for r in range(size)]
    if ranks_per_node:
        assert trace.tracks == [f"rank {r} (node {r // ranks_per_node})" for r in range(size)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_way_to_signal(path, load, backend):
    ranks.run(rounds, 3, backend=backend, trace=path)
    assert Counter(update["name"] for update, _ in load().arrows) == {
        "put_signal box": 6,
        "add flag": 3,
        "fetch_add flag": 1,
        "compare_swap flag": 1,
        "set flag": 1,
    }


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_put_to_oneself_and_a_poll(path, load, backend):
    def program(rank):
        box, flag = rank.window("box", 2, np.int8), rank.signal("flag", 2)
        box.put_signal(rank.id, 0, 7, flag, 0)
        box.put_signal(1 - rank.id, 1, 7, flag, 1)
        flag.wait(0, "==", 1)
        while not flag.read(1):
            pass

    ranks.run(program, 2, backend=backend, trace=path)
    assert arrows(load()) == [(r, "put_signal box", r, "wait flag") for r in (0, 1)]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("repeats", [1, 1500])
def test_phases_in_which_no_time_passes(path, load, backend, repeats):
    def program(rank):
        flag = rank.signal("flag", 1)
        with rank.phase("outer"):
            for _ in range(repeats if rank.id == 0 else 1):
                with rank.phase("empty"), rank.phase("within"):
                    pass
            with rank.phase("all"), rank.phase("of it"):
                flag.add(1 - rank.id, 0)
        flag.wait(0, "==", 1)
        with rank.phase("last"):
            pass

    ranks.run(program, 2, backend=backend, trace=path)
    trace = load()
    assert arrows(trace) == [(r, "add flag", 1 - r, "wait flag") for r in (0, 1)]
    depths = {"outer": 0, "empty": 1, "within": 2, "all": 1, "of it": 2, "last": 0}
    assert {(s["name"], s["depth"]) for s in trace.slices if s["cat"] == "phase"} == depths.items()


def test_like_loads_do_not_merge_across_the_end_of_a_phase(path, load):
    def program(rank):
        flag = rank.signal("flag", 1)

        def poll():
            flag.read(0)

        with rank.phase(""):
            poll()
        poll()

    ranks.run(program, 1, trace=path)
    assert [each["depth"] for each in load().named("read flag", 0)] == [1, 0]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_rank_that_does_nothing_has_a_track(path, load, backend):
    ranks.run(lambda rank: rank.fence() if rank.id == 1 else None, 3, backend=backend, trace=path)
    assert [s["name"] for s in load().slices] == ["nothing recorded", "fence", "nothing recorded"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_odd_names_and_wide_numbers(perfetto, path, load, backend):
    names = ["", "a/b", 'say "hi"', "ends in \\", '\\"', "}]{\n\t\x1b\0", "分发 é😀", "x\udcff"]

    def program(rank):
        for name in names:
            with rank.phase(name):
                flag = rank.signal(name, 1, np.uint64)
                flag.set(1 - rank.id, 0, 2**64 - 1)
                flag.wait(0, ">", 0)

    program.__name__ = "分发\\"
    ranks.run(program, 2, backend=backend, trace=path)
    expected = [(r, f"set {name}", 1 - r, f"wait {name}") for r in (0, 1) for name in names]
    assert arrows(load()) == sorted(expected)
    assert ("wait 分发 é😀",) in perfetto.query("select name from slice")
    seen = perfetto.query("select distinct display_value from args where key = 'args.saw'")
    assert seen == [("18446744073709551615",)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_waits_that_never_end(path, load, backend):
    def program(rank):
        flag = rank.signal("flag", 2)
        with rank.phase("outer"), rank.phase("inner"):
            if rank.id == 0:
                flag.wait([0, 1], "==", 1)
            elif rank.id == 1:
                flag.add(0, 0)
                rank.sync()

    with pytest.raises(ranks.ProtocolError):
        ranks.run(program, 3, backend=backend, trace=path)
    trace = load()
    stuck = [(s["rank"], s["name"]) for s in trace.slices if "never_ended" in s["args"]]
    assert stuck == [(0, "wait flag (never ended)"), (1, "sync (never ended)")]
    exact = [(1, "add flag", 0, "wait flag (never ended)")]
    assert arrows(trace) == (exact if backend == "sim" else [])


def test_a_run_that_meets_the_step_limit(path, load):
    def program(rank):
        flag = rank.signal("flag", 1)
        with rank.phase("for ever"):
            try:
                for turn in range(1000):
                    flag.add(1 - rank.id, 0)
                    flag.wait(0, ">", turn)
            finally:
                rank.fence()

    with pytest.raises(ranks.ProtocolError):
        ranks.run(program, 2, max_steps=40, trace=path)
    assert len(load().named("fence (never ended)", 0)) == 1


def faulty(rank, kind):
    box, flag = rank.window("box", 1, np.int8), rank.signal("flag", 2, np.int8)
    other = 1 - rank.id
    flag.add(other, 0)
    flag.wait(0, "==", 1)
    match kind:
        case "race":
            box.put(0, 0, rank.id)
        case "signal-race":
            flag.add(other, 1)
            flag.write(1, 0)
        case "deadlock":
            flag.wait(1, "==", 1)
        case "uninitialized":
            box.read(0)
        case "overflow":
            flag.add(other, [1, 1], 100)
        case "flag":
            rank.launch(lambda core: core.wait_flag(core.pipe("V"), core.pipe("MTE3")), 1)
        case "error":
            raise KeyError("no such expert\\")


@pytest.mark.parametrize("kind", get_args(Kind))
def test_every_kind_of_finding(path, load, kind):
    ranks.check(faulty, 2, args=(kind,), schedules=20, trace=path)
    trace = load()
    assert {finding["args"]["kind"] for finding in trace.findings} == {kind}
    assert arrows(trace) == [(r, "add flag", 1 - r, "wait flag") for r in (0, 1)]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("program", kernels.CLEAN, ids=lambda program: program.__name__)
def test_cores_pipes_polls_and_teams(path, load, backend, program):
    ranks.run(program, 2, backend=backend, trace=path)
    assert load().flows


@pytest.mark.parametrize("seed", range(4))
def test_flights_that_overlap_in_any_way(path, load, seed):
    ranks.run(kernels.burst, 1, seed=seed, trace=path)
    assert len(load().on("core 0 V", "flight")) == kernels.BURST


@pytest.mark.parametrize("backend", BACKENDS)
def test_cores_that_are_abandoned_or_stuck(path, load, backend):
    with pytest.raises(ranks.ProtocolError):
        ranks.run(kernels.abandoned_then_stuck, 1, backend=backend, trace=path)
    assert len(load().named("kernel (never ended)", 0)) == 3


def test_flights_that_never_land(path, load):
    with pytest.raises(ranks.ProtocolError):
        ranks.run(kernels.burst, 1, max_steps=20, seed=1, trace=path)
    assert any("never_ended" in each["args"] for each in load().on("core 0 V", "flight"))


def test_many_ranks_with_cores_are_a_group_each(path, load):
    ranks.run(kernels.relay, 12, ranks_per_node=5, trace=path)
    assert load().groups == [f"rank {r} (node {r // 5})" for r in range(12)]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("protocol", ["counter", "flags", "hierarchical", "payload", "dedup"])
def test_the_command(path, load, backend, protocol):
    options = f"-n 4 --ranks-per-node 2 --tokens 4 --exchange-only --protocol {protocol}".split()
    command = [sys.executable, "-m", "moecomm", "run", *options, "--backend", backend]
    subprocess.run([*command, "--trace", path], check=True, timeout=100)
    assert {wait["rank"] for _, wait in load().arrows} == {0, 1, 2, 3}
