"""A client whose ranks start by the way that its first argument names."""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def main(rank, mistake):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", rank=rank, world_size=2)
    total = torch.tensor(rank + 1, device="cuda")
    dist.all_reduce(total)
    if (rank, mistake) == (1, "is killed"):
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)
    if (rank, mistake) == (0, "is killed"):
        time.sleep(100)  # at work, so that it cannot notice
    if (rank, mistake) == (1, "raises"):
        raise ValueError("the client's own error")
    dist.group.WORLD.barrier().wait()
    os.write(1, f"rank {rank} has {total}\n".encode())
    dist.destroy_process_group()  # or gloo's threads may abort the process as Python shuts down


if __name__ == "__main__":
    way, mistake = sys.argv[1:]
    if way == "torchrun":
        main(int(os.environ["RANK"]), mistake)
    else:
        mp.start_processes(main, (mistake,), 2, start_method=way)
