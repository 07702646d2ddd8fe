"""DeepEP's low-latency exchange gives each token's sum, and carries on without a silent rank."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import ranks
from tests.examples.kernels import assert_proved, kinds, lines_with, load, on_both_backends, without

ROUNDS, TOKENS, HIDDEN = 3, 4, 5


def layers(rank, kernel, x, ids, weights, silent_from, timeout):
    """Expert e multiplies by e + 1. Rank 1 makes no call from number `silent_from` on."""
    exchange = kernel(rank, 2, TOKENS, HIDDEN, timeout)
    outputs, me = [], rank.id
    for n in range(len(x)):
        if me == 1 and silent_from == 2 * n:
            return None
        got = exchange.dispatch(x[n, me], ids[n, me])
        if me == 1 and silent_from == 2 * n + 1:
            return None
        y = [
            rows._replace(x=rows.x * bfloat16(2 * me + cell % 2 + 1))
            for cell, rows in enumerate(got)
        ]
        outputs.append(exchange.combine(y, ids[n, me], weights[n, me]))
    return np.array(outputs), exchange.masked.read(slice(None)).tolist()


def inputs(size, rounds=ROUNDS):
    """Small whole numbers, so that bfloat16 holds every sum exactly."""
    random, shape = np.random.default_rng(0), (rounds, size, TOKENS)
    ids = random.permuted(np.tile(np.arange(-1, 2 * size), (*shape, 1)), axis=-1)[..., :3]
    x = random.integers(-4, 5, (*shape, HIDDEN)).astype(bfloat16)
    return x, ids, random.integers(1, 4, ids.shape).astype(np.float32)


@on_both_backends
@pytest.mark.parametrize(
    "silent_from",
    [
        pytest.param(2 * ROUNDS, id="never"),
        pytest.param(2, id="dispatch", marks=pytest.mark.slow),
        pytest.param(3, id="combine", marks=pytest.mark.slow),
    ],
)
def test_the_sums_leave_out_only_a_silent_ranks_experts(backend, silent_from):
    x, ids, weights = inputs(3)
    falls_silent = silent_from < 2 * ROUNDS
    args = load("low_latency").LowLatency, x, ids, weights, silent_from, 3 if falls_silent else 60
    results = ranks.run(layers, 3, args=args, backend=backend)

    is_lost = (ids // 2 == 1) & (np.arange(ROUNDS) >= silent_from // 2)[:, None, None, None]
    factors = np.where(is_lost, 0, weights * (ids + 1)).sum(axis=-1, keepdims=True)
    for rank in (0, 2) if falls_silent else range(3):
        outputs, masked = results[rank]
        assert outputs.tolist() == (factors * x.astype(np.float32))[:, rank].tolist()
        assert masked == [0, falls_silent, 0]


def test_it_is_proved_with_a_silent_rank():
    main = load("low_latency").main
    assert ranks.run(main, 3) == [([1 + 2], [2]), ([1 + 2], [2]), None]
    assert_proved(main, 3, 2)


@pytest.mark.parametrize(("size", "needless"), [(2, ["wait", "core sync"]), (3, [])])
def test_the_small_case_needs_every_point_of_order_on_three_ranks(size, needless):
    report = ranks.mutate(load("low_latency").main, size, exhaustive=True)
    assert len(report.omissions) == 4
    assert [each.kind for each in report.needless] == needless


def check_two_ranks(module):
    args = module.LowLatency, *inputs(2, rounds=2), None, 1
    return ranks.check(layers, 2, args=args, schedules=4)


def test_it_is_clean_when_all_ranks_answer():
    assert check_two_ranks(load("low_latency")).findings == []


@pytest.mark.slow
@pytest.mark.parametrize("call", ["rank.fence(", "core.sync(", "issued.wait("])
def test_each_point_of_order_is_needed(call):
    [line] = lines_with("low_latency", call)
    assert "race" in kinds(check_two_ranks(without("low_latency", line)))


def test_without_the_timeout_a_silent_rank_is_a_deadlock():
    kernel = load("low_latency").LowLatency
    report = ranks.check(layers, 2, args=(kernel, *inputs(2), 0, None), schedules=1)
    assert kinds(report) == {"deadlock"}
