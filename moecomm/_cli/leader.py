"""Under a launcher every process runs the command, but only one should read, verify and print."""

from collections.abc import Callable
from typing import TypeVar, cast

import ranks

Result = TypeVar("Result")


def once(work: Callable[[], Result]) -> Result:
    """Does `work` on rank 0 of the launcher's job, and gives every process its result or error."""
    launcher = ranks.launcher()
    if launcher is None:
        return work()
    try:
        results = ranks.run(
            lambda rank: None if rank.id else work(), launcher.size or 1, backend="mpi"
        )
    except ranks.ProtocolError as error:
        raise error.__cause__ or error from None
    return cast(Result, results[0])


def is_leader() -> bool:
    launcher = ranks.launcher()
    return launcher is None or launcher.rank == 0
