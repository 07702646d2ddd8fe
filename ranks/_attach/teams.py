"""What the members of a team do together. The job is the first team."""

import hashlib
import shutil
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from ranks._attach.atomics import LockedAtomics
from ranks._attach.files import Files
from ranks._attach.link import FileLink
from ranks._backend import Allocation, Array, Team
from ranks._findings import SetupError
from ranks._host.shared_memory import amount
from ranks._misuse import require_agreement, require_one_order
from ranks._process.gates import Gate, SyncGate, waiting_in
from ranks._process.stuck import Wait
from ranks._threads import Thread

_SYNCS, _EXCHANGES = range(2)


class _Asked(NamedTuple):
    """Enough of an allocation to compare it with another rank's."""

    name: str
    call: str
    identity: str

    def __str__(self) -> str:
        return self.call


class _Membership:
    """Making one is not collective, since its counters start as zeros."""

    def __init__(self, link: FileLink, files: Files, members: tuple[int, ...], key: str) -> None:
        self.key = key
        self.exchanges = 0
        self._rank = link.rank
        self._files = files
        self._members = members
        counters = files.mapped(key, (len(members), 2), np.int64)
        atomics = LockedAtomics(link, sorted(members), counters)
        self.syncs = SyncGate(link, atomics, _SYNCS, members)
        self.gate = Gate(link, atomics, _EXCHANGES, members)

    def exchange(self, note: object, wait: Wait) -> list[Any]:
        """Every member's note, in the team's order."""
        self.exchanges += 1
        name = f"{self.key}.note{self.exchanges % 2}"  # no member is two exchanges ahead of another
        self._files.write_note(f"{name}.{self._rank}", note)
        self.gate.go_through(lambda: wait)
        return [self._files.read_note(f"{name}.{member}") for member in self._members]


class Teams:
    """Those that this rank is in."""

    def __init__(self, link: FileLink, files: Files, size: int) -> None:
        self._link = link
        self._files = files
        everyone = tuple(range(size))
        self._job = _Membership(link, files, everyone, "job")
        self._memberships = {Team(everyone): self._job}
        self._meetings: Counter[frozenset[int]] = Counter()
        self._made: Counter[frozenset[int]] = Counter()

    def await_everyone(self) -> None:
        self._job.gate.go_through(lambda: Wait("attach"))

    def make(self, members: tuple[int, ...]) -> Team:
        company = frozenset(members)
        self._meetings[company] += 1
        key = f"team-{_digest((sorted(company), self._meetings[company]))}"
        membership = _Membership(self._link, self._files, members, key)
        orders = membership.exchange(members, Wait("team", team=members))
        require_one_order(dict(zip(members, map(tuple, orders), strict=True)))
        self._made[company] += 1
        team = Team(members, self._made[company])
        self._memberships[team] = membership
        return team

    def sync(self, team: Team, thread: Thread) -> None:
        self._memberships[team].syncs.sync(team, thread)

    def allocate(self, team: Team, request: Allocation) -> Array:
        """Every member's copy, in the team's order, once all are filled."""
        membership, wait = self._memberships[team], waiting_in("allocate", team)
        fill = request.fill
        if fill is not None and not fill.tobytes().strip(b"\0"):
            fill = None  # zeros would only take space
        # Touching a page that does not fit is SIGBUS. No member has begun to fill its copy yet.
        free = shutil.disk_usage(self._files.folder).free
        asked = _Asked(request.name, str(request), _digest(request.identity))
        require_agreement(team, [_Asked(*each) for each in membership.exchange(asked, wait)])
        name, problem = f"{membership.key}.{request.kind}{membership.exchanges}", None
        if fill is not None and len(team.members) * request.nbytes > free:
            problem = f"it has {amount(free)} free"
        else:
            try:
                shape = len(team.members), *request.shape
                copies = self._files.mapped(name, shape, request.dtype)
                if fill is not None:
                    copies[team.members.index(self._link.rank)] = fill
            except (OSError, OverflowError) as error:
                problem = str(error)
        problems = membership.exchange(problem, wait)
        # All have mapped it. Without a name it goes with the last of them, however that one ends.
        self._files.path(name).unlink(missing_ok=True)
        if problem := next(filter(None, problems), None):
            raise SetupError(
                f"{request.kind} {request.name!r} needs {amount(request.nbytes)} on each rank, "
                f"which {self._files.folder} cannot hold ({problem}): "
                "use smaller windows, or a folder with more space"
            )
        return copies


def _digest(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=16).hexdigest()
