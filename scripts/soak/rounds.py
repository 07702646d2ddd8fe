"""One rank's loop: rounds in a random order, random delays, and what they did to its memory."""

import itertools
import random
import time
from typing import NamedTuple

import numpy as np

from scripts.soak.memory import Memory

# Until then a rank's journal of signal calls is still filling, and pages are new to it.
WARM_UP_ROUNDS = 400
_DELAY_CHANCE = 0.01
_MEAN_DELAY_SECONDS = 0.002  # so that some waits for a late rank only yield, and others sleep


class Report(NamedTuple):
    """`growth` is since the warm-up, or None if there were too few rounds."""

    nodes: int
    processor_seconds: float
    growth: Memory | None


def run_rounds(rank, work, rounds, seed):
    """Plays the samples of `work(rank, seed, delay)`, which are lists of variants.

    A list's variants have different data in the same places, and take turns. So whatever an
    earlier round has left in a window differs from what is due there now.
    """
    started, delays = time.process_time(), random.Random(f"{seed} {rank.id}")

    def delay():
        if delays.random() < _DELAY_CHANCE:
            time.sleep(delays.expovariate(1 / _MEAN_DELAY_SECONDS))

    player = work(rank, seed, delay)
    samples, order = [itertools.cycle(each) for each in player.samples], random.Random(seed)
    warm = None
    for number in range(rounds):
        if number == WARM_UP_ROUNDS <= rounds - WARM_UP_ROUNDS:
            warm = Memory.now()
        if warm and number == rounds - WARM_UP_ROUNDS:
            order.seed(seed)  # the warm-up's order again, so that the journal ends as large
        delay()
        if wrong := _play(player, next(order.choice(samples))):
            raise AssertionError(f"wrong bits in {' and '.join(wrong)} in round {number}")
    growth = warm and Memory.now().since(warm)
    return Report(len(set(rank.nodes)), time.process_time() - started, growth)


def _play(player, sample):
    """Gives the names of the results that are wrong."""
    got = player.play(sample)
    return [name for name, array in sample.expected.items() if not _same_bits(got[name], array)]


def _same_bits(got, expected):
    return (got.shape, got.dtype) == (expected.shape, expected.dtype) and np.array_equal(
        got.reshape(-1).view(np.uint8), expected.reshape(-1).view(np.uint8)
    )
