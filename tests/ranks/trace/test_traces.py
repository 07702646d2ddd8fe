import numpy as np
import pytest

import ranks
from ranks._backend import Backend, Counters, Memory
from ranks._host.launcher import MPICH
from ranks._host.library import find_library
from ranks._trace.handles import RecordedCounters, RecordedMemory
from ranks._trace.recorder import Recorder
from tests.marks import BACKENDS
from tests.ranks.mpi_support import under_mpiexec
from tests.ranks.trace.reader import Trace


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


def ring(rank, fenced=True):
    inbox, ready = rank.window("inbox", (2, 4), np.int16), rank.signal("ready", 3)
    right = (rank.id + 1) % rank.size
    with rank.phase("layer"):
        with rank.phase("send"):
            inbox.put(right, slice(None), rank.id)
            if fenced:
                rank.fence()
            ready.add(right, 2)
        ready.wait(2, ">=", 1)
    rank.sync()
    return int(inbox.read(0)[0])


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_ring_has_tracks_phases_waits_and_arrows(path, backend):
    path.write_text("an older and longer file " * 10_000)
    assert ranks.run(ring, 3, backend=backend, ranks_per_node=2, trace=path) == [2, 0, 1]
    trace = Trace(path)
    assert list(path.parent.iterdir()) == [path]
    assert (trace.metadata["version"], trace.metadata["backend"]) == (2, backend)
    assert trace.tracks == ["rank 0 (node 0)", "rank 1 (node 0)", "rank 2 (node 1)"]
    assert [(s["name"], s["cat"], s["depth"]) for s in trace.slices if s["rank"] == 1] == [
        ("allocate inbox", "wait", 0),
        ("allocate ready", "wait", 0),
        ("layer", "phase", 0),
        ("send", "phase", 1),
        ("put inbox", "op", 2),
        ("fence", "op", 2),
        ("add ready", "op", 2),
        ("wait ready", "wait", 1),
        ("sync", "wait", 0),
        ("read inbox", "op", 0),
        ("saw ready", "wait", 2),
    ]
    assert trace.named("put inbox", 1)[0]["args"]["bytes"] == 2 * 4 * 2
    assert trace.named("wait ready", 1)[0]["args"] == {
        "signal": "ready",
        "slot": 2,
        "condition": ">= 1",
        "saw": 1,
        "source": f"test_traces.py:{ring.__code__.co_firstlineno + 9}",
        "phase": "layer",
    }
    arrows = sorted((a["rank"], a["name"], b["rank"], b["name"]) for a, b in trace.arrows)
    assert arrows == [(r, "add ready", (r + 1) % 3, "wait ready") for r in range(3)]
    assert not trace.findings


def rounds(rank):
    """Every way to signal. The phase's name says which wait a signal is meant for."""
    box, flag = rank.window("box", (3,), np.int8), rank.signal("flag", 5)
    for turn in range(3):
        with rank.phase(f"cleared {turn}"):
            if rank.id:
                box.put_signal(0, rank.id, turn, flag, 0)
            else:
                flag.wait(0, "==", 2)
                flag.write(0, 0)
        rank.barrier()
    for turn in range(3):  # the sender may be rounds ahead
        with rank.phase(f"rising {turn}"):
            if rank.id == 1:
                flag.add(0, 1)
                rank.fence()
            elif rank.id == 0:
                flag.wait(1, ">", turn)
    with rank.phase("atomic"):
        if rank.id == 1:
            flag.fetch_add(0, 2, 7)
        elif rank.id == 2:
            flag.compare_swap(0, 3, 0, 7)
        else:
            flag.wait(slice(2, 4), "==", 7)
    with rank.phase("any"):
        if rank.id == 2:
            flag.set(0, 4, 9)
        elif rank.id == 0:
            flag.wait_any(slice(None), "==", 9)


@pytest.mark.parametrize(
    ("backend", "seed"),
    [*(("sim", seed) for seed in range(8)), pytest.param("mpi", 0, marks=pytest.mark.mpi)],
)
def test_each_signal_points_at_the_wait_it_was_meant_for(path, backend, seed):
    ranks.run(rounds, 3, backend=backend, seed=seed, trace=path)
    arrows = Trace(path).arrows
    assert all(update["args"]["phase"] == wait["args"]["phase"] for update, wait in arrows)
    assert sorted((wait["args"]["phase"], update["rank"]) for update, wait in arrows) == [
        ("any", 2),
        ("atomic", 1),
        ("atomic", 2),
        *((f"cleared {turn}", sender) for turn in range(3) for sender in (1, 2)),
        *((f"rising {turn}", 1) for turn in range(3)),
    ]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_stale_signal_points_at_both_waits_and_a_poll_is_one_slice(path, backend):
    def program(rank):
        flag = rank.signal("flag", 1)
        flag.add(1 - rank.id, 0)
        for _ in range(2):
            flag.wait(0, "==", 1)
        for _ in range(50):
            flag.read(0)

    ranks.run(program, 2, backend=backend, trace=path)
    trace = Trace(path)
    waits = trace.named("wait flag", 0)
    assert [trace.sources(wait) for wait in waits] == [trace.named("add flag", 1)] * 2
    assert [poll["args"]["times"] for poll in trace.named("read flag", 0)] == [50]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", ["deadlock", "error"])
