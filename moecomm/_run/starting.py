"""Starts the ranks of a run, of a layer or of a fused matmul, and shares the cores among them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Protocol, TypeVar

from threadpoolctl import threadpool_limits

import ranks

PROCESS_BYTES = 40 << 20  # measured, for a rank: Python with NumPy and MPI
_LEAST_STEPS = 1_000_000


class Job(Protocol):
    @property
    def backend(self) -> str: ...
    @property
    def ranks(self) -> int: ...
    @property
    def ranks_per_node(self) -> int | None: ...
    @property
    def seed(self) -> int: ...


AnyJob = TypeVar("AnyJob", bound=Job)
Result = TypeVar("Result")


def run_ranks(
    program: Callable[[ranks.Rank, AnyJob, int | None], Result],
    job: AnyJob,
    steps: int,
    trace: Path | None,
) -> list[Result]:
    """`program` also gets its number of BLAS threads. `steps` bounds the calls of a sound run."""
    on_mpi = job.backend == "mpi"
    try:
        return ranks.run(
            program,
            job.ranks,
            args=(job, ranks.thread_share(job.ranks) if on_mpi else None),
            backend="mpi" if on_mpi else "sim",
            seed=job.seed,
            ranks_per_node=job.ranks_per_node,
            max_steps=_LEAST_STEPS + steps,
            trace=trace,
        )
    except ranks.ProtocolError as error:
        # Nothing takes the token of a whole run, and its seed gives the same schedule again.
        again = "run this command again, with the same --seed"
        error.findings = [replace(each, replay=each.replay and again) for each in error.findings]
        raise


def few_blas_threads() -> threadpool_limits:
    """They spin while they wait, so with one on every core any other load stalls all."""
    return threadpool_limits(ranks.thread_share(2))
