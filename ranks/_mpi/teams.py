"""What the members of a team do together. The job is the first team.

Nothing can end MPI's blocking collectives, so a gate first shows that all will enter them.
"""

from collections import Counter

from mpi4py import MPI

from ranks._backend import Allocation, Team
from ranks._misuse import require_agreement, require_one_order
from ranks._mpi.atomics import MpiAtomics
from ranks._mpi.group import Group, Placement
from ranks._mpi.link import MpiLink
from ranks._mpi.meeting import MeetingPoint
from ranks._mpi.shared_budget import SharedBudget
from ranks._process.gates import Gate, SyncGate, waiting_in
from ranks._process.stuck import Wait
from ranks._threads import Thread

# Slots of a team's own atomics. Only the job's have the last two, and more for the meeting point.
_SYNCS, _ALLOCATIONS, _RESERVED_BYTES, _MEETINGS = range(4)


class _Membership:
    """Creation is collective, and a barrier must follow it."""

    def __init__(self, link: MpiLink, group: Group, slots: int) -> None:
        self.group = group
        self.atomics = MpiAtomics.zeros(link, group, slots)
        members = list(group.positions)
        self.syncs = SyncGate(link, self.atomics, _SYNCS, members)
        self.allocations = Gate(link, self.atomics, _ALLOCATIONS, members)


class Teams:
    """Those that this rank is in. Creation is collective."""

    def __init__(self, link: MpiLink, placements: list[Placement]) -> None:
        self._link = link
        self._placements = placements
        # Making a team's communicator may send messages, which the link would take for alarms.
        self._parent = link.comm.Dup()
        everyone = tuple(range(link.comm.size))
        group = Group(self._parent, everyone, placements)
        job = _Membership(link, group, _MEETINGS + len(everyone))
        self._memberships = {Team(everyone): job}
        self._made: Counter[frozenset[int]] = Counter()
        self._meeting_point = MeetingPoint(link, job.atomics, _MEETINGS)
        self._budget = SharedBudget(link.rank, group, job.atomics, _RESERVED_BYTES)
        group.comm.Barrier()

    def make(self, members: tuple[int, ...]) -> Team:
        self._meeting_point.meet(members, lambda: Wait("team", team=members))
        comm = self._communicator(sorted(members))
        try:
            require_one_order(dict(comm.allgather((self._link.rank, members))))
        except BaseException:
            comm.Free()
            raise
        self._made[frozenset(members)] += 1
        team = Team(members, self._made[frozenset(members)])
        group = Group(comm, members, self._placements)
        self._memberships[team] = _Membership(self._link, group, _ALLOCATIONS + 1)
        comm.Barrier()
        return team

    def sync(self, team: Team, thread: Thread) -> None:
        self._memberships[team].syncs.sync(team, thread)

    def agree_on(self, team: Team, request: Allocation) -> Group:
        """Returns once all members are known to make this allocation, and to have memory for it."""
        membership = self._memberships[team]
        membership.allocations.go_through(lambda: waiting_in("allocate", team), may_leave=False)
        group = membership.group
        asked = group.comm.allgather((request, self._budget.reserve(group, request)))
        try:
            require_agreement(team, [asked[group.positions[each]][0] for each in team.members])
            for _, shortage in asked:
                if shortage:
                    raise shortage
        except BaseException:
            self._budget.give_back(group, request)
            raise
        return group

    def free(self) -> None:
        """Collective, and in the reverse order of creation, as for windows."""
        for membership in reversed(self._memberships.values()):
            membership.group.node.Free()
            membership.group.comm.Free()

    def _communicator(self, members: list[int]) -> MPI.Intracomm:
        everyone = self._parent.Get_group()
        chosen = everyone.Incl(members)
        comm = self._parent.Create_group(chosen)
        chosen.Free()
        everyone.Free()
        return comm
