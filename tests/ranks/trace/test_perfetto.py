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
from tests.ranks.trace.perfetto import running_perfetto
from tests.ranks.trace.reader import Trace, nanoseconds
from tests.ranks.trace.test_traces import BACKENDS, ring, rounds

pytestmark = pytest.mark.slow

PLACED = """with placed as (
  select slice.*, thread.name as title from slice
  join thread_track on thread_track.id = track_id join thread using (utid))"""
SLICES = f"{PLACED} select title, ts, dur, depth, category, name from placed"
ARROWS = f"""{PLACED} select tail.title, tail.ts, tail.name, wait.title as t, wait.ts as s,
  wait.name as n from flow join placed tail on tail.id = slice_out
  join placed head on head.id = slice_in join placed wait on wait.id = head.parent_id
  where tail.category = 'op' and tail.ts < head.ts and head.ts + head.dur = wait.ts + wait.dur"""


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
        (start, end), title = nanoseconds(each), trace.tracks[each["rank"]]
        expected[title, start, end - start, each["depth"], each["cat"], each["name"]] += 1
    assert Counter((*row[:-1], unescaped(row[-1])) for row in perfetto.query(SLICES)) == expected


def assert_same_arrows(perfetto, trace):
    def place(each):
        return trace.tracks[each["rank"]], nanoseconds(each)[0], each["name"]

    found = Counter(
        ((a, b, unescaped(c)), (x, y, unescaped(z))) for a, b, c, x, y, z in perfetto.query(ARROWS)
    )
    assert found == Counter((place(update), place(wait)) for update, wait in trace.arrows)
    assert perfetto.query("select count(*) from flow") == [(len(trace.arrows),)]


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
        case "error":
            raise KeyError("no such expert\\")


@pytest.mark.parametrize("kind", get_args(Kind))
def test_every_kind_of_finding(path, load, kind):
    ranks.check(faulty, 2, args=(kind,), schedules=20, trace=path)
    trace = load()
    assert {finding["args"]["kind"] for finding in trace.findings} == {kind}
    assert arrows(trace) == [(r, "add flag", 1 - r, "wait flag") for r in (0, 1)]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("protocol", ["counter", "flags", "hierarchical"])
def test_the_command(path, load, backend, protocol):
    options = f"-n 4 --ranks-per-node 2 --tokens 4 --exchange-only --protocol {protocol}".split()
    command = [sys.executable, "-m", "moecomm", "run", *options, "--backend", backend]
    subprocess.run([*command, "--trace", path], check=True, timeout=100)
    assert {wait["rank"] for _, wait in load().arrows} == {0, 1, 2, 3}
