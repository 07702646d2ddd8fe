"""The ways to run a program."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from ranks._arguments import whole_number
from ranks._findings import ProtocolError
from ranks._job import Job
from ranks._sim.policies import sampled
from ranks._sim.run import run_schedule

Result = TypeVar("Result")


def run(
    program: Callable[..., Result],
    size: int,
    *,
    args: tuple[Any, ...] = (),
    backend: Literal["sim", "mpi"] = "sim",
    seed: int = 0,
    ranks_per_node: int | None = None,
    max_steps: int = 1_000_000,
) -> list[Result]:
    """Runs `program(rank, *args)` on `size` ranks, and returns the results in rank order."""
    job = Job(program, size, args, ranks_per_node)
    if backend == "mpi":
        from ranks._mpi import launch

        return launch.run(job)
    if backend != "sim":
        raise ValueError(f"backend is {backend!r}, but it must be 'sim' or 'mpi'")
    outcome = run_schedule(job, sampled(whole_number("seed", seed), 0), max_steps)
    if outcome.findings:
        raise ProtocolError(outcome.findings) from outcome.cause
    return outcome.results
