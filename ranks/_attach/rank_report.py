"""What a rank tells the others as it leaves or gets stuck.

It travels as JSON, which turns every record into a list.
"""

from typing import Any, NamedTuple

from ranks._backend import Team
from ranks._process.journal import Address, Journal, SignalName
from ranks._process.stuck import Unmet, Wait, Waiter
from ranks._site import Site


class RankReport(NamedTuple):
    """`error` is the headline of the exception with which the rank left, if any."""

    waiters: list[Waiter]
    journals: list[Journal]
    error: str | None = None

    def as_note(self) -> object:
        return self.waiters, [(each.signal, each.export()) for each in self.journals], self.error

    @classmethod
    def from_note(cls, rank: int, note: Any) -> "RankReport":
        waiters, journals, error = note
        return cls(
            [_waiter(*each) for each in waiters],
            [Journal.restored(_signal(*signal), rank, calls) for signal, calls in journals],
            error,
        )


def _signal(team: Any, name: str) -> SignalName:
    members, number = team
    return SignalName(Team(tuple(members), number), name)


def _waiter(rank: int, core: int | None, cores: int, site: Any, wait: Any) -> Waiter:
    verb, unmet, window, elements, team = wait
    slots = [Unmet(Address(_signal(*signal), *at), *rest) for (signal, *at), *rest in unmet]
    wait = Wait(verb, tuple(slots), window, elements, team and tuple(team))
    return Waiter(rank, core, cores, Site(*site[:3]), wait)
