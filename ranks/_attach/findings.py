"""Why a job cannot go on, from the roster's verdict and the ranks' reports."""

import math

from ranks._attach.rank_report import RankReport
from ranks._attach.roster import State, Verdict
from ranks._findings import Finding
from ranks._process.journal import Address, Recollection
from ranks._process.stuck import describe_deadlock
from ranks._wording import numbered

_WHEREABOUTS = {State.DEAD: "died", State.BUSY: "did not wait", State.ABSENT: "never attached"}


def findings_of(verdict: Verdict, reports: dict[int, RankReport]) -> list[Finding]:
    """`reports` is by rank, and lacks those that could give none."""
    states = dict(enumerate(verdict.states))
    findings = [
        Finding("error", f"rank {rank} was killed, or ended without leaving the job")
        for rank, state in states.items()
        if state == State.DEAD
    ]
    if verdict.reason:
        findings.append(Finding("error", verdict.reason))
    if waiters := [waiter for each in reports.values() for waiter in each.waiters]:
        addresses = {unmet.address for waiter in waiters for unmet in waiter.wait.unmet}
        recollections = [_recall(rank, reports.get(rank), addresses) for rank in states]
        message = describe_deadlock(waiters, recollections, _elsewhere(states, reports))
        findings.append(Finding("deadlock", message))
    return findings


def _recall(rank: int, report: RankReport | None, addresses: set[Address]) -> Recollection:
    if report is None:  # it may have made any update
        signals = {each.signal for each in addresses if rank in each.signal.team.members}
        return Recollection([], dict.fromkeys(signals, math.inf), set())
    recollection = Recollection([], {}, set())
    for journal in report.journals:
        journal.recall(addresses, 0.0, recollection)  # one machine has one clock
    return recollection


def _elsewhere(states: dict[int, int], reports: dict[int, RankReport]) -> dict[int, str]:
    """A line for each rank that is neither stuck nor finished. Several may share one."""
    lines = {rank: each.error for rank, each in reports.items() if each.error}
    for state, words in _WHEREABOUTS.items():
        if ranks := [rank for rank in states if states[rank] == state]:
            lines |= dict.fromkeys(ranks, f"{numbered('rank', ranks)} {words}")
    for rank in states:
        if states[rank] == State.WAITING and rank not in reports:
            lines[rank] = f"rank {rank} waits, but did not say where"
    return lines
