"""The quantiser's cores give the bits of `quant.dynamic_quant`."""

from types import SimpleNamespace

import numpy as np
import pytest
from ml_dtypes import bfloat16

import quant
import ranks
from tests.examples.kernels import assert_proved, kinds, lines_with, load, on_both_backends, without

# Empty groups come first, in a run and last. One group has a single row.
GROUP_INDEX = np.array([0, 4, 4, 4, 5, 13, 13])
CORES_AND_BATCHES = [(1, 2), (3, 1), (4, 3), (15, 2)]


def quantise_in_each_way(rank, kernel, x, smooth):
    return [
        kernel(rank.team([0]), x, smooth, GROUP_INDEX, cores, batch)  # a team has its own names
        for cores, batch in CORES_AND_BATCHES
    ]


@on_both_backends
@pytest.mark.parametrize("dtype", [bfloat16, np.float16])
def test_it_gives_the_bits_of_dynamic_quant(backend, dtype):
    random = np.random.default_rng(0)
    x = random.standard_normal((13, 24)).astype(dtype)
    x[2], x[6, 3], x[9, 5] = 0, np.inf, np.nan
    x[11] = np.array(1, np.uint16).view(dtype)  # the smallest subnormal
    smooth = random.uniform(0.5, 2, (len(GROUP_INDEX), 24)).astype(dtype)
    expected = quant.dynamic_quant(x, smooth=smooth, group_index=GROUP_INDEX)
    args = load("dynamic_quant").dynamic_quant, x, smooth
    [results] = ranks.run(quantise_in_each_way, 1, args=args, backend=backend)
    assert [codes.tobytes() for codes, _ in results] == [expected.codes.tobytes()] * 4
    assert [scale.tobytes() for _, scale in results] == [expected.scale.tobytes()] * 4


def test_head_cores_take_one_row_more():
    rows_of = load("dynamic_quant").rows_of
    shares = [rows_of(SimpleNamespace(index=index, count=4), 10) for index in range(4)]
    assert shares == [range(0, 3), range(3, 6), range(6, 8), range(8, 10)]


def test_it_is_clean_and_proved():
    main = load("dynamic_quant").main
    assert ranks.run(main, 1) == [[32] * 3 + [95] * 5 + [127] * 3]  # 127 * expert / 4, rounded
    assert ranks.check(main, 1, schedules=5).findings == []
    assert_proved(main, 1)


@pytest.mark.parametrize("line", lines_with("dynamic_quant", ".order("))
def test_each_order_is_needed(line):
    assert "race" in kinds(ranks.check(without("dynamic_quant", line).main, 1, schedules=1))


def test_an_output_buffer_must_be_handed_back():
    lines = lines_with("dynamic_quant", "outputs.allocate(", "outputs.free(")
    report = ranks.check(without("dynamic_quant", *lines).main, 1, schedules=1)
    assert kinds(report) == {"race"}
    assert "scratch 'codes_out'" in str(report) and "scratch 'scale_out'" in str(report)


def test_only_the_input_queue_and_one_barrier_make_no_difference():
    report = ranks.mutate(load("dynamic_quant").main, 1, schedules=2)
    assert len(report.omissions) == 14
    assert [each.lines[-1][1] for each in report.needless] == [
        *lines_with("dynamic_quant", "inputs.free("),
        *lines_with("dynamic_quant", "inputs.dequeue("),
        *lines_with("dynamic_quant", "row, multiply, row, multiplier"),
    ]
