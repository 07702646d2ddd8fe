"""What the handles of one team share: they turn its arguments into the job's terms."""

from collections import defaultdict
from typing import Any

from ranks._arguments import peer_number, whole_number
from ranks._backend import Backend, Team
from ranks._profile import Profile
from ranks._threads import Pipe, Queue


class Scope:
    def __init__(self, backend: Backend, team: Team, profiles: defaultdict[str, Profile]) -> None:
        self.backend = backend
        self.team = team
        self.size = len(team.members)
        self.profiles = profiles
        self._members = team.members

    @property
    def profile(self) -> Profile:
        """That of the running thread's phase."""
        return self.profiles[self.backend.running.phase]

    def peer(self, peer: Any) -> int:
        """The job's number for a rank of the team."""
        if type(peer) is int and 0 <= peer < self.size:  # the common case, made quick
            return self._members[peer]
        return self._members[peer_number(peer, self.size)]

    def queue(self, queue: Any) -> Queue:
        if type(queue) is int and queue >= 0:
            return queue
        if not isinstance(queue, Pipe):
            if isinstance(queue, str):
                raise TypeError(
                    f"queue is {queue!r}, but it must be an int or a pipe: in a kernel, pass "
                    f"core.pipe({queue!r})"
                )
            return whole_number("queue", queue)
        if queue._is_scalar:
            raise TypeError(
                "queue is core.scalar, which stands for the core in flags only: pass a pipe, or "
                "use read() and write() for what the core does at once"
            )
        self.backend.running.require_ownership(queue._owner, f"pipe {queue.name!r}")
        return queue
