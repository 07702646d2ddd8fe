"""A client on two ranks that makes the mistakes that its arguments name.

The parent never looks at its children's statuses. A comment marks each line that a finding must
name.
"""

import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

import deep_ep
import torch
import torch.distributed as dist
import torch_npu

from moecomm._clients.misuse import FINDING_SUFFIX
from moecomm._clients.settings import FOLDER_VARIABLE
from ranks import attach  # noqa: F401  # loaded once here, and not in each rank
from tests.moecomm.clients.support import free_port

RANKS, EXPERTS, HIDDEN = 2, 4, 2048
FORKING = multiprocessing.get_context("fork")


def tokens(count=4):
    x = torch.ones(count, HIDDEN, dtype=torch.bfloat16).npu()
    return x, torch.tensor([[0, 2]] * count, dtype=torch.int32).npu()


def layer(group=None):
    rank, backend = dist.get_rank(), (group or dist.group.WORLD)._get_backend(torch.device("npu"))
    return backend.get_hccl_comm_name(rank), RANKS, rank, EXPERTS


def dispatch(x, ids, group=None):
    return torch_npu.npu_moe_distribute_dispatch_v2(x, ids, *layer(group))  # dispatch


def low_latency():
    size = deep_ep.Buffer.get_low_latency_rdma_size_hint(8, HIDDEN, RANKS, EXPERTS)
    x, ids = tokens()
    return deep_ep.Buffer(dist.group.WORLD, 0, size, True).low_latency_dispatch, x, ids.long()


def goes_to_a_barrier(rank):
    if rank == 0:
        dispatch(*tokens())
    dist.barrier()  # barrier


def exits(rank):
    dispatch(*tokens())
    if rank == 0:
        dispatch(*tokens())


def unequal_batches(rank):
    dispatch(*tokens(4 + rank))


def different_groups(rank):
    groups = [dist.new_group([0, 1], backend="hccl") for _ in range(2)]
    dispatch(*tokens(), groups[rank])


def other_ids(rank):
    x, ids = tokens()
    rows, _, assist, _, counts, *_ = dispatch(x, ids)
    arguments = rows, ids + rank, assist, counts, torch.ones(ids.shape), *layer()
    torch_npu.npu_moe_distribute_combine_v2(*arguments)  # combine


def differing_limits(rank):
    send, x, ids = low_latency()
    send(x, ids, 4 + 2 * rank, EXPERTS)  # limits


def third_call(rank):
    send, x, ids = low_latency()
    *_, hook = send(x, ids, 4, EXPERTS, return_recv_hook=True)  # first
    if rank == 0:
        hook()
    send(x, ids, 4, EXPERTS, return_recv_hook=True)  # second
    send(x, ids, 4, EXPERTS, return_recv_hook=True)  # third


def is_killed(rank):
    dist.barrier()  # last call
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    dispatch(*tokens())


def never_makes_the_group(rank):
    if rank == 0:
        dist.new_group([0, 1], backend="hccl")  # new group


def different_collectives(rank):
    dist.all_reduce(torch.ones(1)) if rank else dist.broadcast(torch.ones(1), 0)  # collectives


def blocks_elsewhere(rank):
    if rank == 1:
        time.sleep(100)
    dispatch(*tokens())


def reads_early(rank):
    send, x, ids = low_latency()
    rows, _, _, event, _ = send(x, ids, 4, EXPERTS, use_fp8=False, async_finish=True)
    early = rows[0, 0, 0].item()
    event.current_stream_wait()
    os.write(2, f"rank {rank} reads {early}, and then {rows[0, 0, 0].item()}\n".encode())


def main(rank, mistake):
    os.write(1, f"{os.getpid()} {os.environ['TMPDIR']}\n".encode())
    dist.init_process_group("hccl", rank=rank, world_size=RANKS)
    globals()[mistake](rank)


def run_job(mistake):
    os.environ |= {"MASTER_PORT": str(free_port()), "PYTEST_CURRENT_TEST": f"{mistake} (call)"}
    ranks = [FORKING.Process(target=main, args=(rank, mistake)) for rank in range(RANKS)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()


def run_jobs(mistakes):
    """Holds the findings back to the end, or the supervisor would stop the command at the first."""
    watched = Path(os.environ[FOLDER_VARIABLE])
    (held := watched / "held").mkdir()
    os.environ[FOLDER_VARIABLE] = str(held)
    for mistake in mistakes:
        os.write(2, f"job of {mistake}\n".encode())
        run_job(mistake)
    for finding in held.glob(f"*{FINDING_SUFFIX}"):
        finding.rename(watched / finding.name)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        run_jobs(sys.argv[1:])
    else:
        run_job(sys.argv[1])
        FORKING.Queue().get()  # op-plugin's tests wait so for results that never come
