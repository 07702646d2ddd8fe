"""What a rank tells the others as it leaves or gets stuck, and the findings that follow from it.

It travels as JSON, which turns every record into a list.
"""

import math
from typing import Any, NamedTuple

from ranks._attach.roster import State, Verdict
from ranks._backend import Team
from ranks._findings import Finding
from ranks._process.journal import Address, Journal, Recollection, SignalName
from ranks._process.stuck import Unmet, Wait, Waiter, describe_deadlock
from ranks._site import Site
from ranks._wording import numbered

_WHEREABOUTS = {State.DEAD: "died", State.BUSY: "did not wait", State.ABSENT: "never attached"}


class Testimony(NamedTuple):
    """`error` is the headline of the exception with which the rank left, if any."""

    waiters: list[Waiter]
    journals: list[Journal]
    error: str | None = None

    def as_note(self) -> object:
        return self.waiters, [(each.signal, each.export()) for each in self.journals], self.error

    @classmethod
    def from_note(cls, rank: int, note: Any) -> "Testimony":
        waiters, journals, error = note
        return cls(
            [_waiter(*each) for each in waiters],
            [Journal.restored(_signal(*signal), rank, calls) for signal, calls in journals],
            error,
        )


def findings_of(verdict: Verdict, testimonies: dict[int, Testimony]) -> list[Finding]:
    """`testimonies` is by rank, and lacks those that could give none."""
    states = dict(enumerate(verdict.states))
    findings = [
        Finding("error", f"rank {rank} was killed, or ended without leaving the job")
        for rank, state in states.items()
        if state == State.DEAD
    ]
    if verdict.reason:
        findings.append(Finding("error", verdict.reason))
    if waiters := [waiter for each in testimonies.values() for waiter in each.waiters]:
        addresses = {unmet.address for waiter in waiters for unmet in waiter.wait.unmet}
        recollections = [_recall(rank, testimonies.get(rank), addresses) for rank in states]
        message = describe_deadlock(waiters, recollections, _elsewhere(states, testimonies))
        findings.append(Finding("deadlock", message))
    return findings


def _recall(rank: int, testimony: Testimony | None, addresses: set[Address]) -> Recollection:
    if testimony is None:  # it may have made any update
        signals = {each.signal for each in addresses if rank in each.signal.team.members}
        return Recollection([], dict.fromkeys(signals, math.inf), set())
    recollection = Recollection([], {}, set())
    for journal in testimony.journals:
        journal.recall(addresses, 0.0, recollection)  # one machine has one clock
    return recollection


def _elsewhere(states: dict[int, int], testimonies: dict[int, Testimony]) -> dict[int, str]:
    """A line for each rank that is neither stuck nor finished. Several may share one."""
    lines = {rank: each.error for rank, each in testimonies.items() if each.error}
    for state, words in _WHEREABOUTS.items():
        if ranks := [rank for rank in states if states[rank] == state]:
            lines |= dict.fromkeys(ranks, f"{numbered('rank', ranks)} {words}")
    for rank in states:
        if states[rank] == State.WAITING and rank not in testimonies:
            lines[rank] = f"rank {rank} waits, but did not say where"
    return lines


def _signal(team: Any, name: str) -> SignalName:
    members, number = team
    return SignalName(Team(tuple(members), number), name)


def _waiter(rank: int, core: int | None, cores: int, site: Any, wait: Any) -> Waiter:
    verb, unmet, window, elements, team = wait
    slots = [Unmet(Address(_signal(*signal), *at), *rest) for (signal, *at), *rest in unmet]
    wait = Wait(verb, tuple(slots), window, elements, team and tuple(team))
    return Waiter(rank, core, cores, Site(*site[:3]), wait)
