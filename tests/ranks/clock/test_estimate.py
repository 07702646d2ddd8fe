"""What `estimate` does besides timing: results, faults, opaque windows and bad arguments."""

import math

import numpy as np
import pytest

import ranks
from tests.ranks.clock.support import NO_LATENCY, rows, timed
from tests.ranks.conformance import CASES
from tests.ranks.conformance.setups import SIZE, Setup


class Timed(Setup):
    def run(self, program, *args):
        return timed(program, SIZE, args=args, ranks_per_node=self.ranks_per_node).results


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_it_conforms_as_a_backend(case):
    CASES[case](Timed("sim", 3, (0, 0, 0, 1)))


def test_an_error_is_the_cause():
    def program(rank):
        rank.compute(us=5)
        rank.sync() if rank.id else [][0]

    with pytest.raises(ranks.ProtocolError, match="error: rank 0 raised IndexError") as raised:
        timed(program)
    assert isinstance(raised.value.__cause__, IndexError) and len(raised.value.findings) == 1


def ring(rank, us):
    box, ready = rank.window("box", 1, np.int32), rank.signal("ready", 1)
    if us:
        rank.compute(us=us, flops=1e9, bytes=1e9)
        rank.launch(lambda core: rank.compute(us=us, queue=core.pipe("V")), 1)
    else:
        rank.launch(lambda core: None, 1)
    box.put((rank.id + 1) % rank.size, 0, rank.id)
    ready.add((rank.id + 1) % rank.size, 0)
    ready.wait(0, "==", 1)
    return box.read(0)


def test_compute_changes_no_search_and_no_token():
    plain, declared = (ranks.check(ring, 2, args=(us,), schedules=20) for us in (0, 10**9))
    assert plain.findings and [f.replay for f in plain.findings] == [
        f.replay for f in declared.findings
    ]


@pytest.mark.mpi
def test_compute_does_nothing_on_mpi():
    def program(rank):
        rank.compute(us=10**12)
        rank.launch(lambda core: rank.compute(flops=1e30, queue=core.pipe("V")), 2)
        return rows(rank, fill=7, opaque=True).read((0, 0))

    assert ranks.run(program, 2, backend="mpi") == [7, 7]


def carry(rank, opaque):
    """Every way to move bytes, on a window whose last column is a flag."""
    box = rank.window("box", (6, 4), np.int32, fill=-1, atomic_bytes=16, opaque=opaque)
    peer, out = 1 - rank.id, np.ones(4, np.int32)
    box.write(0, [1, 2, 3, 4])
    box.put(peer, [2, 1], np.arange(12, dtype=np.int32).reshape(3, 4), take=[1, 2])
    rank.copy(box.at(3, peer=peer), box.at(0), via=lambda row: row + 10)
    rank.barrier()
    rank.copy(box.at((4, slice(2, 4))), box.at((1, slice(2, 4)), peer=peer))
    rank.barrier()
    if opaque is not True:
        assert box.wait((slice(1, 3), 3), ">", 0).tolist() == [11, 7]
    with box.borrow(slice(5)) as lent:
        return [*lent.tolist(), box.get(peer, 5, out=out).tolist()]


CARRIED = np.array(
    [[1, 2, 3, 4], [8, 9, 10, 11], [4, 5, 6, 7], [11, 12, 13, 14], [-1, -1, 10, 11], [-1] * 4]
)


@pytest.mark.parametrize("opaque", [False, True, [True, False, True, False]])
def test_dropped_bytes_read_as_zeros_and_take_the_same_time(opaque):
    kept, dropped = (timed(carry, args=(opaque,), drop_opaque=drop) for drop in (False, True))
    assert kept.results == ranks.run(carry, 2, args=(opaque,)) == [CARRIED.tolist()] * 2
    assert dropped.results == [np.where(opaque, 0, CARRIED).tolist()] * 2
    assert dropped.critical_path == kept.critical_path and kept.total_us > 0
    assert kept.kept_bytes == 2 * 6 * 16
    assert dropped.kept_bytes == kept.kept_bytes * (1 - np.mean(opaque))


