import numpy as np
import pytest

from moecomm._workload.balancer import balanced_placement
from tests.moecomm.files_support import refused


def test_heavy_experts_are_packed_with_light_ones():
    assert balanced_placement(np.array([9, 8, 2, 1]), ranks=2) == ((0, 3), (1, 2))


def test_spare_slots_go_to_the_most_load_per_copy():
    # 90 is halved to 45, then 50 to 25, then 90 is cut to 30.
    placement = balanced_placement(np.array([90, 50, 10]), ranks=6, spare=3)
    assert np.bincount(np.ravel(placement)).tolist() == [3, 2, 1]


def test_every_expert_is_placed_in_equal_slots_and_never_twice_on_a_rank():
    rng = np.random.default_rng(0)
    for _ in range(500):
        experts, ranks = rng.integers(1, 14, 2).tolist()
        slots = int(rng.integers(-(-experts // ranks), experts + 1))
        loads = rng.integers(0, 10, experts) ** rng.integers(1, 4)
        placement = balanced_placement(loads, ranks=ranks, spare=slots * ranks - experts)
        assert [(len(held), len(set(held))) for held in placement] == [(slots, slots)] * ranks
        assert set().union(*placement) == set(range(experts))


@pytest.mark.parametrize(
    ("ranks", "spare", "fix"),
    [
        (8, 5, "--spare 0 or 8,"),
        (6, 0, "--spare 4,"),
        (64, 8, "--spare 32,"),
        (2, 34, "--spare 32, which"),
    ],
)
def test_unequal_slots_are_refused_with_numbers_that_work(ranks, spare, fix):
    with refused(fix):
        balanced_placement(np.ones(32, int), ranks=ranks, spare=spare)
