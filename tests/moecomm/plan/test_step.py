"""The experts' time and the step's, worked by hand."""

from dataclasses import replace

import pytest

import moecomm
from moecomm._plan.step import LayerFigures, step_of

# An expert has 3 * 100 * 50 weights: 30,000 bytes in 16 bits, and 30,000 operations a row.
MODEL = moecomm.Model(
    name="m", hidden=100, num_experts=6, top_k=1, width=50, layers=4, moe_layers=(1, 2, 3)
)
IDS = [[3], [3], [4], [3], [4], [0]]  # rank 1 gets 5 rows, for 2 of its 3 experts


@pytest.fixture
def plan(tmp_path):
    def plan(*, tflops=1e6, memory=1e6, model=MODEL, **flags):
        rates = f"tflops = {tflops}\nmemory_gb_per_s = {memory}\n" if tflops else ""
        (file := tmp_path / "lab.toml").write_text(
            "version = 1\nranks_per_node = 8\nwithin_node_gb_per_s = 1\n"
            f"between_nodes_gb_per_s = 1\ndispatch_fixed_us = 2\ncombine_fixed_us = 3\n{rates}"
        )
        usual = {"ranks": 2, "quant": "none", "flops_efficiency": 1, "memory_efficiency": 1}
        return moecomm.plan(model=model, routing=IDS, topology=file, **usual | flags)

    return plan


def test_experts_bound_by_arithmetic(plan):
    experts = plan(tflops=0.01).experts  # 10,000 operations a microsecond
    assert (experts.time_us, experts.rank, experts.bound) == (15, 1, "flops")
    assert plan(tflops=0.01, flops_efficiency=0.5).experts.time_us == 30
    assert plan(tflops=0.01, quant="fp8").experts.time_us == 7.5


def test_experts_bound_by_memory_read_only_the_weights_in_use(plan):
    experts = plan(memory=1).experts  # 1,000 bytes a microsecond; a row is 200 in and 200 out
    assert (experts.time_us, experts.bound) == ((2 * 30_000 + 5 * 400) / 1000, "memory")
    assert plan(memory=1, memory_efficiency=0.25).experts.time_us == 4 * 62


def test_a_shared_expert_adds_to_every_rank_or_fills_its_own(plan):
    model = replace(MODEL, shared_width=200)  # 12 us a row
    assert plan(tflops=0.01, model=model).experts.time_us == 15 + 3 * 12
    apart = plan(tflops=0.01, model=model, ranks=3, shared_ranks=1).experts
    assert (apart.time_us, apart.rank) == (6 * 12, 0)


def test_each_micro_batch_reads_its_weights_again(plan):
    # The halves are tokens 0, 1, 3, 4 and tokens 2, 5. Rank 1 uses 2 experts, and then 1.
    assert plan(memory=1, micro_batches=2).experts.time_us == pytest.approx(61.6 + 30.4)


def test_the_step_counts_attention_in_dense_layers_too(plan):
    found = plan(tflops=0.01, attention_us=100)
    layer = found.dispatch.time_us + 15 + found.combine.time_us
    assert found.step.time_us == pytest.approx(3 * layer + 4 * 100)
    assert found.step.time_is_estimate and found.step.overlap_saves_us is None


def test_a_topology_without_rates_has_no_time_for_experts(plan):
    found = plan(tflops=None)
    assert (found.experts, found.step.experts_us) == (None, 0)


def test_overlap_is_set_against_the_plan_of_one_batch(plan):
    whole, halves = (plan(memory=1, attention_us=7, micro_batches=n).step for n in (1, 2))
    assert halves.whole_batch_us == pytest.approx(whole.time_us)
    assert halves.overlap_saves_us == pytest.approx(whole.time_us - halves.time_us)
    assert halves.overlap_saves_us < 0  # reading the weights twice costs more than it hides


@pytest.mark.parametrize(
    ("dispatch", "experts", "combine", "attention", "layers", "expected"),
    [
        (2, 20, 4, 0, 1, 1 + 20 + 2),  # only the first dispatch and the last combine show
        (20, 2, 20, 0, 1, 40),  # the links never rest
        (20, 2, 20, 0, 2, 80),
        (2, 20, 4, 10, 2, 2 * 30 + 2),  # attention hides the first dispatch too
    ],
)
def test_two_halves_take_turns(dispatch, experts, combine, attention, layers, expected):
    times = {"dispatch_us": dispatch, "experts_us": experts, "combine_us": combine}
    rest = {"time_us": sum(times.values()), "bytes": 0, "bytes_between_nodes": 0, "imbalance": 1}
    figures = [LayerFigures(layer=number, **times, **rest) for number in range(layers)]
    assert step_of(figures, layers, attention, whole_batch_us=0).time_us == expected