def test_a_failed_run_shows_its_finding_and_the_wait_that_never_ended(path, backend, kind):
    def program(rank):
        flag = rank.signal("flag", 1)
        with rank.phase("combine"):
            if rank.id == 0:
                flag.wait(0, "==", 1)
            elif kind == "error":
                raise KeyError("no such expert")

    with pytest.raises(ranks.ProtocolError) as caught:
        ranks.run(program, 2, backend=backend, trace=path)
    trace = Trace(path)
    (wait,), (mark,) = trace.named("wait flag (never ended)", 0), trace.findings
    assert (wait["args"]["never_ended"], wait["depth"]) == (True, 1)
    assert mark["args"] == {"kind": kind, "message": caught.value.findings[0].message}
    assert not trace.arrows


def test_check_writes_the_schedule_that_its_first_finding_replays(path):
    finding = ranks.check(ring, 2, args=(False,), schedules=20, trace=path).findings[0]
    assert Trace(path).findings[0]["args"] == {"kind": "race", "message": finding.message}
    again = path.with_name("again.json")
    ranks.replay(ring, 2, finding.replay, args=(False,), trace=str(again))
    assert again.read_text() == path.read_text()


@pytest.mark.parametrize("exhaustive", [False, True])
def test_check_writes_one_schedule_of_a_clean_program(path, exhaustive):
    assert ranks.check(ring, 2, schedules=5, exhaustive=exhaustive, trace=path).ok
    trace = Trace(path)
    assert (len(trace.arrows), trace.findings) == (2, [])


@pytest.mark.parametrize("seed", range(4))
def test_tracing_leaves_the_schedule_alone(path, seed):
    def findings(**options):
        with pytest.raises(ranks.ProtocolError) as caught:
            ranks.run(rounds, 3, seed=seed, max_steps=25, **options)
        return caught.value.findings

    assert findings(trace=path) == findings()
    assert "step limit" in Trace(path).findings[-1]["name"]


@pytest.mark.parametrize(
    ("interface", "recording"),
    [(Backend, Recorder), (Memory, RecordedMemory), (Counters, RecordedCounters)],
)
def test_the_recorder_passes_on_every_call(interface, recording):
    """One that it inherited would take the interface's default, and not the backend's own way."""
    calls = {name for name, member in vars(interface).items() if callable(member)}
    assert calls <= vars(recording).keys()


def scatter_and_borrow(rank):
    box = rank.window("box", (2, 3), np.int16)
    box.scatter([0, 1], [rank.id] * 2, np.full((2, 3), rank.id + 1, np.int16))
    rank.barrier()
    with box.borrow(slice(None)) as first, box.borrow(slice(None)) as second:
        return first.tolist(), np.shares_memory(first, second), rank.profile()[""].bytes_put


@pytest.mark.parametrize(
    ("backend", "ranks_per_node", "sends"),
    [
        ("sim", None, [("put box", 0, 6), ("put box", 1, 6)]),
        pytest.param("mpi", None, [("scatter box", "0, 1", 12)], marks=pytest.mark.mpi),
        pytest.param("mpi", 1, [("put box", 0, 6), ("put box", 1, 6)], marks=pytest.mark.mpi),
    ],
)
def test_a_traced_run_takes_the_same_shortcuts(path, backend, ranks_per_node, sends):
    options = {"backend": backend, "ranks_per_node": ranks_per_node, "trace": path}
    results = ranks.run(scatter_and_borrow, 2, **options)
    assert results == [([[1] * 3, [2] * 3], backend == "mpi", {0: 6, 1: 6})] * 2
    trace = Trace(path)
    sent = trace.named("scatter box", 1) + trace.named("put box", 1)
    assert [(s["name"], s["args"]["peer"], s["args"]["bytes"]) for s in sent] == sends


@pytest.mark.parametrize("backend", ["sim", "mpi"])
def test_a_bad_path_is_refused_before_the_run(tmp_path, backend):
    with pytest.raises(ValueError, match=r"there is no folder .*absent: create it"):
        ranks.run(pytest.fail, 1, backend=backend, trace=tmp_path / "absent" / "trace.json")
    with pytest.raises(ValueError, match="not a regular file"):
        ranks.run(pytest.fail, 1, backend=backend, trace=tmp_path)
    with pytest.raises(TypeError, match="trace is True, but it must be a path"):
        ranks.run(pytest.fail, 1, backend=backend, trace=True)


LAUNCHED = """
import sys, time, ranks
def ring(rank):
    ready = rank.signal("ready", 1)
    ready.add(1 - rank.id, 0)
    rank.barrier()
    time.sleep(0.2)  # on a busy machine, two clocks can differ by more than a signal takes
    ready.wait(0, "==", 1)
here = ranks.launcher().rank
if sys.argv[2] == "2":  # another machine's clock has another origin
    clock = time.perf_counter
    time.perf_counter = lambda: clock() + 1000 * here
ranks.run(ring, 2, backend="mpi", trace=f"{sys.argv[1]}/{here}.json")
"""


@pytest.mark.mpi
@pytest.mark.parametrize("machines", ["1", "2"])
def test_under_a_launcher_rank_0_writes_on_one_clock(tmp_path, machines):
    if machines == "2" and find_library().family != MPICH:
        pytest.skip("only MPICH can take one machine for two")
    job = under_mpiexec(2, "-c", LAUNCHED, tmp_path, machines, MPIR_CVAR_NUM_CLIQUES=machines)
    assert job.returncode == 0, job.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["0.json"]
    trace = Trace(tmp_path / "0.json")
    assert len(trace.arrows) == 2
    assert max(each["ts"] for each in trace.slices) < 100e6
