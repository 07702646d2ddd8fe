"""Teams. Expected values are worked out for four ranks."""

import time

import ml_dtypes
import numpy as np
import pytest

import moecomm
import ranks
from tests.ranks.conformance.endings import failure
from tests.ranks.conformance.setups import Cases, neighbours

cases = Cases()
ALL = slice(None)


def passes_round(team, value):
    """Gives the left neighbour's value, which travels in each way that there is."""
    left, right = neighbours(team)
    window = team.window("window", (3, 2), np.int32, fill=-1)
    signal = team.signal("signal", 2)
    window.write(0, value)
    window.put_signal(right, 1, value, signal, 0)
    window.scatter([right], [2], np.full((1, 2), value, np.int32))
    assert signal.fetch_add(right, 1, value) == 0
    signal.wait(0, "==", 1)
    seen = {int(window.read((1, 0)))}
    team.barrier()
    seen |= {*window.read(slice(1, 3)).flat, *window.get(left, 0), signal.read(1)}
    assert signal.read(1, peer=right) == value
    (only,) = seen
    return only


@cases.case
def a_team_has_its_own_numbers(setup):
    def program(rank):
        if rank.id == 2:
            return None
        team = rank.team([3, 0, 1])
        return team.id, team.size, team.nodes, passes_round(team, rank.id)

    nodes = {(0, 0, 0, 0): (0, 0, 0), (0, 0, 0, 1): (0, 1, 1), (0, 1, 0, 1): (0, 1, 0)}[setup.nodes]
    assert setup.run(program) == [(1, 3, nodes, 3), (2, 3, nodes, 0), None, (0, 3, nodes, 1)]


@cases.program
def teams_may_overlap_in_a_ring(rank):
    """Each rank makes its two teams' windows in an order of its own, and all are freed."""
    left, right = neighbours(rank)
    pairs = [[rank.id, right], [left, rank.id]][:: -1 if rank.id % 2 else 1]
    teams = [rank.team(pair) for pair in pairs]
    for team, pair in zip(teams[::-1], pairs[::-1], strict=True):
        assert passes_round(team, rank.id) == pair[1 - team.id]
    assert passes_round(rank, rank.id) == left


@cases.program
def teams_may_nest_and_have_one_member(rank):
    backwards = rank.team(range(3, -1, -1))
    half = backwards.team([0, 2] if rank.id % 2 else [3, 1])
    assert (backwards.id, half.id) == (3 - rank.id, [0, 1, 1, 0][rank.id])
    assert passes_round(half, rank.id) == (rank.id + 2) % 4
    assert passes_round(half.team([half.id]), rank.id) == rank.id


@cases.program
def two_teams_of_the_same_ranks_are_distinct(rank):
    _, right = neighbours(rank)
    signals = [
        each.signal("signal", 1) for each in (rank, rank.team(range(4)), rank.team(range(4)))
    ]
    for value, signal in enumerate(signals, 1):
        signal.add(right, 0, value)
    rank.barrier()
    assert [signal.read(0) for signal in signals] == [1, 2, 3]


@cases.program
def members_may_arrive_for_other_teams_first(rank):
    """Rank 1 waits for the large team while ranks 0 and 2 still make a small one."""
    if rank.id in (0, 2):
        time.sleep(0.01 * rank.id)
        assert rank.team([0, 2]).size == 2
    if rank.id < 3:
        team = rank.team([0, 1, 2])
        polled = team.window("polled", 3, np.int32, fill=0, atomic_bytes=4)
        for peer in range(3):
            polled.put(peer, team.id, rank.id + 1)
        assert polled.wait(ALL, ">", 0).tolist() == [1, 2, 3]


@cases.program
def cores_may_be_in_the_syncs_of_two_teams(rank):
    halves = rank.team([0, 1] if rank.id < 2 else [2, 3])
    parities = rank.team([1, 3] if rank.id % 2 else [0, 2])

    def kernel(core):
        for _ in range(3):
            (halves, parities)[(core.index + rank.id) % 2].barrier()
        return core.index

    assert rank.launch(kernel, 2) == [0, 1]


@cases.program
def an_exchange_runs_on_a_team(rank):
    members = [3, 1] if rank.id % 2 else [0, 2]
    team = rank.team(members)
    spec = moecomm.ExchangeSpec(num_experts=4, hidden=8, top_k=2, max_tokens=2)
    exchange = moecomm.Exchange(team, spec)
    x = np.full((2, 8), rank.id + 1, ml_dtypes.bfloat16)
    got = exchange.dispatch(x, [[0, 3], [2, -1]], np.full((2, 2), 0.5))
    assert {int(value) - 1 for value in got.x.flat} == set(members)
    out = exchange.combine(got.x + got.x, got)
    assert out[:, 0].tolist() == [2 * (rank.id + 1), rank.id + 1]


@cases.program
def members_may_go_on_after_a_mismatch(rank):
    if rank.id == 0:
        return
    with pytest.raises(ranks.MismatchError, match=r"rank 1 .* \[1, 2, 3\] but rank 3 .* \[3, 2, 1"):
        rank.team([3, 2, 1] if rank.id == 3 else [1, 2, 3])
    team = rank.team([2, 3, 1])
    with pytest.raises(
        ranks.MismatchError, match=r"rank 2 calls .*'b'.* but rank 1 calls"
    ) as caught:
        team.signal("a" if rank.id == 1 else "b", 1)
    assert caught.value.names == ("b", "b", "a")
    assert passes_round(team, rank.id) == {2: 1, 3: 2, 1: 3}[rank.id]


def an_error_ends_members_that_wait_in(call):
    def program(rank):
        team = rank.team([3, 1, 2]) if rank.id else None
        if rank.id == 2:
            raise KeyError("no such expert")
        if team:
            call(team)

    def case(setup):
        message, _ = failure(setup, "error", program)
        assert message.startswith("rank 2 raised KeyError")

    return case


for name, call in {
    "team": lambda team: team.team([2, 1, 0]),
    "sync": lambda team: team.sync(),
    "allocation": lambda team: team.signal("signal", 1),
}.items():
    cases[f"an_error_ends_members_that_wait_in_{name}"] = an_error_ends_members_that_wait_in(call)
