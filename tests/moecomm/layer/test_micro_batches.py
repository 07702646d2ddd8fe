"""Two halves of a batch, each travelling while the other's experts run."""

import json

import numpy as np
import pytest

import moecomm
import ranks
from tests.marks import BACKENDS_WITH_SLOW_MPI
from tests.moecomm.layer.support import MODEL, SMALL, batch, layer_of, spec_of

SIZES = [[5, 0, 1], [0, 0, 0], [2, 5, 4], [3, 1, 0]]  # by round and rank


def rounds(rank, spec, micro_batches):
    layer, seen = layer_of(rank, spec, micro_batches=micro_batches), []
    for number, sizes in enumerate(SIZES):
        x, ids, factors = batch([number, rank.id], sizes[rank.id])
        result = layer(x, expert_ids=ids, weights=factors)
        seen.append((result.output.tobytes(), result.counts.tolist()))
    return seen


def whole_and_in_halves(rank, spec):
    return rounds(rank, spec, 1), rounds(rank, spec, 2)


@pytest.mark.parametrize("backend", BACKENDS_WITH_SLOW_MPI)
@pytest.mark.parametrize(
    "fields",
    [
        {"quant": "int4-asym", "shared_experts": 1, "shared_ranks": 1, "combine_quant": "int8"},
        {"quant": "nvfp4", "protocol": "payload"},
        {"quant": "mxfp8", "protocol": "dedup"},
        {"protocol": "hierarchical"},
    ],
    ids=str,
)
def test_halves_give_the_bits_of_the_whole(backend, fields):
    options = {"args": (spec_of(**fields),), "backend": backend, "ranks_per_node": 2}
    for whole, halves in ranks.run(whole_and_in_halves, 3, **options):
        assert whole == halves


def test_a_fault_in_the_second_half_sends_nothing():
    def program(rank):
        layer = layer_of(rank, spec_of(), micro_batches=2)
        x, ids, factors = batch(0, 5)
        wrong = np.vstack([ids[:4], [0, 6]])
        with pytest.raises(moecomm.InputError, match="token 4 names expert 6"):
            layer(x, expert_ids=wrong, weights=factors)
        with pytest.raises(moecomm.InputError, match="6 tokens, but max_tokens is 5"):
            layer(batch(0, 6)[0])
        assert not any(phase.bytes_put for phase in rank.profile().values())
        return layer(x, expert_ids=ids, weights=factors).output.shape

    assert ranks.run(program, 2) == [(5, 70)] * 2


def test_each_half_is_on_its_way_while_the_others_experts_run(tmp_path):
    run = moecomm.run(**SMALL, micro_batches=2, trace=tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = ("dispatch", "experts", "combine")
    own = [event for event in events if event["name"] in names and event["tid"] == 1]
    starts, first, second = ["dispatch"] * 2, list(names), list(names)
    order = [event["name"] for event in sorted(own, key=lambda event: event["ts"])]
    assert order == [*starts, *first, *second, "combine", "combine"]
    assert run.verified and run.output.tobytes() == moecomm.run(**SMALL).output.tobytes()


def test_a_plan_pays_the_fixed_cost_twice_and_sizes_the_window_for_a_half():
    whole, halves, half = (
        moecomm.plan(model=MODEL, ranks=3, tokens=tokens, micro_batches=count)
        for tokens, count in ((7, 1), (7, 2), (4, 1))
    )
    assert halves.dispatch.fixed_us == 2 * whole.dispatch.fixed_us
    assert halves.window_bytes == half.window_bytes < whole.window_bytes
    assert halves.host_window_bytes == 2 * half.host_window_bytes
    # Each of 3 ranks tells each of 3 ranks a 4-byte count for 2 slots once more.
    assert halves.dispatch.bytes - whole.dispatch.bytes == 3 * 3 * 2 * 4
    assert halves.combine.matrix == whole.combine.matrix
