"""A report says in one clause what it covers, and never calls a sample a proof."""

import pytest

from ranks import Finding, Report

RACE = Finding("race", "two puts")
SCOPE = "for 3 ranks and these arguments, under this memory model"
CUT = "which is not a proof: the exhaustive search was cut short because it was long"


@pytest.mark.parametrize(
    ("findings", "schedules", "exhaustive", "cut_short", "coverage"),
    [
        ([], 1, True, None, f"proved for every behaviour, in 1 schedule, {SCOPE}"),
        ([RACE], 6, True, None, f"covered every behaviour, in 6 schedules, {SCOPE}"),
        ([], 2000, False, None, "sampled 2,000 schedules, which is not a proof"),
        ([RACE], 200, False, None, "sampled 200 schedules"),
        ([], 2, False, "it was long", f"sampled 2 schedules, {CUT}"),
        ([RACE], 2, False, "it was long", f"sampled 2 schedules, {CUT}"),
    ],
)
def test_coverage(findings, schedules, exhaustive, cut_short, coverage):
    report = Report(findings, schedules, exhaustive, cut_short, ranks=3)
    assert report.coverage == coverage
    assert str(report).splitlines()[-1] == f"{coverage} ({'1 finding' if findings else 'no fault'})"
