"""The second tutorial's kernel, as a user's CI would check it: `pytest examples/tutorial`."""

import pytest
from scale import fixed, ported


@pytest.mark.ranks(2, 3, exhaustive=True)
def test_the_next_rank_gets_doubled_rows(rank):
    sender = (rank.id - 1) % rank.size
    assert fixed(rank) == [2 * (10 * sender + i) for i in range(4)]


@pytest.mark.ranks(2, expect="race")
def test_the_kernel_races_without_its_flag(rank):
    ported(rank)
