"""At these rates a row takes 1 us within a node and 4 us between nodes."""

from itertools import pairwise

import numpy as np
import pytest

import ranks

ROW_BYTES = 100_000
LINKS = ranks.Links(100, 25, 0.5, 3, tflops=100, memory_gb_per_s=1000)
NO_LATENCY = ranks.Links(100, 25)


def rows(rank, name="box", count=32, **options):
    return rank.window(name, (count, ROW_BYTES), np.uint8, **options)


def timed(program, size=2, links=LINKS, **options):
    """Also holds every critical path to its promise: no gaps, from the start to the end."""
    estimate = ranks.estimate(program, size, links=links, **options)
    path = estimate.critical_path
    assert (path[0].start_us, path[-1].end_us) == (0, estimate.total_us) if path else True
    assert path or not estimate.total_us
    assert all(a.end_us == b.start_us for a, b in pairwise(path))
    return estimate


def ends(program, size=2, links=LINKS, **options):
    """When each rank returns."""

    def phased(rank):
        with rank.phase("all"):
            program(rank)
        return rank.profile()["all"].seconds * 1e6

    estimate = timed(phased, size, links, **options)
    assert estimate.total_us == pytest.approx(max(estimate.results))
    return pytest.approx(estimate.results, rel=1e-12)
