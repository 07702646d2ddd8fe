"""Proofs, the syncs that they rest on, and what a trace shows of the schedule."""

import re
from pathlib import Path

import numpy as np
import pytest

import moecomm
import quant
import ranks
from moecomm._fused import inbox
from tests.marks import BACKENDS_WITH_SLOW_MPI
from tests.moecomm.fused.cases import OPERATORS
from tests.ranks.trace.reader import Trace

both = pytest.mark.parametrize("operator", OPERATORS)
SMALL = moecomm.Tiling(tile=(2, 1), cores=2, tail_slices=1, tail_rows=1, split="auto")


def program(rank, operator, tiling=SMALL, rows=3, columns=3, calls=5):
    """Checks its own results, which differ for each call and each rank."""
    matmul, values = OPERATORS[operator](rank, tiling), np.arange(1, rank.size + 1)
    for call in range(calls):
        height = rows if operator == "all-gather" else rank.size * rows
        a = np.full((height, 1), values[rank.id] + 10 * call, np.int8)
        out = matmul(a, np.ones((1, columns), np.int8), dtype=np.float32)
        sent = values + 10 * call
        assert ((sent.repeat(rows) if operator == "all-gather" else sent.sum()) == out.T).all()
        if operator == "all-gather":
            assert (sent.repeat(rows) == matmul.gathered()[0].T).all()


@both
@pytest.mark.parametrize("size", [2, 3])
def test_it_is_proved(operator, size):
    report = ranks.check(program, size, args=(operator,), exhaustive=True)
    assert report.ok and report.exhaustive, report


@pytest.mark.parametrize(
    ("operator", "points"),
    [
        ("all-gather", {("wait", "inbox.py")}),
        ("reduce-scatter", {("wait", "inbox.py"), ("core sync", "reduce_scatter.py")}),
    ],
)
@pytest.mark.parametrize("size", [2, 3])
def test_every_sync_is_needed(operator, points, size):
    report = ranks.mutate(program, size, args=(operator, SMALL, 3, 3, 1), schedules=4)
    assert report.ok and not report.needless, report
    assert {(each.kind, Path(each.lines[0][0]).name) for each in report.needed} == points
    assert {each.finding.kind for each in report.needed} == {"race"}


@both
def test_the_second_half_of_the_window_is_needed(operator, monkeypatch):
    monkeypatch.setattr(inbox, "_HALVES", 1)
    report = ranks.check(program, 2, args=(operator, SMALL, 3, 3, 2), schedules=4)
    assert "race" in {each.kind for each in report.findings}
    assert f"window '{operator}.inbox'" in str(report)


# Both plans have a carry, and a last round that is split.
PLAN = {"tile": (2, 2), "head_slices": 2, "tail_slices": 1, "tail_rows": 2, "split": (2, 1)}
SIZE, CORES, ROWS, COLUMNS = 3, 4, 6, 6


def traced(operator, path, **options):
    tiling = moecomm.Tiling(cores=CORES, **PLAN)
    ranks.run(program, SIZE, args=(operator, tiling, ROWS, COLUMNS, 1), trace=path, **options)
    return Trace(path)


def tiles_in(trace, rank, core):
    """Each tile that the core multiplied, as its slice, its index and its event."""
    for event in sorted(trace.on(f"core {core} scalar", "phase", rank), key=lambda e: e["ts"]):
        if found := re.search(r"/(own rows|slice \d+)/tile (\d+)$", event["args"]["phase"]):
            yield found[1], int(found[2]), event


@both
@pytest.mark.parametrize("backend", BACKENDS_WITH_SLOW_MPI)
def test_each_core_takes_the_tiles_of_the_plan_in_order(operator, backend, tmp_path):
    trace = traced(operator, tmp_path / "trace.json", backend=backend)
    platform, gathers = quant.Platform(cores=CORES), operator == "all-gather"
    own = quant.plan_matmul(ROWS, COLUMNS, tile=PLAN["tile"], platform=platform)
    for rank in range(SIZE):
        skipped = rank if gathers else None
        plan = quant.plan_matmul(
            ROWS, COLUMNS, platform=platform, ranks=SIZE, skip_rank=skipped, **PLAN
        )
        assert plan.slices[1].carry and plan.slices[-1].split == (2, 1)
        work = [("own rows", tile) for tile in own.tiles if gathers]
        work += [(f"slice {n}", tile) for n, part in enumerate(plan.slices) for tile in part.tiles]
        for core in range(CORES):
            taken = [(part, index) for part, index, _ in tiles_in(trace, rank, core)]
            assert taken == [(part, tile.index) for part, tile in work if tile.core == core]


def multiplied_in_flight(trace):
    """Pairs of a slice in flight and a slice of which its sender computed a tile meanwhile."""
    pairs = set()
    for rank in range(SIZE):
        flights = sorted(trace.on("core 0 link", "flight", rank), key=lambda e: e["args"]["issued"])
        assert len(flights) == 3 * (SIZE - 1)
        tiles = [tile for core in range(CORES) for tile in tiles_in(trace, rank, core)]
        pairs |= {
            (f"slice {place // (SIZE - 1)}", part)
            for place, flight in enumerate(flights)
            for part, _, tile in tiles
            if flight["args"]["issued"] < tile["ts"]
            and tile["ts"] + tile["dur"] < flight["args"]["landed"]
        }
    return pairs


@pytest.mark.parametrize(
    ("operator", "overlaps"),
    [
        ("all-gather", {("slice 0", "own rows"), ("slice 1", "slice 0"), ("slice 2", "slice 1")}),
        ("reduce-scatter", {("slice 0", "slice 1"), ("slice 1", "slice 2")}),
    ],
)
def test_slices_travel_while_others_are_multiplied(operator, overlaps, tmp_path):
    traces = (traced(operator, tmp_path / "trace.json", seed=seed) for seed in range(4))
    assert overlaps <= set().union(*map(multiplied_in_flight, traces))
