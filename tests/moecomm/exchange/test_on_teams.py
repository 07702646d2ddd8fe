"""`Exchange` and `Layer` on teams, in any order, overlapping and across nodes."""

import ml_dtypes
import numpy as np
import pytest

import moecomm
import ranks
from moecomm._exchange.trial import trial
from moecomm._protocols.lookup import PROTOCOLS
from tests.marks import BACKENDS, first_quick
from tests.moecomm.exchange.test_exchange import bits, expert_function, random_case
from tests.moecomm.exchange.test_halves import assert_rounds

MODEL = moecomm.Model(name="small", hidden=32, num_experts=6, top_k=2, width=32, layers=1)


def on_teams(rank, teams, cases):
    """Each of this rank's teams has an exchange of the same name, and all are pending at once."""
    mine = {n: rank.team(members) for n, members in enumerate(teams) if rank.id in members}
    exchanges = {n: moecomm.Exchange(team, cases[n][0]) for n, team in mine.items()}
    results = {n: [] for n in mine}
    for number in range(len(cases[0][2])):
        inputs = {n: cases[n][2][number][team.id] for n, team in mine.items()}
        dispatches = {
            n: exchanges[n].start_dispatch(each.x, each.ids, each.weights, smooth=cases[n][1])
            for n, each in inputs.items()
        }
        combines = {}
        for n, pending in dispatches.items():
            got = pending.finish()
            y = expert_function(got.x, np.repeat(got.experts, got.counts))
            combines[n] = got, exchanges[n].start_combine(y, got, shared=inputs[n].shared)
        for n, (got, pending) in combines.items():
            results[n].append((got, pending.finish()))
    return results


def assert_teams_equal_plain_loops(seed, protocol, per_node, rounds, **options):
    cases = [random_case(each, rounds, protocol=protocol) for each in (seed, seed + 100)]
    sizes, rng = [len(case[2][0]) for case in cases], np.random.default_rng(seed)
    size = max(*sizes, 4)
    teams = [rng.permutation(size)[:members].tolist() for members in sizes]
    results = ranks.run(on_teams, size, args=(teams, cases), ranks_per_node=per_node, **options)
    for n, members in enumerate(teams):
        homes = [member // per_node for member in members]
        nodes = [homes.index(home) for home in homes]  # in order of first appearance
        assert_rounds(cases[n], [results[member][n] for member in members], nodes)
    return teams


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("seed", first_quick(range(15), 6))
def test_two_teams_equal_plain_loops(seed, protocol):
    assert_teams_equal_plain_loops(seed, protocol, 1 + seed % 4, rounds=4)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("protocol", "per_node"),
    first_quick([("counter", 8), ("flags", 2), ("hierarchical", 2), ("payload", 2), ("dedup", 2)]),
)
def test_two_teams_equal_plain_loops_on_mpi(protocol, per_node):
    first, second = assert_teams_equal_plain_loops(5, protocol, per_node, 12, backend="mpi")
    assert set(first) & set(second) and first != sorted(first)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_overlapping_teams_are_proved(protocol):
    def program(rank):
        for members in ([3, 0, 2], [2, 1]):
            if rank.id in members:
                trial(rank.team(members), protocol, 3)

    report = ranks.check(program, 4, exhaustive=True, ranks_per_node=2)
    assert report.ok and report.exhaustive, report


def layer_rounds(rank, protocol):
    spec = moecomm.ExchangeSpec(
        num_experts=6, hidden=32, top_k=2, max_tokens=4, quant="mxfp8", protocol=protocol
    )
    weights, rng = moecomm.SeededWeights(MODEL), np.random.default_rng(rank.id)
    layer = moecomm.Layer(rank, spec, model=MODEL, weights=weights, norm=True, name=protocol)
    batches = [rng.standard_normal(((rank.id + n) % 5, 32)) for n in (3, 0, 4)]
    outputs = [layer(x.astype(ml_dtypes.bfloat16)) for x in batches]
    return [(bits(each.output), each.counts.tolist()) for each in outputs]


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_layer_on_a_team_equals_one_on_a_job_of_that_shape(backend):
    teams = {(3, 2, 0): 2, (1, 3): 1}  # with the ranks in a node of that job

    def every_protocol(rank):
        return [layer_rounds(rank, protocol) for protocol in PROTOCOLS]

    def program(rank):
        return {team: every_protocol(rank.team(team)) for team in teams if rank.id in team}

    results = ranks.run(program, 4, backend=backend, ranks_per_node=2)
    for team, per_node in teams.items():
        alone = ranks.run(every_protocol, len(team), ranks_per_node=per_node)
        assert [results[member][team] for member in team] == alone


def test_members_whose_specs_differ_are_named_by_their_numbers_in_the_team():
    def program(rank):
        if rank.id != 1:
            spec = moecomm.ExchangeSpec(num_experts=2, hidden=2 + rank.id, top_k=1, max_tokens=1)
            with pytest.raises(moecomm.InputError) as refusal:
                moecomm.Exchange(rank.team([2, 0]), spec)
            return str(refusal.value).partition(":")[0]

    told = "hidden is 4 on rank 0, but 2 on rank 1"
    assert ranks.run(program, 3) == [told, None, told]
