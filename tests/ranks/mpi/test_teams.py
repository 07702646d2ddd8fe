"""What only MPI has to get right about teams: gates and shared memory."""

import sys
import time

import pytest

import ranks
from tests.ranks.mpi_support import in_small_shared_memory

pytestmark = [pytest.mark.mpi, pytest.mark.timeout(100)]


def test_an_abandoned_arrival_lets_no_rank_through_early():
    """Rank 0 arrives twice and rank 1 once, but rank 2 has yet to write and arrive."""

    def program(rank):
        window = rank.window("window", 1, "int8", fill=0)
        if rank.id == 0:
            with pytest.raises(ZeroDivisionError):
                rank.launch(lambda core: 1 / 0 if core.index else rank.sync(), 2)
            rank.sync()
            return window.get(2, 0)
        if rank.id == 2:
            time.sleep(0.2)
            window.write(0, 7)
        rank.sync()
        seen = window.get(2, 0)
        rank.sync()
        return seen

    assert ranks.run(program, 3, backend="mpi") == [7, 7, 7]


TWO_TEAMS = """
import ranks

def program(rank):
    team, refused = rank.team([rank.id]), []
    for turn, megabytes in [(0, 36), (1, 36), (1, 10)]:
        if rank.id == turn:
            try:
                team.window(f"{megabytes} MB", megabytes << 20, "int8")
            except ranks.SetupError:
                refused.append(megabytes)
        rank.sync()
    return refused

print(ranks.run(program, 2, backend="mpi"))
"""


def test_another_teams_untouched_window_counts_against_shared_memory():
    job = in_small_shared_memory(sys.executable, "-c", TWO_TEAMS)
    assert job.stdout == "[[], [36]]\n", job.stderr
