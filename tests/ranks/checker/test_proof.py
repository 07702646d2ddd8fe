"""The reduced search against brute force, and its proofs against real MPI."""

import collections

import pytest

import ranks
from ranks._job import Job
from ranks._search.exhaustive import Exploration
from tests.marks import first_quick
from tests.ranks.checker.tiny import core_programs
from tests.ranks.checker.tiny.enumeration import TooLarge, enumerate_runs
from tests.ranks.checker.tiny.language import words
from tests.ranks.checker.tiny.programs import crowded_code, random_code
from tests.ranks.checker.tiny.runner import program


def cannot_be_proved(code):
    """Whether it polls by a copy, in a loop that does not idle at the end of its turn alone."""
    match code:
        case "until", ("peek", *_, idles_early), _, _, idles:
            return idles_early or not idles
    return isinstance(code, list | tuple) and any(map(cannot_be_proved, code))


def is_quick(case, kinds):
    """The search takes seconds over a loop that never ends or that it cannot prove."""
    return not (cannot_be_proved(case) or ("deadlock" in kinds and "until" in words(case)))


def predictions(generate, seeds, slow=False):
    """Each seed, its program, and its kinds of fault and results, unless it has too many states."""
    predicted = []
    for seed in seeds:
        case = generate(seed)
        try:
            predicted.append((seed, case, *enumerate_runs(*case)))
        except TooLarge:
            continue
    assert len(predicted) > 0.9 * len(seeds)
    return [each for each in predicted if slow or is_quick(*each[1:3])]


def assert_same_as_brute_force(generate, seeds, slow=False):
    """Returns how many programs had each kind of fault, or were clean."""
    verdicts = collections.Counter()
    for seed, case, kinds, results in predictions(generate, seeds, slow):
        exploration = Exploration(Job(program, len(case[0]), case))
        runs = [run for run, _ in exploration]
        found_kinds = {fault.kind for run in runs for fault in run.faults.values()}
        found = {tuple(run.results) for run in runs if run.ending == "finished"}
        if exploration.complete:
            assert (found_kinds, found) == (kinds, results), (seed, case)
        else:
            assert cannot_be_proved(case), (seed, case)
            assert found_kinds <= kinds and found <= results, (seed, case)
        verdicts.update(kinds or ["clean"])
    return verdicts


@pytest.mark.slow
def test_same_faults_and_results_as_brute_force():
    kinds = set(assert_same_as_brute_force(random_code, range(200)))
    assert kinds == {"clean", "race", "signal-race", "deadlock", "uninitialized", "overflow"}
    assert_same_as_brute_force(crowded_code, range(80))


@pytest.mark.slow
@pytest.mark.parametrize("generate", core_programs.GENERATORS)
def test_same_as_brute_force_inside_a_rank(generate):
    assert 5 <= assert_same_as_brute_force(generate, range(24))["clean"] < 24


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("generate", [random_code, crowded_code])
def test_same_as_brute_force_on_many_more(generate):
    assert_same_as_brute_force(generate, range(200, 2200))


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("generate", core_programs.GENERATORS)
def test_same_as_brute_force_on_many_more_inside_a_rank(generate):
    assert_same_as_brute_force(generate, range(100, 400), slow=True)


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


def assert_predicted_on_mpi(predicted, size, ranks_per_node):
    proved = [
        (case, results)
        for _, case, kinds, results in predicted
        # On MPI steps take time, so a timeout may fire where the model's cannot.
        if len(case[0]) == size and not kinds and "within" not in words(case)
    ]
    for case, _ in proved:
        report = ranks.check(program, size, args=case, exhaustive=True)
        assert report.ok and report.exhaustive, (case, report)

    def run_all(rank):
        results, turns = [], rank.signal("turns", 1)
        for number, (case, _) in enumerate(proved):
            results.append(program(rank, *case, prefix=str(number)))
            turns.fetch_add(rank.id, 0, 1)
            rank.idle()  # returns at once, and forgets this program's loads
        return results

    results = ranks.run(run_all, size, backend="mpi", ranks_per_node=ranks_per_node)
    assert len(proved) >= 10
    for (case, possible), result in zip(proved, zip(*results, strict=True), strict=True):
        assert result in possible, case


@pytest.mark.mpi
@pytest.mark.parametrize(("size", "ranks_per_node"), first_quick([(2, None), (3, 2)]))
def test_proved_programs_give_a_predicted_result_on_mpi(size, ranks_per_node):
    assert_predicted_on_mpi(predictions(random_code, range(60 * size)), size, ranks_per_node)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("size", "ranks_per_node"), first_quick([(1, None), (2, None), (2, 1), (3, 2)])
)
def test_proved_programs_with_cores_give_a_predicted_result_on_mpi(size, ranks_per_node):
    generators, seeds = core_programs.GENERATORS, range(24 if size == 3 else 11)
    predicted = [each for generate in generators for each in predictions(generate, seeds)]
    assert_predicted_on_mpi(predicted, size, ranks_per_node)