def test_a_dropped_window_may_be_larger_than_any_memory():
    def program(rank):
        box = rank.window("box", (10**9, 10**6), np.uint8, opaque=True)
        box.put(1 - rank.id, slice(None), 1)
        rank.quiet()

    assert timed(program, drop_opaque=True).total_us == 10**15 / 10**5 + 0.5
    with pytest.raises(ranks.SetupError, match="window 'box' needs 2,000,000,000,000,000 bytes"):
        timed(program)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.compute(us=-1), "us is -1, but it must be a finite number that is at least 0"),
        (lambda r: r.compute(flops=math.nan), "flops is nan"),
        (lambda r: r.compute(bytes=10**400), "bytes is 1000"),
        (lambda r: r.compute(us=1e200), r"us is 1e\+200, but it must be from 0 to 1e\+100"),
        (lambda r: r.compute("5"), "us is '5', but it must be a number"),
        (lambda r: r.compute(1, queue=0), "queue is 0, but only a pipe can compute"),
        (lambda r: r.launch(lambda c: r.compute(1, queue=c.scalar), 1), "queue is core.scalar"),
        (lambda r: rows(r, opaque=1), "opaque of window 'box' is 1, but it must be True"),
        (lambda r: rows(r, opaque=[True] * 3), r"has shape \(3,\), but it must broadcast"),
        (lambda r: rows(r, opaque=bool(r.id)), r"but rank 1 calls window\(.*opaque=True\)"),
        (lambda r: rows(r, fill=0, atomic_bytes=8, opaque=True).poll(0), "that are opaque"),
    ],
)
@pytest.mark.parametrize("run", [ranks.run, timed])
def test_bad_calls_are_refused_with_or_without_a_clock(run, call, message):
    with pytest.raises(ranks.ProtocolError, match=message):
        run(call, 2)


@pytest.mark.parametrize(("work", "rate"), [("flops", "tflops"), ("bytes", "memory_gb_per_s")])
def test_work_needs_its_rate(work, rate):
    with pytest.raises(ranks.ProtocolError, match=rf"{work}=1000, .* ranks.Links\({rate}="):
        timed(lambda rank: rank.compute(**{work: 1000}), 1, NO_LATENCY)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ranks.Links(within_node_gb_per_s=0), "within_node_gb_per_s is 0, .* above 0"),
        (lambda: ranks.Links(within_node_gb_per_s=(1, 0)), "a rate in within_node_gb_per_s is 0"),
        (lambda: ranks.Links(between_nodes_gb_per_s=None), "is None, but it must be a number"),
        (lambda: ranks.Links(between_nodes_latency_us=-1), "latency_us is -1, .* at least 0"),
        (lambda: ranks.Links(tflops=math.inf), "tflops is inf"),
        (lambda: ranks.Links(memory_gb_per_s=True), "memory_gb_per_s is True"),
        (lambda: timed(rows, 2, "h800"), "links is 'h800', but it must be a ranks.Links"),
        (lambda: timed(rows, 2, ranks.Links((1, 2))), "the ranks lie on 1 node"),
        (lambda: timed(rows, 0), "size is 0"),
        (lambda: timed(rows, drop_opaque="yes"), "drop_opaque is 'yes'"),
        (lambda: timed(rows, trace="no/such/folder.json"), "there is no folder"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def filling(rank):
    rank.signal("ready", 3, np.int64)
    rank.window("zeros", (10, 100), np.uint8, fill=0)
    rank.window("ones", (10, 100), np.uint8, fill=1, opaque=np.arange(100) >= 20)
    rank.window("twos", (10, 5), np.int16, fill=2)


def test_it_counts_what_is_allocated_and_what_is_kept():
    estimate = timed(filling, 2, drop_opaque=True, max_filled_bytes=2 * (200 + 100))
    assert estimate.allocated_bytes == 2 * (24 + 1000 + 1000 + 100)
    assert estimate.kept_bytes == 2 * (1000 + 200 + 100)


def test_fills_past_their_limit_are_refused():
    with pytest.raises(ranks.SetupError, match=r"'twos', fills would write 600 bytes.* for 599"):
        timed(filling, 2, drop_opaque=True, max_filled_bytes=599)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [np.float16, np.float32, np.uint8])
def test_numpy_scalars_are_amounts(kind):
    links = ranks.Links(memory_gb_per_s=kind(2), within_node_latency_us=kind(0))
    estimate = ranks.estimate(lambda rank: rank.compute(us=kind(3), bytes=4000), 1, links=links)
    assert estimate.total_us == 3 + 2
    with pytest.raises(ValueError, match="above 0"):
        ranks.Links(tflops=kind(0))
