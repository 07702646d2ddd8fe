"""The tutorial's combine, as a user's CI would check it: `pytest examples/tutorial`."""

import pytest
from combine import acknowledged


@pytest.mark.ranks(2, 3, 4, exhaustive=True)
def test_combine_can_be_reused(rank):
    acknowledged(rank, rounds=3)
