"""A timed run's trace has the times that were worked by hand, also once Perfetto has read it."""

import json
from collections import defaultdict

import pytest

import ranks
from tests.ranks.clock.support import rows, timed
from tests.ranks.trace.perfetto import running_perfetto

EXPECTED = {
    "critical path": [("compute", 0, 2), ("put_signal box", 2, 3.5), ("compute", 5.5, 1)],
    "core 0": [("drain", 0, 5.5)],
    "core 0 M": [("compute", 0, 2)],
    "rank 0 out, within node": [("put_signal box", 2, 3)],
    "rank 1": [("receive", 0, 6.5), ("wait ready", 0, 5.5), ("compute", 5.5, 1)],
    "rank 1 in, within node": [("put_signal box", 2, 3)],
}


def program(rank, wanted=1):
    box, ready = rows(rank), rank.signal("ready", 1)

    def kernel(core):
        rank.compute(us=2, queue=core.pipe("M"))
        core.order(core.pipe("M"), core.pipe("MTE3"))
        box.put_signal(1, slice(3), 1, ready, 0, queue=core.pipe("MTE3"))

    if rank.id == 0:
        rank.launch(kernel, 1)
        return
    with rank.phase("receive"):
        ready.wait(0, "==", wanted)
        rank.compute(us=1)


def read(path):
    trace, tracks = json.loads(path.read_text()), defaultdict(list)
    events = trace["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    for event in (e for e in events if e["ph"] == "X"):
        tracks[names[event["tid"]]].append((event["name"], event["ts"], event["dur"]))
    return trace, tracks


def test_every_track_has_exact_times(tmp_path):
    assert timed(program, trace=tmp_path / "t.json").total_us == 6.5
    trace, tracks = read(tmp_path / "t.json")
    assert tracks == EXPECTED
    assert trace["metadata"].items() >= {"version": 1, "time_is_estimate": True}.items()


def test_a_deadlock_leaves_a_trace(tmp_path):
    with pytest.raises(ranks.ProtocolError):
        timed(program, args=(2,), trace=tmp_path / "t.json")
    trace, tracks = read(tmp_path / "t.json")
    assert ("wait ready (never ended)", 0, 5.5) in tracks["rank 1"]
    assert trace["traceEvents"][-1]["name"].startswith("deadlock: rank 1 waits for ready[0] == 2")


@pytest.mark.slow
def test_perfetto_reads_the_same(tmp_path):
    timed(program, trace=tmp_path / "t.json")
    with running_perfetto() as perfetto:
        perfetto.open(tmp_path / "t.json")
        assert perfetto.query("select name from stats where severity != 'info' and value") == []
        slices = perfetto.query(
            """select thread.name as title, slice.name, ts / 1e3, dur / 1e3 from slice join
            thread_track on thread_track.id = track_id join thread using (utid)
            order by ts, depth"""
        )
    tracks = defaultdict(list)
    for title, *rest in slices:
        tracks[title].append(tuple(rest))
    assert tracks == EXPECTED
