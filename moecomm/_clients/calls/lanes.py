"""Every collective call is an all-to-all in two halves, whose letters say what was called where.

Calls are matched as a device matches them: the nth call on a lane meets every member's nth.
"""

import pickle
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import ranks
from moecomm._clients.calls.rings import Rings
from moecomm._clients.misuse import (
    misuse,
    named_ranks,
    ranks_by_value,
    ranks_that,
    with_client_line,
)

SAME_CALLS = "every rank of a group must make the same calls in the same order, even with no tokens"


class Step(NamedTuple):
    """A call, as a finding names it."""

    operation: str
    with_line: str
    group: str

    @classmethod
    def here(cls, operation: str, group: str) -> "Step":
        return cls(operation, with_client_line(operation), group)

    def __str__(self) -> str:
        return self.with_line


class Term(NamedTuple):
    """A value that must be the same on all ranks of a call, and what to do if it is not."""

    value: object
    fix: str = "pass the same value on every rank of the group"


class _Letter(NamedTuple):
    step: Step
    terms: dict[str, str]
    parcel: Any


_CallId = tuple[str, str, int]  # the group, the lane's user, and the call's number
Watch = Callable[[Step, bool], AbstractContextManager[None]]


class Post:
    """One rank's letters. Making one is collective.

    `watch(step, waits)` surrounds each half of a call.
    """

    def __init__(self, rank: ranks.Rank, watch: Watch = lambda step, waits: nullcontext()) -> None:
        self.rank = rank.id
        self._rings = Rings(rank)
        self._watch = watch
        self._lanes: dict[tuple[str, str], Lane] = {}
        self._arrived: defaultdict[_CallId, dict[int, _Letter]] = defaultdict(dict)
        self._lock = threading.RLock()  # a client may call a hook from another thread

    def lane(self, group: str, members: Sequence[int], user: str) -> "Lane":
        """The calls that one user makes on a group. Other users' calls may overtake them."""
        if (group, user) not in self._lanes:
            self._lanes[group, user] = Lane(self, group, tuple(members), user)
        return self._lanes[group, user]

    def send(self, call: _CallId, letters: Mapping[int, _Letter]) -> None:
        with self._lock, self._watch(letters[self.rank].step, False):
            for peer, letter in letters.items():
                self._rings.post(peer, pickle.dumps((call, letter)))
            self._sort_arrivals()

    def receive(self, call: _CallId, step: Step, members: Sequence[int]) -> list[_Letter]:
        """Also stays until its own letters are out, since it may then block where none move."""
        with self._lock, self._watch(step, True):
            self._sort_arrivals()
            arrived = self._arrived[call]
            while len(arrived) < len(members) or not all(map(self._rings.has_sent, members)):
                self._rings.wait()
                self._sort_arrivals()
            del self._arrived[call]
            return [arrived[member] for member in members]

    def _sort_arrivals(self) -> None:
        for source, message in self._rings.move():
            call, letter = pickle.loads(message)
            self._arrived[call][source] = letter


class Lane:
    """Calls that all members make in one order.

    Attributes:
        members: The job's numbers for the ranks, in the group's order.
        id, size: This rank's position among them, and their count.
    """

    def __init__(self, post: Post, group: str, members: tuple[int, ...], user: str) -> None:
        self.members = members
        self.id = members.index(post.rank)
        self.size = len(members)
        self._post = post
        self._key = group, user
        self._group = f"{group}, of {named_ranks(members)}"
        self._calls = 0

    def start(
        self,
        operation: str,
        parcels: Sequence[Any] | None = None,
        terms: Mapping[str, Term] | None = None,
    ) -> Callable[[], list[Any]]:
        """Sends a parcel to each member, and waits for none. The parcels may change afterwards.

        It returns the second half, to be called once, which gives each member's parcel for this
        rank. That raises a finding unless all made the same operation with the same terms.
        """
        step, agreed = Step.here(operation, self._group), dict(terms or {})
        call, self._calls = (*self._key, self._calls), self._calls + 1
        values = {name: str(term.value) for name, term in agreed.items()}
        addressed = zip(self.members, parcels or [None] * self.size, strict=True)
        self._post.send(call, {peer: _Letter(step, values, parcel) for peer, parcel in addressed})

        def finish() -> list[Any]:
            letters = self._post.receive(call, step, self.members)
            self._require_one_operation(letters)
            for name, term in agreed.items():
                self._require_agreement(letters, name, term.fix)
            return [letter.parcel for letter in letters]

        return finish

    def _require_one_operation(self, letters: list[_Letter]) -> None:
        if len({letter.step.operation for letter in letters}) > 1:
            self._refuse([str(letter.step) for letter in letters], SAME_CALLS)

    def _require_agreement(self, letters: list[_Letter], name: str, fix: str) -> None:
        if len({letter.terms.get(name) for letter in letters}) > 1:
            calls = [f"{letter.step} with {name} {letter.terms.get(name)}" for letter in letters]
            self._refuse(calls, fix)

    def _refuse(self, calls: list[str], fix: str) -> None:
        callers = ranks_by_value(zip(self.members, calls, strict=True))
        first, *others = (
            f"{ranks_that(who, 'calls', 'call')} {call}" for call, who in callers.items()
        )
        head = f"mismatch: {first}, but {others[0]}, on {self._group}"
        raise misuse("\n  ".join([head, *others[1:], f"fix: {fix}"]))
