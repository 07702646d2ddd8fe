"""For clients' scripts: ranks that are forked, and so import torch only once."""

import multiprocessing
import sys

import torch.distributed as dist

from ranks import attach  # noqa: F401  # loaded once here, and not in each rank


def fork_ranks(program, size, *arguments, backend="hccl"):
    """Calls `program(rank, size, *arguments)` in a process group, and exits if a rank fails."""

    def start(rank):
        dist.init_process_group(backend, rank=rank, world_size=size)
        program(rank, size, *arguments)

    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=start, args=(rank,)) for rank in range(size)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if failed := [rank for rank, process in enumerate(processes) if process.exitcode]:
        sys.exit(f"ranks {failed} failed")
