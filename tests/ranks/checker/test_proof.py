"""The reduced search against brute force, and its proofs against real MPI."""

import collections

import pytest

import ranks
from ranks._job import Job
from ranks._search.exhaustive import Exploration
from tests.ranks.checker.tiny import core_programs
from tests.ranks.checker.tiny.enumeration import TooLarge, enumerate_runs
from tests.ranks.checker.tiny.language import words
from tests.ranks.checker.tiny.programs import crowded_code, random_code
from tests.ranks.checker.tiny.runner import program


def predictions(generate, seeds):
    """Each seed, its program, and its kinds of fault and results, unless it has too many states."""
    predicted = []
    for seed in seeds:
        case = generate(seed)
        try:
            predicted.append((seed, case, *enumerate_runs(*case)))
        except TooLarge:
            continue
    assert len(predicted) > 0.9 * len(seeds)
    return predicted


def assert_same_as_brute_force(generate, seeds):
    """Returns how many programs had each kind of fault, or were clean."""
    verdicts = collections.Counter()
    for seed, case, kinds, results in predictions(generate, seeds):
        exploration = Exploration(Job(program, len(case[0]), case))
        runs = [run for run, _ in exploration]
        assert exploration.complete, (seed, case)
        assert {fault.kind for run in runs for fault in run.faults.values()} == kinds, (seed, case)
        found = {tuple(run.results) for run in runs if run.ending == "finished"}
        assert found == results, (seed, case)
        verdicts.update(kinds or ["clean"])
    return verdicts


def test_same_faults_and_results_as_brute_force():
    kinds = set(assert_same_as_brute_force(random_code, range(200)))
    assert kinds == {"clean", "race", "signal-race", "deadlock", "uninitialized", "overflow"}
    assert_same_as_brute_force(crowded_code, range(80))


@pytest.mark.parametrize("generate", core_programs.GENERATORS)
def test_same_as_brute_force_inside_a_rank(generate):
    assert 10 <= assert_same_as_brute_force(generate, range(40))["clean"] <= 37


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("generate", [random_code, crowded_code, *core_programs.GENERATORS])
def test_same_as_brute_force_on_many_more(generate):
    assert_same_as_brute_force(generate, range(200, 2200))


@pytest.mark.parametrize(
    ("generate", "count"), [(random_code, 40), *((each, 8) for each in core_programs.GENERATORS)]
)
def test_sampling_reports_only_real_faults_and_its_tokens_replay(generate, count):
    for seed, case, kinds, _ in predictions(generate, range(count)):
        size = len(case[0])
        report = ranks.check(program, size, args=case, schedules=12)
        assert {finding.kind for finding in report.findings} <= kinds, (seed, case)
        for finding in report.findings:
            assert finding in ranks.replay(program, size, finding.replay, args=case).findings


def assert_predicted_on_mpi(cases, size, ranks_per_node):
    cases = [case for case in cases if len(case[0]) == size]
    reports = [ranks.check(program, size, args=case, exhaustive=True) for case in cases]
    proved = [case for case, r in zip(cases, reports, strict=True) if r.ok and r.exhaustive]

    def run_all(rank):
        results, turns = [], rank.signal("turns", 1)
        for number, case in enumerate(proved):
            results.append(program(rank, *case, prefix=str(number)))
            turns.fetch_add(rank.id, 0, 1)
            rank.idle()  # returns at once, and forgets this program's loads
        return results

    results = ranks.run(run_all, size, backend="mpi", ranks_per_node=ranks_per_node)
    assert len(proved) >= 10
    for case, result in zip(proved, zip(*results, strict=True), strict=True):
        assert result in enumerate_runs(*case, most_states=100_000)[1], case


@pytest.mark.mpi
@pytest.mark.parametrize(("size", "ranks_per_node"), [(2, None), (3, 2)])
def test_proved_programs_give_a_predicted_result_on_mpi(size, ranks_per_node):
    assert_predicted_on_mpi(map(random_code, range(60 * size)), size, ranks_per_node)


@pytest.mark.mpi
@pytest.mark.parametrize(("size", "ranks_per_node"), [(1, None), (2, None), (2, 1), (3, 2)])
def test_proved_programs_with_cores_give_a_predicted_result_on_mpi(size, ranks_per_node):
    cases = [generate(seed) for generate in core_programs.GENERATORS for seed in range(8 * size)]
    # On MPI steps take time, so a timeout may fire where the model's cannot.
    untimed = [case for case in cases if "within" not in words(case)]
    assert_predicted_on_mpi(untimed, size, ranks_per_node)
