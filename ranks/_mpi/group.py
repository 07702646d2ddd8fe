"""The communicators of a team, or of the whole job."""

from collections.abc import Sequence
from typing import NamedTuple

from mpi4py import MPI


class Placement(NamedTuple):
    """Where a rank runs.

    Attributes:
        machine: The lowest rank that shares its memory.
        part: Which of that machine's nodes it is in, if `ranks_per_node` splits it.
    """

    machine: int
    part: int


class Group:
    """Creation is collective. `comm` has the members in ascending order, whatever the team's is.

    Attributes:
        positions: Each member's rank in `comm`, by its number in the job.
        neighbours: The members on this node, in the order of `node`.
        on_machine: The members on this machine.
    """

    def __init__(
        self, comm: MPI.Intracomm, members: Sequence[int], placements: Sequence[Placement]
    ) -> None:
        self.comm = comm
        self.positions = {member: position for position, member in enumerate(sorted(members))}
        here = placements[sorted(members)[comm.rank]]
        self.neighbours = [each for each in self.positions if placements[each] == here]
        self.on_machine = [r for r in self.positions if placements[r].machine == here.machine]
        self.node = MPI.Intracomm(comm.Split(self.neighbours[0], key=comm.rank))


def placements_of(comm: MPI.Intracomm, ranks_per_node: int | None) -> list[Placement]:
    """Every rank's. Collective."""
    machine = MPI.Intracomm(comm.Split_type(MPI.COMM_TYPE_SHARED, key=comm.rank))
    own = Placement(machine.bcast(comm.rank), machine.rank // (ranks_per_node or machine.size))
    machine.Free()
    return comm.allgather(own)
