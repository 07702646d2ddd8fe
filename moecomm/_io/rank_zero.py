"""Under a launcher every process runs the command, but only one should read, verify and print."""

from collections.abc import Callable
from typing import TypeVar, cast

import ranks
from moecomm._io.termination import unwinding_on_termination

Result = TypeVar("Result")


def only_on_rank_zero(work: Callable[[], int]) -> int:
    """Does a whole command's work on rank 0 and returns its exit status, without touching MPI.

    The other processes succeed at once, which leaves the launcher with rank 0's status.
    """
    if not is_rank_zero():
        return 0
    with unwinding_on_termination():
        return work()


def on_rank_zero(work: Callable[[], Result]) -> Result:
    """Does `work` on rank 0 and gives every process its result or error, by the launcher's MPI."""
    size = ranks.job_size()
    if size is None:
        return work()

    def program(rank: ranks.Rank) -> Result | None:
        if rank.id:
            return None
        # Only here: Python's handlers cannot run while a process is blocked inside MPI.
        with unwinding_on_termination():
            return work()

    try:
        return cast(Result, ranks.run(program, size, backend="mpi")[0])
    except ranks.ProtocolError as error:
        raise error.__cause__ or error from None


def is_rank_zero() -> bool:
    launcher = ranks.launcher()
    return launcher is None or launcher.rank == 0
