"""The reduced search against brute force, and its proofs against real MPI."""

import pytest

import ranks
from ranks._job import Job
from ranks._search.exhaustive import Exploration
from tests.ranks.checker import tiny


def assert_same_as_brute_force(generate, seeds):
    kinds_seen, compared = set(), 0
    for seed in seeds:
        code, filled = case = generate(seed)
        try:
            kinds, results = tiny.enumerate_runs(code, filled)
        except tiny.TooLarge:
            continue
        exploration = Exploration(Job(tiny.program, len(code), case))
        runs = [run for run, _ in exploration]
        assert exploration.complete, seed
        assert {fault.kind for run in runs for fault in run.faults.values()} == kinds, seed
        assert {tuple(run.results) for run in runs if run.ending == "finished"} == results, seed
        kinds_seen |= kinds or {"clean"}
        compared += 1
    assert compared > 0.9 * len(seeds)
    return kinds_seen


def test_same_faults_and_results_as_brute_force():
    kinds = assert_same_as_brute_force(tiny.random_code, range(200))
    assert kinds == {"clean", "race", "signal-race", "deadlock", "uninitialized", "overflow"}
    assert_same_as_brute_force(tiny.crowded_code, range(80))


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("generate", [tiny.random_code, tiny.crowded_code])
def test_same_as_brute_force_on_many_more(generate):
    assert_same_as_brute_force(generate, range(200, 2200))


def test_sampling_reports_only_real_faults_and_its_tokens_replay():
    for seed in range(40):
        code, _ = case = tiny.random_code(seed)
        report = ranks.check(tiny.program, len(code), args=case, schedules=12)
        assert {finding.kind for finding in report.findings} <= tiny.enumerate_runs(*case)[0]
        for finding in report.findings:
            assert (
                finding in ranks.replay(tiny.program, len(code), finding.replay, args=case).findings
            )


class Renaming:
    """Lets one MPI job run many programs, though each allocates the same names."""

    def __init__(self, rank, prefix):
        self._rank, self._prefix = rank, prefix

    def __getattr__(self, name):
        found = getattr(self._rank, name)
        if name not in ("window", "signal"):
            return found
        return lambda label, *args, **options: found(self._prefix + label, *args, **options)


@pytest.mark.mpi
@pytest.mark.parametrize(("size", "ranks_per_node"), [(2, None), (3, 2)])
def test_proved_programs_give_a_predicted_result_on_mpi(size, ranks_per_node):
    cases = [case for case in map(tiny.random_code, range(60 * size)) if len(case[0]) == size]
    reports = [ranks.check(tiny.program, size, args=case, exhaustive=True) for case in cases]
    proved = [case for case, r in zip(cases, reports, strict=True) if r.ok and r.exhaustive]

    def run_all(rank):
        return [tiny.program(Renaming(rank, str(n)), *case) for n, case in enumerate(proved)]

    results = ranks.run(run_all, size, backend="mpi", ranks_per_node=ranks_per_node)
    assert len(proved) >= 10
    for case, result in zip(proved, zip(*results, strict=True), strict=True):
        assert result in tiny.enumerate_runs(*case)[1]
